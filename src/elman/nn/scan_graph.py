"""A `Scan`'s step as a graph that stands alone: for a model file, or as a cell that a task can size and train."""

from __future__ import annotations

import hashlib
import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.compiler.graph import Graph
from elman.compiler.serialize import to_json
from elman.compiler.trace import Cell
from elman.errors import CellError, ElmanError, UntraceableError
from elman.nn import scan_trees as trees
from elman.nn.paths import backend
from elman.nn.scan import Scan
from elman.nn.scan_loop import Loop, choose
from elman.nn.scan_traces import ANY_BATCH, Layout, check, made_up, named_states, snapshot_of
from elman.nn.tracer import Program, same_random_state, trace
from elman.runtime.network import Step

_TRIAL_SIZE = 16
_MOST_GUESSED_STATES = 4


def to_step(layer: Scan, nesting: trees.Template, layouts: Sequence[Layout]) -> Step:
    """What the layer computes in evaluation mode, on inputs like these, joined."""
    try:
        with evaluating(layer), torch.no_grad():
            program = _standalone(layer, nesting, layouts)
            weights = {
                name: np.array(weight.detach().cpu().numpy(), order="C")
                for name, weight in program.weights().items()
            }
    except UntraceableError as error:
        raise ElmanError(f"A model file cannot hold {layer.name}, because {error}.") from None
    return Step(layer.name, program.graph, weights, program.graph.output_widths["y"])


@dataclass(frozen=True)
class ModuleCell(Cell):
    """A cell that is traced from a module, at each size that is asked for.

    Its `source` is a function of the input size and the hidden size. That gives a `Scan`, or a step whose state is
    its attribute `initial`, or else one or more vectors of zeros.
    """

    source: Callable[[int, int], Any] = field(repr=False, hash=False)  # type: ignore[assignment]

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(self._any_graph().updates)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(to_json(self._any_graph())).encode()).hexdigest()[:8]

    def sized(self, input_size: int | tuple[int, ...], hidden_size: int) -> Graph:
        key = (sum(input_size) if isinstance(input_size, tuple) else input_size, hidden_size)
        if key not in self._sized:
            try:
                with same_random_state(), torch.enable_grad():
                    torch.manual_seed(0)  # for any buffer that is drawn at random
                    self._sized[key] = self._traced(*key)
            except UntraceableError as error:
                raise CellError(f"{self.name} cannot be compiled, because {error}.") from None
            except (TypeError, RuntimeError, ValueError, LookupError, AttributeError) as error:
                raise CellError(
                    f"{self.name}({key[0]}, {key[1]}) does not make a step that runs ({error}). It must take "
                    "(input_size, hidden_size), and give an elman.nn.Scan, or a module whose state is its attribute "
                    "`initial`, or else vectors of hidden_size zeros."
                ) from error
        return self._sized[key]

    def _any_graph(self) -> Graph:
        return self.sized(_TRIAL_SIZE, _TRIAL_SIZE)

    def _traced(self, D: int, H: int) -> Graph:
        layer = _as_scan(self.source, D, H).eval()
        if any(isinstance(module, torch.nn.Dropout) and module.p for module in layer.modules()):
            warnings.warn(
                f"{self.name} is traced in evaluation mode, so its own dropout is off.", stacklevel=1
            )
        # Sizing a run tries many sizes, and one is enough to show that the batch size plays no part.
        batches = ANY_BATCH[:1] if self._sized else ANY_BATCH
        graph = _standalone(layer, 0, [((D,), torch.float32)], _learned(layer), batches).graph
        fresh = _FreshWeights(partial(_as_scan, self.source, D, H))
        return replace(graph, starts={name: partial(fresh.take, name) for name in graph.shapes})


def module_cell(name: str, make: Any, load: Callable[[], Any]) -> ModuleCell | None:
    """The cell that `--cell FILE.py:NAME` names, if NAME makes a module. `load` gives NAME again in another process."""
    if isinstance(make, torch.nn.Module):
        raise CellError(
            f"{name} is a module whose sizes are fixed, and a task chooses its own. Name its class, or a function "
            "that makes it, with the arguments (input_size, hidden_size)."
        )
    makes_module = isinstance(make, type) and issubclass(make, torch.nn.Module)
    with suppress(Exception), same_random_state():  # such as a step function that lacks its decorator
        makes_module = makes_module or isinstance(make(_TRIAL_SIZE, _TRIAL_SIZE), torch.nn.Module)
    return ModuleCell(name, _Loaded(load, make)) if makes_module else None


class _Loaded:
    """A class or function from a file that was run and not imported, so that pickle cannot find it by name."""

    def __init__(self, load: Callable[[], Any], make: Any = None) -> None:
        self._load, self._make = load, make or load()

    def __call__(self, D: int, H: int) -> Any:
        return self._make(D, H)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loaded, (self._load,)


class _FreshWeights:
    """Initialises each layer as the module's constructor does, by making the module anew."""

    def __init__(self, make: Callable[[], Scan]) -> None:
        self._make, self._untaken = make, dict[str, Tensor]()

    def take(self, name: str, uniform: np.ndarray) -> np.ndarray:
        if name not in self._untaken:
            self._untaken = _learned(self._make())
        return self._untaken.pop(name).detach().numpy().reshape(uniform.shape)


def _learned(layer: Scan) -> dict[str, Tensor]:
    named = (
        (name.removeprefix("step."), weight)
        for name, weight in layer.named_parameters()
        if weight.requires_grad
    )
    learned: dict[str, Tensor] = {}
    for name, weight in named:
        key = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)[-90:]
        learned[f"{key}_{len(learned)}" if key in learned else key] = weight
    return learned


def _as_scan(make: Callable[[int, int], Any], D: int, H: int) -> Scan:
    step = make(D, H)
    if isinstance(step, Scan):
        return step
    if (initial := getattr(step, "initial", None)) is not None:
        return Scan(step, initial() if callable(initial) else initial)
    layers = [Scan(step, torch.zeros(H))]
    layers += [Scan(step, (torch.zeros(H),) * count) for count in range(2, _MOST_GUESSED_STATES + 1)]
    for layer in layers:
        # More rows than states, or `h, c = state` would unpack the batch.
        (x,), states = made_up([((D,), torch.float32)], _MOST_GUESSED_STATES + 1, layer.loop().initial)
        with suppress(Exception), evaluating(layer), same_random_state(), torch.no_grad():
            layer.loop().run([x], states, None)
            return layer
    return layers[0]


def _standalone(
    layer: Scan,
    nesting: trees.Template,
    layouts: Sequence[Layout],
    parameters: dict[str, Tensor] | None = None,
    batches: Sequence[int] = ANY_BATCH,
) -> Program:
    """The step for any batch size, with one flat input, one flat output, and states that start at zero."""
    loop = layer.loop(nesting)
    if odd := [
        one for one in (*loop.initial, *layer.parameters()) if one.dtype not in (torch.float32, torch.bool)
    ]:
        raise UntraceableError(f"it holds a tensor of {odd[0].dtype}. Convert it with .float() first")
    if types := [dtype for _, dtype in layouts if dtype not in (torch.float32, torch.bool)]:
        raise UntraceableError(
            f"its input is {types[0]}. Put the Embedding before it, as in [embedding, layer]"
        )
    sizes = [math.prod(shape) for shape, _ in layouts]
    # An initial state other than zeros is put in at the first step, which one more state marks.
    marked = any(first.any() or (parameters and first.requires_grad) for first in loop.initial)

    def step(x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        parts = zip(x.split(sizes, 1), layouts, strict=True)
        inputs = [part.reshape(len(x), *shape).to(dtype) for part, (shape, dtype) in parts]
        if marked:
            *state, started = state
            state = [choose(started[:, 0] == 0, *pair) for pair in zip(loop.initial, state, strict=True)]
        outputs, new = loop.once(inputs, state)
        y = torch.cat([one.reshape(len(x), -1).float() for one in outputs], 1)
        return y, [*new, torch.ones_like(started)] if marked else new

    zeros = [torch.zeros_like(first) for first in loop.initial] + [
        loop.initial[0].new_zeros(1).float()
    ] * marked
    flat = Loop(step, 0, list(range(len(zeros))), zeros)
    programs = []
    for B in batches:
        (x,), states = made_up([((sum(sizes),), torch.float32)], B, zeros)
        named = named_states(loop, states[: len(loop.initial)]) | ({"started_": states[-1]} if marked else {})
        snapshot = snapshot_of(layer, global_hooks=False)
        programs.append(
            trace(flat.once, {"x": x[:, 0]}, named, snapshot, whole_ports=True, parameters=parameters)
        )
    if not programs[0].is_like(programs[-1]):
        raise UntraceableError("it depends on the batch size")
    if len(programs[0].sources) > 1:
        raise UntraceableError("it draws random numbers even in evaluation mode")
    with backend("reference"), snapshot.without_side_effects():
        check(programs[-1], flat, [x], states, None)
    return programs[0]


@contextmanager
def evaluating(layer: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in layer.modules()}
    try:
        layer.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training
