"""The processes that train one model together, through torch.distributed. Without `torchrun` there is one.

Importing this imports no torch.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from elman.errors import ElmanError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """Every process makes the same batch, and computes its own share of the rows.

    The collectives here are those of a process alone. `join` returns a subclass whose own reach the others.
    """

    rank: int = 0
    count: int = 1

    def share(self, rows: int) -> np.ndarray:
        """Which of a batch's rows are this process's. Every row is in one share, and a share may be empty."""
        return np.arange(self.rank, rows, self.count)

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def all_gather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value]

    def all_reduce(self, weights: list[torch.Tensor], numbers: list[float]) -> list[float]:
        """Sums the weights' gradients over the ranks, in place, and returns the sums of the numbers."""
        return numbers


_current = ContextVar("ranks", default=Ranks())  # noqa: B039 (it is frozen)


def ranks() -> Ranks:
    return _current.get()


@contextmanager
def among(group: Ranks) -> Iterator[None]:
    token = _current.set(group)
    try:
        yield
    finally:
        _current.reset(token)


def launched() -> Ranks:
    """This process's rank and the world size, as `torchrun` states them."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return Ranks()
    rank, count = os.environ["RANK"], os.environ["WORLD_SIZE"]
    if not (rank.isdecimal() and count.isdecimal() and int(rank) < int(count)):
        raise ElmanError(
            f"RANK must be a number from 0 to below WORLD_SIZE, but they are {rank!r} and {count!r}."
        )
    return Ranks(int(rank), int(count))


def join(device: torch.device) -> Ranks:
    """Meets the other processes that `torchrun` started, if there are any. Each takes a GPU of its own."""
    import torch
    import torch.distributed as dist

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
    if not dist.is_initialized():
        try:
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        except (RuntimeError, ValueError) as error:
            address = f"{os.environ['MASTER_ADDR']}:{os.environ.get('MASTER_PORT', '?')}"
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise ElmanError(
                f"Rank {place.rank} cannot meet the other processes at {address}: {reason}. "
                "See torchrun's --master-addr and --master-port, which set MASTER_ADDR and MASTER_PORT."
            ) from error
        # Kept for any later run: a second rendezvous at one address can find the first one's records.
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return _ProcessGroup(place.rank, place.count)


class _ProcessGroup(Ranks):
    def broadcast(self, value: T) -> T:
        box = [value]
        with self._collective() as dist:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def all_gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        with self._collective() as dist:
            dist.all_gather_object(values, value)
        return values

    def all_reduce(self, weights: list[torch.Tensor], numbers: list[float]) -> list[float]:
        """In one message a step: for small models its latency costs more than its size."""
        import torch

        parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        flat = torch.cat([*(part.flatten() for part in parts), weights[0].new_tensor(numbers)])
        with self._collective() as dist:
            dist.all_reduce(flat)
        *gradients, sums = flat.split([*(weight.numel() for weight in weights), len(numbers)])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.view_as(weight)
        return sums.tolist()

    @contextmanager
    def _collective(self) -> Iterator[Any]:
        """Gives torch.distributed, and turns the loss of another process into a message."""
        import torch.distributed

        try:
            yield torch.distributed
        except RuntimeError as error:
            raise ElmanError(
                f"Rank {self.rank} is stopping: another of the run's {self.count} processes has ended or cannot "
                "be reached. Run the same command with --resume to continue from the last checkpoint."
            ) from error
