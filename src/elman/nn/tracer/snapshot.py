"""The Python values that a function can reach, so that a trace is dropped when one of them changes.

A trace freezes every Python value that the function read: `self.training`, a temperature, a global. The same record
shows what the function changed while it was traced, which is a side effect, and can undo that.
"""

from __future__ import annotations

import dis
import functools
import io
import operator
import pickle
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from itertools import chain, repeat
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.errors import UntraceableError
from elman.nn.tracer.places import is_users, shown_line, users_line

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_NUMBERS = (bool, int, float, str)
_LONGEST = 10_000  # of a longer container, only the length is compared
_ABSENT = object()


class Snapshot:
    """Everything within reach of a module or a function, as it is now."""

    def __init__(self, root: Any, global_hooks: bool = True) -> None:
        """`global_hooks` are those on all modules. They are no part of a step that is to run without torch."""
        self._names = {"forward", "__call__"}  # the attributes that the user's code mentions
        known = -1
        while known < len(self._names):
            known = len(self._names)
            self._start()
            self._visit(root, "the step")
        for name in _HOOKS if global_hooks else ():
            self._visit(getattr(torch.nn.modules.module, f"_global{name}"), name)
        self._lengths, self._values, self._bytes = self._read()

    def tensors(self) -> set[int]:
        """The ids of the tensors within reach."""
        return {key for key, value in self._seen.items() if isinstance(value, Tensor)}

    def replaced_tensors(self) -> dict[int, Tensor] | None:
        """None if anything has changed but which tensors are in place. Else each new tensor, by the old one's id."""
        lengths, values, contents = self._read()
        if lengths != self._lengths or contents != self._bytes:
            return None
        if all(map(operator.is_, values, self._values)):
            return {}
        replaced: dict[int, Tensor] = {}
        for old, new in zip(self._values, values, strict=True):
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                if (
                    replaced.setdefault(id(old), new) is not new
                ):  # two places shared a tensor, and no longer do
                    return None
            elif not _same(old, new):
                return None
        self._values = values
        return replaced

    @contextmanager
    def without_side_effects(self) -> Iterator[None]:
        """Refuses hooks. Afterwards it undoes and refuses whatever the block changed, but for torch's random state."""
        self._refuse_hooks()
        copies = [(holder, holder.copy()) for holder in (*self._dicts, *self._sequences, *self._arrays)]
        generators = [(name, *_random_state(source)) for name, source in self._generators]
        printed = _Printed()
        try:
            with same_random_state(), redirect_stdout(printed):
                yield
        finally:
            changed = self._restore(copies)
            for name, state, read, write in generators:
                if pickle.dumps(read()) != pickle.dumps(state):
                    write(state)
                    changed.append(name)
        if changed:
            raise UntraceableError(
                f"it has a side effect: it changes {changed[0]}", self._line_of(changed[0])
            )
        if printed.place is not None:
            raise UntraceableError("it has a side effect: it prints", printed.place)

    def _start(self) -> None:
        self._seen: dict[int, Any] = {}
        self._labels: dict[int, str] = {}
        self._dicts: list[dict[Any, Any]] = []
        self._sequences: list[Any] = []
        self._sized: list[Any] = []
        self._entries: tuple[list[dict[str, Any]], list[str]] = [], []  # single keys of some dicts
        # Of classes, closures and objects without a dict.
        self._attributes: tuple[list[Any], list[str]] = ([], [])
        self._arrays: list[np.ndarray] = []
        self._generators: list[tuple[str, Any]] = [("random", random), ("random", np.random)]
        self._code: list[CodeType] = []

    def _read(self) -> tuple[list[int], list[Any], list[bytes]]:
        values = [
            *map(dict.get, *self._entries, repeat(_ABSENT)),
            *map(getattr, *self._attributes, repeat(_ABSENT)),
            *chain.from_iterable(map(dict.values, self._dicts)),
            *chain.from_iterable(self._sequences),
        ]
        return [*map(len, self._sized)], values, [array.tobytes() for array in self._arrays]

    def _visit(self, value: Any, name: str) -> None:
        if id(value) in self._seen or isinstance(value, _NUMBERS) or value is None:
            return
        self._seen[id(value)], self._labels[id(value)] = value, name
        if isinstance(value, dict | list | set | deque | tuple):
            self._visit_container(value, name)
        elif isinstance(value, np.ndarray):
            self._arrays += [value] if value.size <= 100 * _LONGEST else []
        elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
            self._generators.append((name, value))
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType):
            self._visit((value.__self__, value.__func__), name)
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords), name)
        elif isinstance(value, property | staticmethod | classmethod | functools.cached_property):
            self._visit(tuple(getattr(value, part, None) for part in ("fget", "__func__", "func")), name)
        elif isinstance(value, type):
            self._visit_class(value)
        elif not isinstance(value, Tensor) and (not isinstance(value, ModuleType) or _is_own(value)):
            self._visit_object(value)

    def _visit_container(self, container: Any, name: str) -> None:
        self._sized.append(container)
        if len(container) <= _LONGEST:
            if not isinstance(container, tuple):
                (self._dicts if isinstance(container, dict) else self._sequences).append(container)
            for key, item in (
                container.items() if isinstance(container, dict) else zip(repeat(name), container)
            ):
                self._visit(item, key if name.startswith("_") and isinstance(key, str) else name)

    def _visit_object(self, value: Any) -> None:
        self._visit(type(value), type(value).__name__)
        own = getattr(value, "__dict__", None)
        if isinstance(value, torch.nn.Module):
            self._dicts.append(vars(value))
            self._sized.append(vars(value))
            for key, item in vars(value).items():
                if key in self._names or isinstance(item, Tensor | dict | list | tuple):
                    self._visit(item, key)
        elif isinstance(own, dict):
            for key in sorted(self._names):
                self._watch(self._entries, own, key, own.get(key))
        for key in self._names.intersection(getattr(type(value), "__slots__", ())):
            self._watch(self._attributes, value, key, getattr(value, key, None))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            file = getattr(sys.modules.get(base.__module__), "__file__", None)
            if base.__module__ not in sys.builtin_module_names and (file is None or is_users(file)):
                for key in sorted(self._names & vars(base).keys()):
                    if isinstance(vars(base)[key], classmethod):  # each look-up gives a new object
                        self._visit(vars(base)[key], key)
                    else:
                        self._watch(self._attributes, base, key, vars(base)[key])

    def _visit_function(self, function: FunctionType) -> None:
        self._visit(getattr(function, "__wrapped__", None), function.__name__)
        if not is_users(function.__code__.co_filename):
            return
        for code in _nested(function.__code__):
            self._code.append(code)
            self._names.update(code.co_names, (text for text in code.co_consts if isinstance(text, str)))
            # An installed library's globals are caches and registries, which it may fill while it is traced.
            for key in () if "site-packages" in code.co_filename else _globals_of(code):
                self._watch(self._entries, function.__globals__, key, function.__globals__.get(key))
        for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                contents, self._labels[id(cell)] = cell.cell_contents, key
                self._attributes[0].append(cell)
                self._attributes[1].append("cell_contents")
                self._visit(contents, key)
        self._visit((function.__defaults__, function.__kwdefaults__), function.__name__)

    def _watch(self, places: tuple[list[Any], list[str]], holder: Any, key: str, value: Any) -> None:
        places[0].append(holder)
        places[1].append(key)
        self._visit(value, key)

    def _restore(self, copies: list[tuple[Any, Any]]) -> list[str]:
        """Put everything back, and name what had changed."""
        changed = []
        singles = [*zip(*self._entries, strict=True), *zip(*self._attributes, strict=True)]
        for (holder, key), old, new in zip(singles, self._values, self._read()[1], strict=False):
            if not _same(old, new):
                changed.append(self._labels[id(holder)] if key == "cell_contents" else key)
                if isinstance(holder, dict):
                    holder.pop(key, None) if old is _ABSENT else holder.update({key: old})
                else:
                    delattr(holder, key) if old is _ABSENT else setattr(holder, key, old)
        for holder, copy in copies:
            if differing := _differences(holder, copy):
                label = self._labels.get(id(holder), "_")
                changed.append(str(differing[0]) if isinstance(holder, dict) and label[0] == "_" else label)
                _refill(holder, copy)
        grown = (one for one, length in zip(self._sized, self._lengths, strict=True) if len(one) != length)
        return changed + [self._labels[id(one)] for one in grown]

    def _refuse_hooks(self) -> None:
        for key, hooks in self._seen.items():
            if self._labels[key] in _HOOKS and hooks:
                hook = next(iter(hooks.values()))
                code = getattr(hook, "__code__", None)
                place = shown_line(code.co_filename, code.co_firstlineno) if code else ""
                raise UntraceableError(
                    f"it has a hook, {getattr(hook, '__name__', type(hook).__name__)}", place
                )

    def _line_of(self, name: str) -> str:
        """Where the user's code assigns to this name, or else where it first mentions it."""
        mentions = [
            (not instruction.opname.startswith("STORE"), code.co_filename, instruction.positions.lineno)
            for code in self._code
            for instruction in dis.get_instructions(code)
            if instruction.argval == name and instruction.positions and instruction.positions.lineno
        ]
        return shown_line(*min(mentions, key=operator.itemgetter(0))[1:]) if mentions else ""


class _Printed(io.TextIOBase):
    """Stands in for stdout. It notes where this thread prints, and passes on what other threads do."""

    def __init__(self) -> None:
        self.place: str | None = None
        self._stdout, self._thread = sys.stdout, threading.get_ident()

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._stdout.write(text)
        self.place = self.place or users_line()
        return len(text)


def _same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, _NUMBERS) and old == new)


def _differences(container: Any, copy: Any) -> list[Any]:
    """The keys, positions or members at which a container differs from its copy."""
    if isinstance(container, np.ndarray):
        return [...] if container.tobytes() != copy.tobytes() else []
    if isinstance(container, set):
        return list(container ^ copy)
    now, then = (dict(one if isinstance(one, dict) else enumerate(one)) for one in (container, copy))
    return [key for key in then | now if not _same(then.get(key, _ABSENT), now.get(key, _ABSENT))]


def _refill(container: Any, copy: Any) -> None:
    if isinstance(container, np.ndarray):
        container[...] = copy
    else:
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(copy)


def _is_own(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    return file is not None and is_users(file) and "site-packages" not in file


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=1024)
def _globals_of(code: CodeType) -> list[str]:
    return sorted({one.argval for one in dis.get_instructions(code) if one.opname.endswith("_GLOBAL")})


def _random_state(source: Any) -> tuple[Any, Callable[[], Any], Callable[[Any], Any]]:
    """A generator's state, and the functions that read and set it."""
    if isinstance(source, np.random.Generator):
        bits = source.bit_generator
        return bits.state, lambda: bits.state, functools.partial(setattr, bits, "state")
    read, write = (
        (source.getstate, source.setstate)
        if hasattr(source, "getstate")
        else (source.get_state, source.set_state)
    )
    return read(), read, write


def same_random_state() -> AbstractContextManager[None]:
    """After the block, torch's generators are where they were before it."""
    return torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else [])
