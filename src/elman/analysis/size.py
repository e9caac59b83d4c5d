"""What a model of each hidden size weighs and costs, counted from its cell's graph."""

from __future__ import annotations

import logging
import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import Any

from elman.analysis.arguments import listed, weight_count, whole_number, whole_numbers
from elman.compiler import shapes
from elman.compiler.graph import BINARY, REDUCTIONS, UNARY, Graph
from elman.compiler.serialize import MAX_WIDTH
from elman.compiler.trace import Cell
from elman.errors import ElmanError
from elman.models.config import find_cell

log = logging.getLogger("elman")
Row = dict[str, Any]
PARTS = ("recurrent", "input", "bias", "output")  # which add up to the total
USUAL_SIZES = (64, 128, 256, 512, 1024)
# the largest vocabulary: (the job, its usual hidden sizes)
_JOBS = {
    1000: ("characters", 128, 256),
    50_000: ("words", 512, 1024),
    math.inf: ("large vocabularies", 1024, 2048),
}
_BYTES = 4  # in a float32
# Nothing is built, so these lie far above training's limits.
_MAX_VOCAB, _MAX_LAYERS, _MAX_LENGTH = 10**9, 1000, 10**15


def size(
    cell: Any = "lstm",
    *,
    hidden: Any = None,
    input: int | None = None,
    vocab: int = 10_000,
    layers: int = 1,
    tie: bool = False,
    budget: int | str | None = None,
    length: int = 1000,
) -> list[Row]:
    """A row for each cell and hidden size."""
    sizes = whole_numbers("hidden", USUAL_SIZES if hidden is None else hidden, 1, MAX_WIDTH)
    width = None if input is None else whole_number("input", input, 1, MAX_WIDTH)
    vocab = whole_number("vocab", vocab, 1, _MAX_VOCAB)
    layers = whole_number("layers", layers, 1, _MAX_LAYERS)
    length = whole_number("length", length, 1, _MAX_LENGTH)
    most = None if budget is None else weight_count("budget", budget)
    if tie and width and sizes != [width]:
        log.warning("A tied embedding is as wide as the last layer's output, so --input is set aside.")
    job, *usual = next(job for largest, job in _JOBS.items() if vocab <= largest)
    shared = {
        "length": length,
        "sequence_bits": length * math.log2(vocab),
        "job": job,
        "usual_hidden": usual,
        "budget": most,
    }
    rows = []
    for choice in listed("cell", cell):
        models = _Models(_recurrent(choice), width, vocab, layers, bool(tie))
        largest = None if most is None else models.largest_within(most)
        wanted = sorted({*sizes, largest}) if largest and hidden is None else sizes
        rows += [models.row(units) | shared | {"largest_hidden": largest} for units in wanted]
    return rows


def verdict(rows: list[Row]) -> list[str]:
    """What the rows come to, in plain words."""
    top = max(rows, key=lambda row: row["total"])
    part = max(PARTS, key=top.__getitem__)
    low, high = top["usual_hidden"]
    lines = [] if top["budget"] is None else [_within_budget(rows)]
    lines.append(
        f"At {top['hidden']:,} units, {top['cell']} has {top['total']:,} weights, and the {part} weights are "
        f"{top[part] / top['total']:.0%} of them. None depends on the length of a sequence."
    )
    if top["embedding"]:
        lines.append(
            f"With its embedding it has {top['total'] + top['embedding']:,}, which is how elman train counts them."
        )
    lines.append(f"For {top['job']}, {low:,} to {high:,} units are usual.")
    if top["vocab"] > 1:
        short = sum(row["state_bits"] < row["sequence_bits"] for row in rows)
        room = {0: "Every state here has", len(rows): "No state here has"}
        lines.append(
            f"{top['length']:,} tokens carry up to {top['sequence_bits']:,.0f} bits. "
            f"{room.get(short, 'Only the larger states have')} that many, and training uses far fewer than "
            "a state has: see elman trip."
        )
    return lines


def _within_budget(rows: list[Row]) -> str:
    fits = {row["cell"]: row["largest_hidden"] for row in rows}
    each = [f"{name} {units:,} units" if units else f"{name} no size" for name, units in fits.items()]
    line = f"The largest within {rows[0]['budget']:,} weights: {', '.join(each)}."
    return line if rows[0]["tied"] else f"{line} That leaves out the embedding, which --tie would save."


@dataclass(frozen=True)
class _Models:
    """The models of every hidden size for one cell: an embedding, layers of the cell, and an output layer."""

    cell: Cell
    width: int | None  # the embedding's, unless it follows the hidden size
    vocab: int
    layers: int
    tie: bool

    def row(self, hidden: int) -> Row:
        apart = self._counts(hidden, self.width or hidden)
        tied = self._counts(hidden, apart["output_size"])
        saved = apart["total"] + apart["embedding"] - tied["total"]
        model = {"cell": self.cell.name, "hidden": hidden, "layers": self.layers, "vocab": self.vocab}
        counts = tied | {"embedding": 0} if self.tie else apart
        return model | counts | {"tied": self.tie, "tie_saves": saved}

    def largest_within(self, weights: int) -> int:
        return bisect_right(range(1, MAX_WIDTH + 1), weights, key=lambda hidden: self.row(hidden)["total"])

    def _counts(self, hidden: int, input_size: int) -> dict[str, int]:
        first = shapes.size(self.cell.graph, input_size, hidden)
        H, V, counts = first.output_widths["y"], self.vocab, _count(first)
        if self.layers > 1:
            later = _count(shapes.size(self.cell.graph, H, hidden))
            counts.update({name: count * (self.layers - 1) for name, count in later.items()})
        counts["output"] = V * H + V
        return {
            "input_size": input_size,
            "output_size": H,
            **{part: counts[part] for part in PARTS},
            "total": sum(counts[part] for part in PARTS),
            "embedding": V * input_size,
            "operations": counts["operations"] + 2 * V * H + V,
            "state_bytes": _BYTES * counts["state"],
            "state_bits": 8 * _BYTES * counts["state"],
        }


def _count(graph: Graph) -> Counter[str]:
    """One layer's weights by part, its operations a step, and the numbers in its state."""
    carried = graph.dependents(graph.find("state").values())
    varying = carried | graph.dependents(graph.find("input").values())
    # A learned vector is a bias, unless it multiplies something, as a peephole or a gain does.
    parts = dict.fromkeys(graph.find("vector").values(), "bias")
    counts = Counter({"state": sum(graph.widths("state").values())})
    for at, node in enumerate(graph.nodes):
        part = "recurrent" if at in carried else "input"
        if node.op == "product":
            weights = math.prod(graph.shapes[node.name])
            counts.update({part: weights, "operations": 2 * weights})
        elif node.op in (*UNARY, *BINARY, *REDUCTIONS, "where") and at in varying:
            counts["operations"] += max(1, *(graph.nodes[arg].width for arg in node.args))
            factors = [arg for arg in node.args if node.op == "mul" and arg not in varying]
            parts |= dict.fromkeys(graph.sources(factors) & parts.keys(), part)
    for at, part in parts.items():
        counts[part] += graph.nodes[at].width
    return counts


def _recurrent(choice: Any) -> Cell:
    cell = find_cell(choice)
    if not isinstance(cell, Cell):
        raise ElmanError(
            f"elman size counts from a recurrent cell's graph, and {choice} has none. "
            "elman compare gives its weights and its memory a token."
        )
    return cell
