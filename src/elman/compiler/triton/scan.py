"""The time loop of a linear diagonal step, as an associative scan.

A program scans a tile of steps at once, and takes the tiles of one span of time in turn. Where the batch is too
small to fill the chip, time is cut into many spans. An earlier pass for each state then sums every span up as one
line, and a program finds where its span starts by scanning the lines of those before it.
"""

from __future__ import annotations

from elman.compiler.affine import Linear, as_linear
from elman.compiler.plan import Slot
from elman.compiler.triton import persistent
from elman.compiler.triton.builder import Code, Kernel, power_of_two
from elman.compiler.triton.schedule import Schedule, written

NUMBERS = (*persistent.NUMBERS, "span")
TILE, STRIP, WARPS = 16, 32, 2
MAX_SPANS = 64

_HELPERS = """

@triton.jit
def times(a, b):
    # The slope of many steps may overflow, where the loop would only ever have multiplied zero by each step's.
    return tl.where((b == 0.0) & (a == a), 0.0, a * b)


@triton.jit
def join(a1, b1, a2, b2):
    return times(a2, a1), times(a2, b1) + b2


@triton.jit
def join_links(a1, b1, link1, a2, b2, link2):
    return tl.where(link2 == 0.0, 0.0, times(a2, a1)), tl.where(link2 == 0.0, b2, times(a2, b1) + b2), link1 * link2


@triton.jit
def last(x):
    return tl.sum(tl.where(tl.arange(0, x.shape[0])[:, None] == x.shape[0] - 1, x, 0.0), 0, keep_dims=True)
"""
_IDENTITY = ("1.0", "0.0", "1.0")  # the slope, offset and link of a step that changes nothing


def summary(buffer: str) -> str:
    """The name of the buffer [sequences, spans, 3, width] for a state's lines."""
    return f"lines_{buffer}"


def scan_kernels(schedule: Schedule) -> tuple[Kernel, ...]:
    """The kernels that sum up the spans, then the one that does the work. None if the loop is not such a scan.

    Each is `kernel(*buffers, *NUMBERS)`, on a grid of sequences, strips and spans.
    """
    linear = as_linear(schedule.graph)
    if isinstance(linear, str) or schedule.matmuls or schedule.reduces(schedule.maps):
        return ()
    return tuple(_Scan(schedule, linear).kernel(summed) for summed in (*linear.lines, None))


class _Scan:
    def __init__(self, schedule: Schedule, linear: Linear) -> None:
        self.schedule, self.linear, self.carried = schedule, linear, schedule.plan.carried
        strip = min(power_of_two(max(stage.width for stage in schedule.maps)), STRIP)
        self.code = Code(schedule, strip, tiled=True)

    def kernel(self, summed: str | None) -> Kernel:
        code, schedule, names = self.code, self.schedule, list(self.linear.lines)
        code.line("sequence = tl.program_id(0).to(tl.int64)")
        code.line("part, parts = tl.program_id(2), tl.num_programs(2)")
        code.line(f"offsets = tl.arange(0, {TILE})[:, None]")
        states = {name: self._start(name) for name in names[: names.index(summed) if summed else None]}
        sums = {} if summed else {n: code.let(code.zeros(1, TILE)) for s in schedule.maps for _, n in s.sums}
        total = [code.let(f"{code.zeros(1)} + {one}") for one in self._identity(summed)] if summed else []

        with code.block(f"for done in range(0, span, {TILE}):"):
            code.line("t = part * span + done + offsets")
            code.line("there = t < steps")
            code.line("row = first + sequence * sequence_stride + t.to(tl.int64) * step_stride")
            code.line(f"real = {code.load(schedule.real, 'row', 'there')} != 0.0")
            own = written(schedule.loop)
            loads = {at: slot for s in schedule.maps for at, slot in s.loads.items() if slot not in own}
            values = {at: code.let(code.load(slot, "row", "there")) for at, slot in loads.items()}
            for name, state in states.items():
                values[schedule.graph.find("state")[name]] = self._advance(name, state, values)
            if summed:
                tile = [f"last({value})" for value in self._scan(self._lines(summed, values))]
                code.line(f"{', '.join(total)} = {self._join(tile)}({', '.join(total + tile)})")
            else:
                self._work(values, sums)

        if summed:
            for k, value in enumerate(total):
                pointers, inside = self._summary(summed, "part", k, None)
                code.line(f"tl.store({pointers}, {value}, {inside})")
        else:
            for name, state in states.items():
                buffer = persistent.final(schedule.places[self.carried[name]].buffer)
                code.line(code.store(self.carried[name], "sequence", "(part == parts - 1)", state, buffer))
        for name, value in sums.items():
            pointers, inside = code.sums(name, "(sequence * parts + part)")
            code.line(f"tl.store({pointers}, tl.sum({value}, 0, keep_dims=True), {inside})")
        return code.finish(NUMBERS, WARPS, TILE, _HELPERS)

    def _start(self, name: str) -> str:
        """The state before this program's span."""
        code = self.code
        state = code.let(code.load(self.carried[name], "sequence", None))
        with code.block("if part > 0:"):
            earlier = code.let(f"tl.arange(0, {MAX_SPANS})[:, None]")
            lines = [
                code.let("tl.load({}, {}, {})".format(*self._summary(name, earlier, k, "part"), one))
                for k, one in enumerate(self._identity(name))
            ]
            code.line(f"{state} = last({self._apply(self._scan(lines), state)})")
        return state

    def _advance(self, name: str, state: str, values: dict[int, str]) -> str:
        """Move the state to the end of the tile. Returns its value before each step."""
        code = self.code
        after = self._apply(self._scan(self._lines(name, values)), state)
        above = code.once(
            f"tl.broadcast_to(tl.maximum(tl.arange(0, {TILE}) - 1, 0)[:, None], [{TILE}, {code.strip}])"
        )
        before = code.let(f"tl.where(offsets == 0, {state}, tl.gather({after}, {above}, 0))")
        code.line(f"{state} = last({after})")
        return before

    def _work(self, values: dict[int, str], sums: dict[str, str]) -> None:
        """With the states known, the step is element-wise over time too."""
        code, schedule = self.code, self.schedule
        leaving = schedule.leaving(schedule.loop).difference(self.carried.values())
        for stage in schedule.maps:
            stores: list[tuple[int, Slot]] = [(at, slot) for at, slot in stage.stores if slot in leaving]
            code.compute(schedule.graph, [at for at, _ in (*stores, *stage.sums)], values)
            for at, slot in stores:
                code.line(code.store(slot, "row", "there", f"tl.where(real, {values[at]}, 0.0)"))
            for at, name in stage.sums:
                code.line(f"{sums[name]} += tl.where(real, {values[at]}, 0.0)")

    def _lines(self, name: str, values: dict[int, str]) -> list[str]:
        code, nodes = self.code, [at for at in self.linear.lines[name] if at is not None]
        code.compute(self.linear.graph, nodes, values)
        return [
            code.let(f"tl.broadcast_to(tl.where(real, {values[at]}, {one}), [{TILE}, {code.strip}])")
            for at, one in zip(nodes, _IDENTITY, strict=False)
        ]

    def _scan(self, lines: list[str]) -> list[str]:
        joined = self.code.let(f"tl.associative_scan(({', '.join(lines)}), 0, {self._join(lines)})")
        return [f"{joined}[{k}]" for k in range(len(lines))]

    def _apply(self, lines: list[str], state: str) -> str:
        slope, offset, *link = lines
        value = f"times({slope}, {state}) + {offset}"
        return self.code.let(f"tl.where({link[0]} == 0.0, {offset}, {value})" if link else value)

    def _summary(self, name: str, part: str, k: int, below: str | None) -> tuple[str, str]:
        slot, mask = self.carried[name], f"({part} < {below})" if below else None
        buffer = summary(self.schedule.places[slot].buffer)
        return self.code.access(slot, f"((sequence * parts + {part}) * 3 + {k})", mask, buffer)

    def _identity(self, name: str) -> tuple[str, ...]:
        return _IDENTITY[: 2 if self.linear.lines[name].link is None else 3]

    @staticmethod
    def _join(lines: list[str]) -> str:
        return "join" if len(lines) == 2 else "join_links"
