"""Collects the lines of one kernel. Only numbers come from the graph: no name that a user chose is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np

from elman.compiler.graph import SCALAR, Graph
from elman.compiler.plan import Map, Slot
from elman.compiler.shapes import REDUCTIONS
from elman.compiler.triton.schedule import SUMS, VECTORS, Schedule

# The graph's operations in Triton. They use only what its interpreter has too, and none hides a NaN.

EXPRESSIONS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "broadcast": "{0}",
    "detach": "{0}",
    "sin": "tl.sin({0})",
    "cos": "tl.cos({0})",
    "erf": "tl.erf({0})",
    "sigmoid": "1.0 / (1.0 + tl.exp(-{0}))",
    "tanh": "tanh({0})",
    "softplus": "softplus({0})",
    "relu": "tl.where({0} < 0.0, 0.0, {0})",
    "exp": "tl.exp({0})",
    "log": "tl.log({0})",
    "sqrt": "tl.sqrt({0})",
    "abs": "tl.abs({0})",
    "maximum": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "lt": "({0} < {1}).to(tl.float32)",
    "le": "({0} <= {1}).to(tl.float32)",
    "eq": "({0} == {1}).to(tl.float32)",
    "ne": "1.0 - ({0} == {1}).to(tl.float32)",
    "where": "tl.where({0} == 0.0, {2}, {1})",
}

PRELUDE = """\
import triton
import triton.language as tl


@triton.jit
def tanh(x):
    # Near zero the quotient cancels, so there it is the Taylor series.
    s = x * x
    series = x + x * s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835))))
    return tl.where(s < 0.09, series, 1.0 - 2.0 / (tl.exp(x + x) + 1.0))


@triton.jit
def softplus(x):
    # The last factor makes up for the rounding of 1 + e.
    e = tl.exp(-tl.abs(x))
    u = 1.0 + e
    return tl.where(x < 0.0, 0.0, x) + tl.where(u == 1.0, e, tl.log(u) * (e / (u - 1.0)))
"""


@dataclass(frozen=True)
class Kernel:
    """The source of a function `kernel(*buffers, *numbers)`."""

    source: str
    buffers: tuple[str, ...]
    numbers: tuple[str, ...]
    warps: int
    rows: int  # that a program takes at a time
    strips: int  # programs side by side across the columns


def power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


class Source:
    """The text of a kernel as it is written."""

    def __init__(self) -> None:
        self._setup: dict[str, str] = {}  # what holds for the whole kernel, by expression
        self._lines: list[str] = []
        self._buffers: dict[str, None] = {}
        self._names, self._depth = count(), 1

    @property
    def strips(self) -> int:
        return 1

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def name(self) -> str:
        return f"v{next(self._names)}"

    def let(self, expression: str) -> str:
        name = self.name()
        self.line(f"{name} = {expression}")
        return name

    def once(self, expression: str) -> str:
        """A value that is computed at the top of the kernel."""
        if expression not in self._setup:
            self._setup[expression] = f"k{next(self._names)}"
        return self._setup[expression]

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.line(heading)
        self._depth += 1
        yield
        self._depth -= 1

    def buffer(self, name: str) -> str:
        self._buffers[name] = None
        return name

    def constant(self, number: float) -> str:
        with np.errstate(over="ignore"):
            return self.once(f"tl.full([], float('{float(np.float32(number))!r}'), tl.float32)")

    def finish(self, numbers: Sequence[str], warps: int, rows: int = 1, helpers: str = "") -> Kernel:
        lines = [
            PRELUDE + helpers,
            "",
            f"@triton.jit(do_not_specialize={list(numbers)})",  # so that a new batch shape never recompiles
            f"def kernel({', '.join([*self._buffers, *numbers])}):",
            *(f"    {name} = {expression}" for expression, name in self._setup.items()),
            *self._lines,
        ]
        return Kernel("\n".join(lines) + "\n", tuple(self._buffers), tuple(numbers), warps, rows, self.strips)


class Code(Source):
    """Values are [rows, columns] if `tiled`, else [columns]. Columns past a value's width hold anything.

    A program takes a `strip` of the columns, the grid's second axis saying which; or all, if that is None.
    """

    def __init__(self, schedule: Schedule, strip: int | None, tiled: bool) -> None:
        super().__init__()
        self.schedule, self.strip, self.tiled = schedule, strip, tiled
        self._widest = 1

    @property
    def strips(self) -> int:
        return -(-self._widest // self.strip) if self.strip else 1

    def lanes(self, width: int) -> int:
        return self.strip or power_of_two(width)

    def columns(self, width: int) -> str:
        self._widest = max(self._widest, width)
        start = f"tl.program_id(1) * {self.strip} + " if self.strip else ""
        return self.once(f"{start}tl.arange(0, {self.lanes(width)}){'[None, :]' if self.tiled else ''}")

    def inside(self, width: int) -> str:
        return self.once(f"{self.columns(width)} < {width:d}")

    def zeros(self, width: int, rows: int = 1) -> str:
        return f"tl.zeros([{f'{rows}, ' if self.tiled else ''}{self.lanes(width)}], tl.float32)"

    def access(self, slot: Slot, row: str, mask: str | None, buffer: str | None = None) -> tuple[str, str]:
        """The pointers to a slot in these rows of its buffer, or of one with the same layout; and their mask."""
        own, column = self.schedule.places[slot]
        pointers = f"{self.buffer(buffer or own)} + {row} * {self.schedule.widths[own]:d} + {column:d}"
        if slot.width == SCALAR:
            return pointers, f"{mask}"
        inside = self.inside(slot.width)
        # The interpreter spreads a scalar comparison as integers, and refuses those as a mask.
        return f"{pointers} + {self.columns(slot.width)}", f"({mask} & {inside}) != 0" if mask else inside

    def load(self, slot: Slot, row: str, mask: str | None) -> str:
        return "tl.load({}, {}, 0.0)".format(*self.access(slot, row, mask))

    def store(self, slot: Slot, row: str, mask: str | None, value: str, buffer: str | None = None) -> str:
        pointers, mask = self.access(slot, row, mask, buffer)
        return f"tl.store({pointers}, {value}, {mask})"

    def sums(self, name: str, row: str) -> tuple[str, str]:
        """The pointers to one vector's part of a row of the sums, and their mask."""
        schedule, width = self.schedule, self.schedule.graph.widths("weight")[name]
        start = f"{row} * {schedule.vector_floats:d} + {schedule.vectors[name]:d}"
        return f"{self.buffer(SUMS)} + {start} + {self.columns(width)}", self.inside(width)

    def compute(self, graph: Graph, roots: Iterable[int], values: dict[int, str]) -> None:
        """Add to `values` the roots, and whatever they need."""
        for at in sorted(graph.sources(roots, values) - values.keys()):
            node = graph.nodes[at]
            args = [values[arg] for arg in node.args]
            if node.op == "const":
                values[at] = self.constant(node.value)
            elif node.op == "weight":
                start = f"{self.buffer(VECTORS)} + {self.schedule.vectors[node.name]:d}"
                values[at] = self.once(
                    f"tl.load({start} + {self.columns(node.width)}, {self.inside(node.width)}, 0.0)"
                )
            elif node.op in REDUCTIONS:
                values[at] = self._reduce(node.op, args[0], graph.nodes[node.args[0]].width)
            else:
                values[at] = self.let(EXPRESSIONS[node.op].format(*args))

    def run(self, stage: Map, held: dict[Slot, str], values: dict[int, str]) -> None:
        """Compute a map from the slots that are `held` in registers, and add those that it writes."""
        for at, slot in stage.loads.items():
            if at not in values:
                values[at] = held[slot]
        self.compute(self.schedule.graph, stage.roots, values)
        held.update({slot: values[at] for at, slot in stage.stores})

    def _reduce(self, op: str, value: str, width: int) -> str:
        axis = "1, keep_dims=True" if self.tiled else "0"
        if op == "max":
            return self.let(f"tl.max(tl.where({self.inside(width)}, {value}, float('-inf')), {axis})")
        return self.let(f"tl.sum(tl.where({self.inside(width)}, {value}, 0.0), {axis})")
