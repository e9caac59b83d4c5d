"""Checks what a caller passes to a layer, and brings it into the one form that the layers run on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from elman.errors import ShapeError

Steps = Tensor | PackedSequence
Lengths = Tensor | Sequence[int] | None


class Batch:
    """A layer's input, padded, packed or a single sequence, with its lengths and resets."""

    def __init__(
        self, x: Steps, lengths: Lengths, resets: Any, width: int, batch_first: bool, like: Tensor
    ) -> None:
        self.packed = x if isinstance(x, PackedSequence) else None
        data = data_of(x)
        axes = "N" if self.packed is not None else "B, T" if batch_first else "T, B"
        if not isinstance(data, Tensor):
            raise ShapeError(
                f"Expected the input to be a tensor [{axes}, {width}], but got {type(data).__name__}."
            )
        if data.dim() not in ((2, 3) if self.packed is None else (2,)) or data.shape[-1] != width:
            raise ShapeError(f"Expected an input of shape [{axes}, {width}], but got {list(data.shape)}.")
        self.like = like
        self.single = self.packed is None and data.dim() == 2
        self.time_major = self.packed is None and not self.single and not batch_first
        self.x = self._converted("the input", data[None] if self.single else data)
        self.batch_sizes = None if self.packed is None else self.packed.batch_sizes
        self.size = self._size()
        self.lengths = None if lengths is None else self._lengths(lengths)
        self.resets = None if resets is None else self._resets(resets, data)

    def states(self, given: Sequence[Any], shapes: Mapping[str, tuple[int, ...]], count: int) -> list[Tensor]:
        """Initial states as [count, B, size], flat and in the order of the rows. None stands for zeros."""
        states = []
        for state, (name, own) in zip(given, shapes.items(), strict=True):
            width = math.prod(own)
            if state is None:
                states.append(self.x.new_zeros((count, self.size, width)))
                continue
            shape = [count, *own] if self.single else [count, self.size, *own]
            if not isinstance(state, Tensor) or list(state.shape) != shape:
                got = list(state.shape) if isinstance(state, Tensor) else type(state).__name__
                axes = "layers * directions, units" if self.single else "layers * directions, batch, units"
                raise ShapeError(f"Expected state {name} of shape {shape} ({axes}), but got {got}.")
            state = self._converted(
                f"state {name}",
                state if len(own) == 1 and not self.single else state.reshape(count, self.size, width),
            )
            order = None if self.packed is None else self.packed.sorted_indices
            states.append(state if order is None else state.index_select(1, order))
        return states

    def resets_for(self, reverse: bool) -> list[Tensor]:
        """A reset cuts the sequence just before its step. Going backwards, the cut comes after the step above it."""
        if self.resets is None:
            return []
        resets = self.resets
        if reverse and self.batch_sizes is not None:
            real = packed_mask(self.batch_sizes, self.size)
            padded = resets.new_zeros(len(real) + 1, self.size)
            padded[:-1][real] = resets.to(padded.dtype)
            resets = padded[1:][real]
        elif reverse:
            axis = 0 if self.time_major else 1
            following = torch.arange(1, resets.shape[axis] + 1, device=resets.device)
            ends = resets.shape[axis] if self.lengths is None else self.lengths.to(resets.device)[:, None]
            inside = following[None] < ends
            resets = resets.roll(-1, axis) & (inside.T if self.time_major else inside)
        return [resets[..., None].to(self.x.dtype)]

    def output(self, y: Tensor) -> Steps:
        """The output in the form that the input came in."""
        if self.packed is not None:
            return PackedSequence(
                y, self.packed.batch_sizes, self.packed.sorted_indices, self.packed.unsorted_indices
            )
        return y[0] if self.single else y

    def per_direction(self, values: Tensor, is_state: bool, shape: tuple[int, ...] = (-1,)) -> Tensor:
        """[count, B, ..., *shape] with the caller's order of rows, and without B if the input had none."""
        if len(shape) != 1:
            values = values.reshape(*values.shape[:-1], *shape)
        if is_state and self.packed is not None and self.packed.unsorted_indices is not None:
            return values.index_select(1, self.packed.unsorted_indices)
        return values[:, 0] if self.single else values

    def _size(self) -> int:
        if self.batch_sizes is None:
            return self.x.shape[1 if self.time_major else 0]
        sizes = self.batch_sizes
        if sizes.dim() != 1 or not len(sizes) or sizes.is_floating_point() or not 0 < sizes[0] <= len(self.x):
            raise ShapeError(
                f"The packed sequence holds {len(self.x)} rows, which its batch_sizes do not describe."
            )
        return int(sizes[0])

    def _converted(self, name: str, tensor: Tensor) -> Tensor:
        like = self.like
        if (
            tensor.dtype != like.dtype
            and tensor.is_floating_point()
            and torch.is_autocast_enabled(like.device.type)
        ):
            tensor = tensor.to(like.dtype)  # a state that is carried for many steps keeps its precision
        if tensor.dtype != like.dtype or tensor.device != like.device or tensor.layout != torch.strided:
            raise ShapeError(
                f"Expected {name} to be dense {like.dtype} on {like.device}, as the layer is, but got {tensor.dtype} "
                f"on {tensor.device} ({tensor.layout}). Convert one of them with .to(...)."
            )
        return tensor

    def _lengths(self, given: Any) -> Tensor:
        if self.packed is not None:
            raise ShapeError(
                "A PackedSequence has its own lengths. Pass it alone, or a padded tensor with lengths."
            )
        lengths = _as_tensor("lengths", given)
        lengths = lengths.reshape(-1) if self.single else lengths
        whole = not (lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool)
        if list(lengths.shape) != [self.size] or not (whole or self.size == 0):
            raise ShapeError(
                f"Expected lengths to be integers of shape [{self.size}], one a row, "
                f"but got {lengths.dtype} of shape {list(lengths.shape)}."
            )
        return lengths.to(torch.int64, copy=True)  # the caller may fill its buffer again before backward

    def _resets(self, given: Any, data: Tensor) -> Tensor:
        resets = _as_tensor("resets", data_of(given))
        if resets.shape != data.shape[:-1]:
            raise ShapeError(
                f"Expected resets to be a mask of shape {list(data.shape[:-1])}, the input's without its last axis, "
                f"but got {list(resets.shape)}."
            )
        return (resets[None] if self.single else resets).to(data.device) != 0


def joined_inputs(inputs: Any, sizes: tuple[int, ...]) -> Steps:
    """A cell's several inputs as the columns of one."""
    parts = [data_of(x) for x in inputs] if type(inputs) in (tuple, list) else [inputs]
    found = [list(x.shape) if isinstance(x, Tensor) else [type(x).__name__] for x in parts]
    if [shape[-1:] for shape in found] != [[n] for n in sizes] or any(s[:-1] != found[0][:-1] for s in found):
        wanted = ", ".join(f"[B, T, {size}]" for size in sizes)
        raise ShapeError(f"Expected a tuple of inputs with the shapes {wanted}, but got {found}.")
    x = torch.cat(parts, -1)
    return inputs[0]._replace(data=x) if isinstance(inputs[0], PackedSequence) else x


def data_of(x: Steps) -> Tensor:
    return x.data if isinstance(x, PackedSequence) else x


def packed_mask(batch_sizes: Tensor, batch: int) -> Tensor:
    """[T, B], true at the steps that a packed sequence holds."""
    return torch.arange(batch) < batch_sizes[:, None]


def _as_tensor(name: str, given: Any) -> Tensor:
    if isinstance(given, Tensor):
        return given
    try:
        return torch.tensor(given.tolist() if isinstance(given, np.ndarray) else given)  # of any strides
    except (TypeError, ValueError, RuntimeError) as error:
        raise ShapeError(f"Expected {name} to be a tensor or a list of integers ({error}).") from error
