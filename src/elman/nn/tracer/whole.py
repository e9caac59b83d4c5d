"""Follows a whole module's forward pass over [B, T, ...], operator by operator, into a `Network`.

The module runs on real tensors. Whatever comes from parameters and constants alone is simply computed. Any other
tensor has a `Symbol`, and recurrent layers are taken whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from elman.errors import CellError, UntraceableError
from elman.nn.internals import (
    TorchDispatchMode,
    decomposition_table,
    tree_leaves,
    tree_map_only,
    without_modes,
)
from elman.nn.tracer.places import users_line
from elman.nn.tracer.recording import SHAPE_ONLY
from elman.nn.tracer.sequence_operators import SEQUENCE_RULES
from elman.runtime.symbolic import TIME, NetworkBuilder, Symbol

_INTO_PYTHON = ("tolist", "numpy", "__array__", "__dlpack__")
_SCALARS = (
    "add",
    "sub",
    "rsub",
    "mul",
    "div",
)


class _Entry(NamedTuple):
    tensor: Tensor  # kept alive, so that its id and its address are not used again
    symbol: Symbol
    writes: int  # into its memory, when the symbol was made


class SequenceRecorder(TorchDispatchMode):
    """Follows the operators that run inside `recording()`. `functions` are handled whole, by name."""

    def __init__(
        self, builder: NetworkBuilder, module: torch.nn.Module, functions: dict[str, Callable[..., Any]]
    ) -> None:
        super().__init__()
        self.builder, self.functions = builder, functions
        self.counts_steps = False  # whether a number that equals the length is taken to be the length
        self._entries: dict[int, _Entry] = {}
        # By address: the views into which something that depends on the input was written in place.
        self._writes: dict[int, list[Tensor]] = {}
        # By address: each weight's name, and whether it is learned.
        self._origins = {_address(one): (name, False, one) for name, one in module.named_buffers()}
        self._origins |= {_address(one): (name, True, one) for name, one in module.named_parameters()}
        self._own = set(self._origins)
        self._indices: dict[int, Tensor] = {}  # results that have no symbol
        self._copies: dict[int, tuple[Tensor, np.ndarray]] = {}
        self._refusal: UntraceableError | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it, which takes seconds

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Raises the first refusal, even if the module catches it."""
        try:
            with _Functions(self), self:
                yield
        except Exception:
            if self._refusal is None:
                raise
        if self._refusal:
            raise self._refusal

    @contextmanager
    def translating(self, operation: str) -> Iterator[None]:
        """Within this, torch's operators are not followed, and a refusal gets the user's line."""
        self.builder.operation = operation.strip("_").removeprefix("native_")
        try:
            with without_modes(), torch._C.DisableTorchFunction():
                yield
        except (UntraceableError, CellError) as error:
            cause = error.cause if isinstance(error, UntraceableError) else str(error).rstrip(".")
            self._refusal = self._refusal or UntraceableError(cause, users_line())
            raise self._refusal from None

    def bind(self, tensor: Tensor, symbol: Symbol) -> None:
        if symbol.shape != tensor.shape:
            symbol = symbol.expand(tensor.shape)
        writes = len(self._writes.get(_address(tensor), ()))
        self._entries[id(tensor)] = _Entry(tensor, symbol, writes)

    def varies(self, tensor: Tensor) -> bool:
        if id(tensor) in self._entries or _address(tensor) in self._indices:
            return True
        return any(_overlap(tensor, written) for written in self._writes.get(_address(tensor), ()))

    def read(self, tensor: Tensor) -> Symbol:
        if _address(tensor) in self._indices:
            raise UntraceableError("it uses the position of a maximum, or a statistic that a norm keeps")
        if self.varies(tensor):
            entry = self._entries.get(id(tensor))
            if entry is None or any(
                _overlap(tensor, later) for later in self._writes.get(_address(tensor), [])[entry.writes :]
            ):
                raise UntraceableError(
                    "it reads a tensor that was changed in place through another view of it"
                )
            return entry.symbol
        # One copy of the whole memory, so that the views of a tied weight are views of one array.
        if (address := _address(tensor)) not in self._copies:
            flat = tensor.detach().as_strided((_elements(tensor),), (1,), 0)
            self._copies[address] = tensor, np.array(flat.float().numpy(force=True))
        strides, offset = [4 * stride for stride in tensor.stride()], 4 * tensor.storage_offset()
        numbers = np.ndarray(tuple(tensor.shape), np.float32, self._copies[address][1], int(offset), strides)
        return self.builder.array(numbers, *self._origins.get(address, ("", False))[:2])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [one for one in tree_leaves((args, options)) if isinstance(one, Tensor)]
        target = args[0] if name.endswith("_") and func._schema.is_mutable else None
        with self.translating(name := name.removesuffix("_")):
            if target is not None and _address(target) in self._own:
                raise UntraceableError("it changes a parameter or a buffer in place")
            if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
                raise UntraceableError("it draws random numbers even in evaluation mode")
            if name in SHAPE_ONLY or not any(map(self.varies, tensors)):
                return self._static(func(*args, **options), [] if name in SHAPE_ONLY else tensors, target)
            if torch.Tag.data_dependent_output in func.tags or name == "is_nonzero":
                raise UntraceableError("it branches on the data, or takes a tensor's number into Python")
            if func.is_view and _address(args[0]) in self._indices:
                return func(*args, **options)
            # torch's own errors come first, but a constant must be read before it is written into.
            result = func(*args, **options) if target is None else None
            symbols = self._symbols(func, name, args, options)
            result = result if target is None else func(*args, **options)
            if target is not None and torch.Tag.inplace_view not in func.tags:
                self._writes.setdefault(_address(target), []).append(target)
            for tensor, symbol in zip(tree_leaves(result), tree_leaves([symbols]), strict=False):
                if symbol is None:
                    self._indices[_address(tensor)] = tensor
                elif tensor.dtype == torch.bool and name in ("add", "copy", "_to_copy"):
                    self.bind(tensor, symbol != 0)
                elif name == "_to_copy" and args[0].is_floating_point() and not tensor.is_floating_point():
                    raise UntraceableError("it converts numbers to integers")
                else:
                    self.bind(tensor, symbol)
            return result

    def _static(self, result: Any, sources: Sequence[Tensor], target: Tensor | None) -> Any:
        if target is not None:
            self._copies.pop(_address(target), None)
        origins = [self._origins[address] for address in map(_address, sources) if address in self._origins]
        for tensor in tree_leaves(result) if origins else ():
            if isinstance(tensor, Tensor) and _address(tensor) not in self._own:
                self._origins[_address(tensor)] = (*max(origins, key=lambda origin: origin[1])[:2], tensor)
        return result

    def _symbols(self, func: Any, name: str, args: Any, options: dict[str, Any]) -> Any:
        if name in SEQUENCE_RULES:
            given, named = tree_map_only(Tensor, self.read, (args, options))
            if self.counts_steps and name in _SCALARS and isinstance(args[1], int | float):
                given = (given[0], self._number(args[1]), *given[2:])
            return SEQUENCE_RULES[name](*given, **named)
        func = getattr(getattr(torch.ops.aten, name, None), func._overloadname, func)
        if func.namespace == "aten" and func in decomposition_table and not func._schema.is_mutable:
            try:
                with self:
                    result = decomposition_table[func](*args, **options)
                return tree_map_only(Tensor, self.read, result)
            except UntraceableError as error:
                self._refusal = None
                if "no operator" not in error.cause:
                    raise
        raise UntraceableError(f"the compiler has no operator {name.strip('_')}")

    def _number(self, number: float) -> Any:
        """`y.sum(1) / y.shape[1]` reaches the dispatcher with a plain number."""
        steps = self.builder.steps
        if number != steps and not math.isclose(number, 1 / steps):
            return number
        count = Symbol.of(self.builder, (), self.builder.count())
        return count if number == steps else 1 / count


class _Functions(TorchFunctionMode):
    """Catches what the dispatcher never hears of, or hears of only in pieces."""

    def __init__(self, recorder: SequenceRecorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, recorder = getattr(func, "__name__", ""), self.recorder
        if name in (*_INTO_PYTHON, *recorder.functions):
            with recorder.translating(name):
                if recorder.varies(args[0]):
                    if name in _INTO_PYTHON:
                        raise UntraceableError("it takes a tensor's numbers into Python")
                    return recorder.functions[name](recorder, func, *args, **(kwargs or {}))
        if name == "__getitem__":
            with recorder.translating(name):
                if recorder.varies(args[0]):
                    _check_slices(recorder.read(args[0]), args[1])
        return func(*args, **(kwargs or {}))


def _check_slices(x: Symbol, index: Any) -> None:
    """A bound beyond the traced length cuts nothing now, so no operator shows it. It would cut a longer input."""
    items = [item for item in (index if isinstance(index, tuple) else (index,)) if item is not None]
    gap = next((at for at, item in enumerate(items) if item is ...), len(items))
    for at, item in enumerate(items[: x.ndim + 1]):
        axis = at if at < gap else at - len(items)
        ends = (item.start, item.stop) if isinstance(item, slice) and x.axes[axis] == (TIME,) else ()
        if any(isinstance(end, int) and abs(end) > x.shape[axis] for end in ends):
            raise UntraceableError("it takes a fixed number of steps. Cut the input before the call")


def _address(tensor: Tensor) -> int:
    """Of the object that stands for its memory, which lives as long as that does."""
    return id(tensor.untyped_storage())


def _elements(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _overlap(a: Tensor, b: Tensor) -> bool:
    """Whether two views of one memory share an element. The chunks of a gate do not."""
    marks = torch.zeros(_elements(a), dtype=torch.bool)
    marks.as_strided(a.shape, a.stride(), a.storage_offset()).fill_(True)
    return bool(marks.as_strided(b.shape, b.stride(), b.storage_offset()).any())
