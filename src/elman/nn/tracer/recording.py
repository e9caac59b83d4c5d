"""Runs a function on real tensors, and follows each of torch's operators symbolically.

A tensor is static if it comes from parameters, buffers and constants alone: its operators are copied into the
prologue. Otherwise it is dynamic, and its memory has a shadow that holds the id of each element. Views and writes in
place act on the shadow through the tensor's own strides, so they mean what they mean in torch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from inspect import unwrap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from elman.errors import UntraceableError
from elman.nn.internals import TorchDispatchMode, decomposition_table, tree_leaves, tree_map_only
from elman.nn.tracer.operators import MOVES, RULES
from elman.nn.tracer.places import frames_of_trace, users_line
from elman.nn.tracer.prologue import Instruction, Prologue, Slot
from elman.nn.tracer.terms import Ids, MixedRowsError, Term, Terms, Traced

TYPES = (torch.float32, torch.bool)  # of the values that a graph can hold
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
SHAPE_ONLY = {f"{fill}_like" for fill in ("zeros", "ones", "full", "empty")}
SHAPE_ONLY |= {f"new_{fill}" for fill in ("zeros", "ones", "full", "empty")}
_DRAWS = {"rand": "uniform_", "rand_like": "uniform_", "randn": "normal_", "randn_like": "normal_"}
_DRAWS |= {name: f"{name}_" for name in ("bernoulli", "uniform", "normal", "exponential")}
# Methods that reach a tensor's memory or its gradient without an operator.
_UNSEEN = {
    **dict.fromkeys(
        ("tolist", "numpy", "__array__", "__dlpack__"), "it takes a tensor's numbers into Python"
    ),
    **dict.fromkeys(
        ("data_ptr", "untyped_storage", "storage", "apply_", "map_"), "it uses a tensor's memory"
    ),
    **dict.fromkeys(("register_hook", "retain_grad"), "it registers a hook"),
    **dict.fromkeys(("backward", "grad"), "it computes gradients"),
    **dict.fromkeys(("__repr__", "__format__"), "it has a side effect: it formats a tensor"),
    "__set__": "it has a side effect: it sets an attribute of a tensor",
}
# What keeps these functions from running as one opaque operator.
_UNFUSED: dict[str, Callable[[], Any]] = {
    "lstm": partial(torch.backends.mkldnn.flags, enabled=False, allow_tf32=None, fp32_precision=None),
    **dict.fromkeys(
        ("scaled_dot_product_attention", "multi_head_attention_forward"),
        partial(sdpa_kernel, SDPBackend.MATH),
    ),
}


class Given(NamedTuple):
    """The source of an input term: one of the function's inputs."""

    at: int


class Draw(NamedTuple):
    """...random numbers, drawn at each step by an in-place method of a tensor [B * rows, *shape]."""

    method: str
    args: tuple[Any, ...]
    rows: int
    shape: tuple[int, ...]


class Lookup(NamedTuple):
    """...an embedding of some elements of an input of tokens."""

    at: int
    elements: tuple[int, ...]
    table: Slot
    padding_idx: int | None


class PerRow(NamedTuple):
    """...a static tensor [B, n], such as a mask that is drawn once a batch."""

    slot: Slot


@dataclass(eq=False)
class _Memory:
    """The memory of one tensor and its views."""

    root: Tensor
    slot: Slot | None  # of the root, while the memory is static
    outlives: bool = False  # whether the caller can see it afterwards
    constant: bool = False  # whether it is static and owes nothing to a tensor from outside
    tracked: bool = True  # whether autograd follows it
    # A static one has a second, for its detached views.
    shadows: dict[bool, Ids] = field(default_factory=dict)
    was_read: bool = False
    refusal: UntraceableError | None = None  # raised if it is ever read


class _View(NamedTuple):
    tensor: Tensor  # kept alive, so that its id is not used again
    memory: _Memory
    slot: Slot | None
    detached: bool = False


class Recorder(TorchDispatchMode):
    """Follows the operators that run inside `recording()`."""

    def __init__(self, batch: int, parameters: dict[str, Tensor], functions: bool) -> None:
        """`parameters` become the graph's own weights. With `functions`, an autograd.Function is seen through."""
        super().__init__()
        self.terms, self.prologue = Terms(batch, self._varying_input), Prologue()
        self.assumed: dict[int, Tensor] = {}  # the externals whose numbers the trace depends on, by slot
        self._views: dict[int, _View] = {}
        self._standalone = bool(parameters)  # then nothing is left to the prologue
        self._functions, self._grad = functions, torch.is_grad_enabled()
        self._refusal: UntraceableError | None = None
        self._just_made: Any = (
            None  # by a factory such as torch.zeros, which then detaches it of its own accord
        )
        for name, tensor in parameters.items():
            term = self.terms.add("parameter", tensor.shape, detail=tensor)
            term.name = name
            self._store(tensor, self.terms.shared(term), outlives=True)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it, which takes seconds

    def leaf(self, op: str, at: int, name: str, tensor: Tensor) -> Term:
        """Declare a tensor [B, ...] to be an "input" or a "state"."""
        term = self.terms.add(op, tensor.shape[1:], detail=Given(at))
        term.name = name
        self._store(tensor, self.terms.batched(term), outlives=True)
        return term

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Raises the first refusal, even if the function catches it."""
        try:
            with _Methods(self), self:
                yield
        except Exception:
            if self._refusal is None:
                raise
        if self._refusal:
            raise self._refusal

    def refuse(self, cause: str, place: str = "") -> UntraceableError:
        self._refusal = self._refusal or UntraceableError(cause, place or users_line())
        return self._refusal

    def read(self, tensor: Tensor) -> Traced:
        _, memory, _, detached = self._view(tensor)
        if memory.refusal:
            raise memory.refusal
        detached = self._grad and (detached or not torch.is_grad_enabled())
        if memory.slot is not None:
            memory.was_read = True
            return Traced(self.terms, _window(self._static_shadow(memory, detached), memory.root, tensor))
        value = Traced(self.terms, _window(memory.shadows[False], memory.root, tensor).copy())
        return value.map("detach") if detached and memory.tracked else value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            result = self._follow(func, args, kwargs or {})
            self._just_made = result if _is_factory(func) else None
            return result
        except UntraceableError as error:
            raise self.refuse(error.cause, error.place) from None
        except Exception as error:  # the plain loop will raise it again if it is the user's
            raise self.refuse(f"{func} could not be followed ({error!r:.200})") from error

    def _follow(self, func: Any, args: Any, options: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        self._refuse_custom_functions()
        if name == "lift_fresh":  # of torch.tensor(...)
            self._new(args[0], self.prologue.call(torch.clone, args[0].clone()), constant=True)
            return args[0]
        views = [self._view(tensor) for tensor in tree_leaves((args, options)) if isinstance(tensor, Tensor)]
        static = all(view.memory.slot is not None for view in views)
        reshapes = torch.Tag.inplace_view in func.tags
        if reshapes and not static and name in ("squeeze_", "unsqueeze_", "t_", "transpose_", "detach_"):
            self._views[id(args[0])] = views[0]._replace(detached=views[0].detached or name == "detach_")
            return func(*args, **options)
        target = self._target(func, args) if func._schema.is_mutable else None
        name = name.removesuffix("_") if target else name
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self._draw(func, name, args, options, target)
        if name in SHAPE_ONLY or name.startswith("empty"):
            return self._filled(func(*args, **options), name)
        if torch.Tag.data_dependent_output in func.tags or name == "is_nonzero":
            for view in views:
                self._assume(view, "it branches on the data, or takes a tensor's number into Python")
            return func(*args, **options)
        is_view = func.is_view or name in _UNDECLARED_VIEWS
        if static and not (name == "native_batch_norm" and args[5]):
            return self._static(func, args, options, views, target, is_view)
        if is_view:
            result = func(*args, **options)
            self._alias(func, views[0], result, [None] * len(tree_leaves(result)))
            return result
        try:
            return self._dynamic(func, name, args, options, target)
        except MixedRowsError as error:
            if target:
                raise
            # Only its use is refused, so that `if h.sum() > 0` is reported as the branch that it is.
            result = func(*args, **options)
            for tensor in tree_leaves(result):
                self._new(tensor, None, refusal=MixedRowsError(error.place or users_line()))
            return result

    def _static(
        self, func: Any, args: Any, options: Any, views: list[_View], target: _View | None, is_view: bool
    ) -> Any:
        if target and target.memory.was_read:
            raise UntraceableError("it changes a weight in place after using it")
        result = func(*args, **options)
        results = list(result) if isinstance(result, tuple | list) else [result]
        shared = views[0].slot if is_view or target else None
        slots = [self.prologue.slot(shared) if isinstance(one, Tensor) else None for one in results]
        given, named = tree_map_only(Tensor, lambda tensor: self._view(tensor).slot, (args, options))
        no_grad = self._grad and not torch.is_grad_enabled()
        self.prologue.record(Instruction(func, given, named, tuple(slots), no_grad), target and target.slot)
        constant = all(view.memory.constant for view in views)
        if target:
            target.memory.constant, target.memory.shadows = constant, {}
        elif is_view:
            self._alias(func, views[0], result, slots)
        else:
            for tensor, slot in zip(results, slots, strict=True):
                if slot is not None:
                    self._new(tensor, slot, constant=constant)
            # Copies of a weight for each row, as matmul's broadcasting makes, are still that one weight.
            name = func.overloadpacket.__name__
            if not constant and (name == "repeat" or (name == "clone" and 0 in args[0].stride())):
                memory = self._view(result).memory
                memory.shadows[False] = _shadow(result, self._moved(func, args, options).ids)
        return result

    def _dynamic(self, func: Any, name: str, args: Any, options: Any, target: _View | None) -> Any:
        values: Any
        if name == "embedding":
            values = self._lookup(*args, **options)
        elif name in MOVES and not target:
            values = self._moved(func, args, options)
        elif name in RULES:
            given, named = tree_map_only(Tensor, self.read, (args, options))
            values = RULES[name](*given, **named)
        else:
            values = self._decomposed(func, name, args, options)
        sources = [tensor for tensor in tree_leaves((args, options)) if isinstance(tensor, Tensor)]
        self._make_dynamic(target)
        result = func(*args, **options)
        results = result if isinstance(result, tuple | list) else [result]
        for tensor, value in zip(results, values if isinstance(values, tuple) else [values], strict=True):
            whole = not all(source.is_floating_point() or source.dtype == torch.bool for source in sources)
            exact = tensor.dtype == torch.float32 or (
                tensor.dtype == torch.bool and not (whole and sources[1:])
            )
            if value is None or not (exact or name in MOVES) or tensor.device != self._device(sources):
                cause = f"the compiler cannot give this result of {name} ({tensor.dtype} on {tensor.device})"
                if target:
                    raise UntraceableError(cause)
                self._new(tensor, None, refusal=UntraceableError(cause, users_line()))
                continue
            if tensor.dtype == torch.bool and name in ("add", "copy", "fill", "_to_copy", "masked_fill"):
                value = value != 0
            self._store(tensor, value, target)
        return result

    def _moved(self, func: Any, args: Any, options: Any) -> Traced:
        name = func.overloadpacket.__name__
        indexed = name in ("index", "index_select", "gather")

        def ids(tensor: Tensor) -> Tensor:
            if indexed and tensor is not args[0]:
                self._assume(self._view(tensor), "it indexes with a tensor that depends on the data")
                return tensor.cpu()
            return torch.from_numpy(self.read(tensor).ids.copy())

        given, named = tree_map_only(Tensor, ids, (args, options))
        return Traced(self.terms, func(*given, **named).numpy())

    def _decomposed(self, func: Any, name: str, args: Any, options: Any) -> Any:
        if func._schema.is_mutable:
            func = getattr(getattr(torch.ops.aten, name, None), func._overloadname, func)
        if func.namespace == "prims" or func not in decomposition_table or func._schema.is_mutable:
            raise UntraceableError(f"the compiler has no operator {name}")
        try:
            with self:
                result = decomposition_table[func](*args, **options)
        except UntraceableError:
            self._refusal = None
            raise UntraceableError(f"the compiler has no operator {name}") from None
        values = tree_map_only(
            Tensor, lambda one: None if self._view(one).memory.refusal else self.read(one), result
        )
        return tuple(values) if isinstance(values, list) else values

    def _lookup(self, table: Tensor, tokens: Tensor, padding_idx: int = -1, *others: bool) -> Traced:
        pattern, view = self.terms.result(self.read(tokens)), self._view(table)
        source = self._only_term(pattern, "input")
        if source is None or not isinstance(source.detail, Given) or view.slot is None or any(others):
            raise UntraceableError("an embedding must be a plain one, of the step's input")
        view.memory.was_read = True
        slot = view.slot if torch.is_grad_enabled() else self.prologue.call(torch.detach, view.slot)
        elements = tuple((pattern - source.start).ravel().tolist())
        lookup = Lookup(source.detail.at, elements, slot, None if padding_idx < 0 else padding_idx)
        return self.terms.batched(self.terms.add("input", (*pattern.shape, table.shape[1]), detail=lookup))

    def _draw(self, func: Any, name: str, args: Any, options: Any, target: _View | None) -> Tensor:
        numbers = tuple(args[:1] if func is torch.ops.aten.bernoulli.default else args[1:])
        known = name in _DRAWS and options.get("generator") is None and (target or name != "normal")
        if numbers and isinstance(numbers[0], Tensor):
            chance = self._uniform(self._view(numbers[0]).memory)
            known, numbers = known and chance is not None, (torch.tensor(chance or 0.0),)
        if not known:
            raise UntraceableError(
                f"the compiler cannot draw the random numbers of this {name} ahead of the loop"
            )
        self._make_dynamic(target)
        result, B = func(*args, **options), self.terms.batch
        if not result.ndim or len(result) % B or not result.is_contiguous() or result.dtype not in TYPES:
            raise UntraceableError("it draws random numbers that are not float32 with the batch first")
        draw = Draw(_DRAWS[name], numbers, len(result) // B, tuple(result.shape[1:]))
        term = self.terms.add("input", (draw.rows, *draw.shape), detail=draw)
        self._store(result, self.terms.batched(term).reshape(*result.shape), target)
        return result

    def _filled(self, result: Tensor, name: str) -> Tensor:
        number = result.zero_().flatten()[:1].tolist() if "empty" in name else result.flatten()[:1].tolist()
        layout = (tuple(result.shape), result.stride(), result.dtype, result.device)
        self._new(result, self.prologue.call(_full, *layout, number[0] if number else 0), constant=True)
        return result

    def _target(self, func: Any, args: Any) -> _View:
        """The tensor that an operator writes into, if the graph can mean the same."""
        written = [one.alias_info is not None and one.alias_info.is_write for one in func._schema.arguments]
        if any(written[1:]) or not isinstance(args[0], Tensor) or torch.Tag.inplace_view in func.tags:
            raise UntraceableError(f"the compiler cannot follow how {func} changes its arguments")
        view = self._view(args[0])
        if view.memory.outlives:
            raise UntraceableError(
                "it has a side effect: it changes a buffer, a parameter or an argument in place"
            )
        if self._grad and view.memory.tracked and view.detached and not view.memory.constant:
            raise UntraceableError("it changes a tensor in place without telling autograd")
        view.memory.tracked |= torch.is_grad_enabled() and not view.detached
        return view

    def _assume(self, view: _View, cause: str) -> None:
        """Let the trace depend on a tensor's numbers. Those of a buffer are checked at each call."""
        memory = view.memory
        if memory.outlives and memory.slot is not None and not isinstance(memory.root, torch.nn.Parameter):
            self.assumed[memory.slot.at] = memory.root.detach().clone()
        elif not memory.constant:
            raise UntraceableError(cause)

    def _make_dynamic(self, target: _View | None) -> None:
        if target and (memory := target.memory).slot is not None:
            memory.shadows = {False: self._static_shadow(memory, False).copy()}
            memory.slot, memory.constant = None, False

    def _store(
        self, tensor: Tensor, value: Traced, target: _View | None = None, outlives: bool = False
    ) -> None:
        if target is None:
            self._new(tensor, None, outlives=outlives, shadows={False: _shadow(tensor, value.ids)})
            return
        memory = target.memory
        window = _window(memory.shadows[False], memory.root, tensor)
        if self._grad and memory.tracked and (target.detached or not torch.is_grad_enabled()):
            # The gradient still flows to the old values, as if nothing had changed.
            old = Traced(self.terms, window.copy())
            value = value.map("detach") + (old - old.map("detach"))
        window[...] = value.ids

    def _new(self, tensor: Tensor, slot: Slot | None, **facts: Any) -> _View:
        # An alias keeps the first shape, which squeeze_ may change.
        root = tensor if slot is not None else tensor.detach()
        memory = _Memory(root, slot, tracked=torch.is_grad_enabled(), **facts)
        self._views[id(tensor)] = _View(tensor, memory, slot)
        return self._views[id(tensor)]

    def _alias(self, func: Any, source: _View, result: Any, slots: Sequence[Slot | None]) -> None:
        detaches = func is torch.ops.aten.detach.default and source.tensor is not self._just_made
        detached = source.detached or detaches or not torch.is_grad_enabled()
        for tensor, slot in zip(tree_leaves(result), slots, strict=True):
            if tensor.dtype != source.tensor.dtype or tensor.is_neg() or tensor.is_conj():
                raise UntraceableError(f"the compiler has no operator {func}")
            self._views[id(tensor)] = _View(tensor, source.memory, slot, detached)

    def _view(self, tensor: Tensor) -> _View:
        if id(tensor) in self._views:
            return self._views[id(tensor)]
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            raise UntraceableError(f"it uses a {type(tensor).__name__} of layout {tensor.layout}")
        if any(not view.memory.outlives and tensor.is_set_to(view.tensor) for view in self._views.values()):
            raise UntraceableError("it wraps a tensor in a way that the compiler cannot follow")
        return self._new(tensor, self.prologue.external(tensor), outlives=True)

    def _static_shadow(self, memory: _Memory, detached: bool) -> Ids:
        if detached not in memory.shadows:
            root, slot, number = memory.root, memory.slot, self._uniform(memory)
            if number is not None:
                value = self.terms.lift(number)
            elif self._standalone:
                value = self.terms.array(root.detach().cpu().float().numpy().copy())
            else:
                slot = self.prologue.call(torch.detach, slot) if detached else slot
                slot = slot if root.dtype == torch.float32 else self.prologue.call(Tensor.float, slot)
                value = self.terms.shared(self.terms.add("weight", root.shape, detail=slot))
            memory.shadows[detached] = _shadow(root, value.ids)
        return memory.shadows[detached]

    def _uniform(self, memory: _Memory) -> float | None:
        """The one number that a constant holds, if it holds just one."""
        if not memory.constant:
            return None
        numbers = memory.root.detach().cpu().double().numpy().ravel()
        return float(numbers[0]) if numbers.size and (numbers == numbers[0]).all() else None

    def _varying_input(self, ids: Ids) -> Ids:
        source = self._only_term(ids, "weight")
        if source is None:
            raise MixedRowsError
        slot = self.prologue.call(torch.take, source.detail, torch.from_numpy(ids - source.start))
        return self.terms.add("input", ids.shape[1:], detail=PerRow(slot)).ids

    def _only_term(self, ids: Ids, op: str) -> Term | None:
        first, last = self.terms.owners(np.array([ids.min(), ids.max()]))
        return self.terms.terms[first] if first == last and self.terms.terms[first].op == op else None

    def _device(self, sources: list[Tensor]) -> torch.device:
        return max(sources, key=Tensor.dim).device

    def _refuse_custom_functions(self) -> None:
        """A tracer sees only a Function's forward operators, and would silently drop its backward."""
        if self._functions:
            return
        # From torch 2.14 `apply` is native and has no frame, so this looks for the frame of a `forward`.
        kinds: list[Any] = [torch.autograd.Function]
        for kind in kinds:
            kinds += kind.__subclasses__()
        names = {id(getattr(unwrap(kind.forward), "__code__", None)): kind.__name__ for kind in kinds}
        for frame in frames_of_trace():
            if name := names.get(id(frame.f_code)):
                raise UntraceableError(
                    f"it calls {name}, a custom autograd.Function", users_line(frame.f_back)
                )


class _Methods(TorchFunctionMode):
    """Catches what the dispatcher never hears of."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if cause := _UNSEEN.get(getattr(func, "__name__", "")):
            raise self.recorder.refuse(cause)
        with _UNFUSED.get(getattr(func, "__name__", ""), nullcontext)():
            return func(*args, **(kwargs or {}))


def _is_factory(func: Any) -> bool:
    return func is not torch.ops.aten._to_copy.default and any(
        one.name == "layout" for one in func._schema.arguments
    )


def _full(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: Any, number: float
) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device).fill_(number)


def _shadow(root: Tensor, ids: Ids) -> Ids:
    """An array laid out as this tensor's memory is, with these ids in its elements."""
    extent = 1 + sum((size - 1) * stride for size, stride in zip(root.shape, root.stride(), strict=True))
    shadow = np.zeros(max(extent, 1), np.int64)
    _window(shadow, root, root)[...] = ids
    return shadow


def _window(shadow: Ids, root: Tensor, view: Tensor) -> Ids:
    """The part of a shadow that a view of its tensor covers. NumPy checks the bounds."""
    if not view.numel():
        return np.zeros(tuple(view.shape), np.int64)
    offset, strides = view.storage_offset() - root.storage_offset(), [8 * stride for stride in view.stride()]
    return np.ndarray(tuple(view.shape), np.int64, shadow, 8 * int(offset), strides)
