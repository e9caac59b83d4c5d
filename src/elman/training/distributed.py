"""Several processes, joined by torch.distributed."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from elman.errors import ElmanError
from elman.training.ranks import Ranks, launched

T = TypeVar("T")


def join(device: torch.device) -> Ranks:
    """Meets the other processes that `torchrun` started, if there are any. Each takes a GPU of its own."""
    place = launched()
    if place.count == 1:
        return place
    if device.type == "mps":
        raise ElmanError("Several processes cannot share --device mps. Use one process, or --device cpu.")
    if device.type == "cuda":
        number, present = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if number >= present:
            raise ElmanError(
                f"Each process needs a GPU of its own, and this machine has {present}. "
                f"Give torchrun --nproc-per-node {present}, or use --device cpu."
            )
        torch.cuda.set_device(number)
    group = _Group(place.rank, place.count)
    if not dist.is_initialized():
        with group.reaching():
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        # Kept for any later run: a second meeting at one address can find the first one's records.
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return group


class _Group(Ranks):
    def first(self, value: T) -> T:
        box = [value]
        with self.reaching():
            dist.broadcast_object_list(box, 0)
        return box[0]

    def each(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        with self.reaching():
            dist.all_gather_object(values, value)
        return values

    def add_up(self, weights: list[Tensor], numbers: list[float]) -> list[float]:
        """In one message a step: for small models its latency costs more than its size."""
        parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        flat = torch.cat([*(part.flatten() for part in parts), weights[0].new_tensor(numbers)])
        with self.reaching():
            dist.all_reduce(flat)
        *gradients, sums = flat.split([*(weight.numel() for weight in weights), len(numbers)])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.view_as(weight)
        return sums.tolist()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise ElmanError(
                f"Rank {self.rank} is stopping: another of the run's {self.count} processes has ended or cannot "
                "be reached. Run the same command with --resume to carry on from the last checkpoint."
            ) from error
