"""What a step computes from its parameters and buffers alone. torch runs it once a call, with autograd."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elman.nn.tracer.terms import Ids


class Slot(NamedTuple):
    """A tensor of the prologue: one that came from outside, or an instruction's result."""

    at: int


class Instruction(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    options: dict[str, Any]
    results: tuple[Slot | None, ...]
    no_grad: bool = False


class Prologue:
    """A list of torch operators over numbered tensors."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.externals: dict[int, Tensor] = {}  # parameters, buffers and other tensors that outlive the step
        self._memory: list[int] = []  # for each slot, the first slot with the same memory
        self._writes: dict[int, int] = {}  # for each instruction that works in place, that slot

    def slot(self, alias_of: Slot | None = None) -> Slot:
        self._memory.append(len(self._memory) if alias_of is None else self._memory[alias_of.at])
        return Slot(len(self._memory) - 1)

    def external(self, tensor: Tensor) -> Slot:
        slot = self.slot()
        self.externals[slot.at] = tensor
        return slot

    def record(self, instruction: Instruction, writes: Slot | None = None) -> None:
        if writes is not None:
            self._writes[len(self.instructions)] = self._memory[writes.at]
        self.instructions.append(instruction)

    def call(self, function: Any, *args: Any, **options: Any) -> Slot:
        slot = self.slot()
        self.record(Instruction(function, args, options, (slot,)))
        return slot

    def keep(self, wanted: Iterable[Slot]) -> None:
        """Drop the instructions that these slots do not need."""
        live, kept = {slot.at for slot in wanted}, []
        for at, instruction in reversed(list(enumerate(self.instructions))):
            written = at in self._writes and self._writes[at] in {self._memory[slot] for slot in live}
            if written or any(slot and slot.at in live for slot in instruction.results):
                kept.append(instruction)
                _resolved((instruction.args, tuple(instruction.options.values())), live.add)
        self.instructions, self._writes = kept[::-1], {}

    def run(self) -> dict[int, Tensor]:
        """The tensor in every slot."""
        slots = dict(self.externals)
        for function, args, options, results, no_grad in self.instructions:
            given = _resolved(args, slots.__getitem__)
            named = {name: _resolved(value, slots.__getitem__) for name, value in options.items()}
            if no_grad:
                with torch.no_grad():
                    found = function(*given, **named)
            else:
                found = function(*given, **named)
            for slot, tensor in zip(results, [found] if isinstance(found, Tensor) else found, strict=True):
                if slot is not None:
                    slots[slot.at] = tensor
        return slots

    def gather(self, source: Slot, shape: tuple[int, ...], parts: Sequence[Ids]) -> list[tuple[Slot, int]]:
        """For each array of flat indices into a tensor, a tensor that holds those elements, and their first row.

        Parts that adjoin, such as the gates of one matrix, share a tensor, and so need one copy or none.
        """
        places: dict[int, tuple[Slot, int]] = {}
        runs: dict[Any, list[int]] = {}  # by the strides, the shape of a row, and the offset of the next row
        layouts = [_strided(part) for part in parts]
        for at in sorted(range(len(parts)), key=lambda at: parts[at].flat[0]):
            part, strides = parts[at], layouts[at]
            if strides is None:
                places[at] = self.call(torch.take, source, torch.from_numpy(part.copy())), 0
                continue
            start, rest = int(part.flat[0]), (strides, part.shape[1:])
            run = runs.pop((*rest, start), []) if part.ndim else []
            key = (*rest, start + strides[0] * len(part)) if part.ndim else (at,)
            runs[key if key not in runs else (at,)] = [*run, at]
        for run in runs.values():
            first, rows = (
                parts[run[0]],
                np.cumsum([0, *(len(parts[at]) if parts[at].ndim else 0 for at in run)]),
            )
            size = (int(rows[-1]), *first.shape[1:]) if first.ndim else ()
            slot = self._view(source, shape, size, layouts[run[0]] or (), int(first.flat[0]))
            places.update({at: (slot, int(row)) for at, row in zip(run, rows, strict=False)})
        return [places[at] for at in range(len(parts))]

    def _view(
        self,
        source: Slot,
        shape: tuple[int, ...],
        size: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int,
    ) -> Slot:
        """The cheapest operators that give this view of a contiguous tensor, with the cheapest gradients."""
        count = int(np.prod(shape))
        if np.prod(size) == count and strides == _strided(np.arange(count).reshape(size)):
            return source if size == shape else self.call(torch.reshape, source, size)
        if len(shape) == 2 and size == shape[::-1] and strides == (1, shape[1]):
            return self.call(torch.t, source)
        return self.call(_as_strided, source, size, strides, offset)


def _as_strided(tensor: Tensor, size: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    flat = tensor.contiguous().view(-1)
    return (flat[offset:] if offset else flat).as_strided(size, strides)


def _strided(index: Ids) -> tuple[int, ...] | None:
    """The positive strides that give these indices, if there are any. An axis of length 1 gets a dense one."""
    strides: list[int] = []
    for axis in reversed(range(index.ndim)):
        steps = np.diff(index, axis=axis)
        if steps.size and (steps.flat[0] <= 0 or (steps != steps.flat[0]).any()):
            return None
        strides.append(int(steps.flat[0] if steps.size else np.prod(index.shape[axis + 1 :])))
    return tuple(strides[::-1])


def _resolved(given: Any, look_up: Any) -> Any:
    if isinstance(given, Slot):
        return look_up(given.at)
    return [_resolved(part, look_up) for part in given] if isinstance(given, tuple | list) else given
