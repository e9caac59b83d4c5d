"""`elman size`: a model's weights, operations and state at each hidden size, counted from its cell's graph."""

from __future__ import annotations

import logging
import math
import os
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any

from elman.analysis.arguments import listed, weight_count, whole_number, whole_numbers
from elman.analysis.report.charts import Line, bar_chart, line_chart
from elman.analysis.report.page import Section, Table, reserve_page, write_page
from elman.compiler.graph import Graph
from elman.compiler.shapes import ELEMENTWISE, MAX_WIDTH, REDUCTIONS
from elman.compiler.trace import Cell
from elman.errors import CellError, ElmanError
from elman.models.config import find_cell
from elman.models.residual import as_layer, needs_block
from elman.options import check_keywords, option
from elman.wording import counted, joined

log = logging.getLogger("elman")
Row = dict[str, Any]
PARTS = ("recurrent", "input", "bias", "output")  # which add up to the total
DEFAULT_SIZES = (64, 128, 256, 512, 1024)
# the largest vocabulary: (the job, its usual hidden sizes)
_JOBS = {
    1000: ("characters", 128, 256),
    50_000: ("words", 512, 1024),
    math.inf: ("large vocabularies", 1024, 2048),
}
_UNEVEN_SIZES = 32
_BYTES = 4  # in a float32
# Nothing is built, so these lie far above training's limits.
_MAX_VOCAB, _MAX_LAYERS, _MAX_LENGTH = 10**9, 1000, 10**15


@dataclass(frozen=True, kw_only=True)
class SizeOptions:
    cell: Any = option("", "A,...", "Built-in cells, or yours as FILE.py:NAME. Default: lstm.", "lstm")
    hidden: Any = option("", "N,...", "The hidden size. Default: 64,128,256,512,1024.")
    input: int | None = option("", "N", "The embedding size. Default: the hidden size.")
    vocab: int = option("", "N", "Tokens in the vocabulary. Default: 10000.", 10_000)
    layers: int = option("", "N", "Layers. Default: 1.", 1)
    tie: bool = option("", "", "Tie the embedding to the output layer.", False)
    budget: Any = option(
        "", "N", "Find the largest hidden size within N weights, such as 5M, embedding apart."
    )
    length: int = option("", "N", "Tokens in the sequence whose bits are shown. Default: 1000.", 1000)


def size(cell: Any = "lstm", *, report: str | os.PathLike[str] | None = None, **options: Any) -> list[Row]:
    """Count a next-token model's weights, operations and state, and return a row for each cell and hidden size.

        rows = elman.size("rnn", input=128, vocab=10_000, hidden=[64, 128, 256])
        rows[0]["total"]  # 662352

    It builds no model, and imports no torch for a built-in cell.

    Args:
        cell: A cell or its name, or a list of them.
        report: Where to write an HTML page of charts.
        options: The flags of `elman size --help`, as keywords.
    """
    check_keywords("elman.size", options, [one.name for one in fields(SizeOptions)])
    given = {name: value for name, value in (options | {"cell": cell}).items() if value is not None}
    with reserve_page(report):
        rows = _rows(SizeOptions(**given))
        if report is not None:
            _write(report, rows)
    return rows


def _rows(options: SizeOptions) -> list[Row]:
    hidden, tie = options.hidden, options.tie
    sizes = whole_numbers("hidden", DEFAULT_SIZES if hidden is None else hidden, 1, MAX_WIDTH)
    width = None if options.input is None else whole_number("input", options.input, 1, MAX_WIDTH)
    vocab = whole_number("vocab", options.vocab, 1, _MAX_VOCAB)
    layers = whole_number("layers", options.layers, 1, _MAX_LAYERS)
    length = whole_number("length", options.length, 1, _MAX_LENGTH)
    most = None if options.budget is None else weight_count("budget", options.budget)
    if tie and width and sizes != [width]:
        log.warning("A tied embedding is as wide as the last layer's output, so --input is ignored.")
    job, *usual = next(job for largest, job in _JOBS.items() if vocab <= largest)
    shared = {
        "length": length,
        "sequence_bits": length * math.log2(vocab),
        "job": job,
        "usual_hidden": usual,
        "budget": most,
    }
    rows = []
    for choice in listed("cell", options.cell):
        models = _Models(_recurrent(choice), width, vocab, layers, bool(tie))
        largest = None if most is None else models.largest_within(most)
        wanted = sorted({*sizes, largest}) if largest and hidden is None else sizes
        rows += [models.row(units) | shared | {"largest_hidden": largest} for units in wanted]
    return rows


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
        return model | counts | {"tied": self.tie, "tie_saves": saved, "blocks": self._block_weights(hidden)}

    def largest_within(self, weights: int) -> int:
        def fits(hidden: int) -> bool:
            try:
                return self.row(hidden)["total"] <= weights
            except CellError:  # a size that the cell cannot have
                return False

        # From below, since a cell that is traced from a module builds that module at each size tried.
        limit = 1
        while limit < MAX_WIDTH and fits(limit):
            limit *= 2
        found = (
            bisect_left(range(limit + 1), True, lo=limit // 2 + 1, key=lambda hidden: not fits(hidden)) - 1
        )
        if not found or not self.cell.sized(self.width or found, found).large:
            return found
        # The number of heads follows the size's divisors, so a slightly larger size can have fewer weights.
        return max(filter(fits, range(found + 1, found + _UNEVEN_SIZES)), default=found)

    def _block_weights(self, hidden: int) -> int:
        """What the residual blocks add, where a task would put the cell into them."""
        if not needs_block(self.cell.sized(self.width or hidden, hidden)):
            return 0
        graph, block = (one.sized(hidden, hidden) for one in (self.cell, as_layer(self.cell, hidden, hidden)))
        return self.layers * (
            sum(map(math.prod, block.shapes.values())) - sum(map(math.prod, graph.shapes.values()))
        )

    def _counts(self, hidden: int, input_size: int) -> dict[str, int]:
        first = self.cell.sized(input_size, hidden)
        H, V, counts = first.output_widths["y"], self.vocab, _count(first)
        if self.layers > 1:
            later = _count(self.cell.sized(H, hidden))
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
    """One layer's weights by part, its operations per step, and the size of its state."""
    states = graph.find("state")
    # A delay line only hands on values that were computed from the input, so it makes no recurrence.
    looping = [at for name, at in states.items() if _in_a_loop(graph, name)]
    recurrent = graph.dependents(looping) & graph.sources(graph.updates.values())
    # A weight is a bias, unless it multiplies something, as a matrix, a peephole or a gain does.
    parts = dict.fromkeys(graph.find("weight").values(), "bias")
    counts = Counter({"state": sum(graph.widths("state").values())})
    for at in sorted(graph.varying):
        node = graph.nodes[at]
        if node.op == "matmul":
            counts["operations"] += 2 * node.size * graph.nodes[node.args[1]].shape[1]
        elif node.op in (*ELEMENTWISE, *REDUCTIONS):
            counts["operations"] += max(node.size, *(graph.nodes[arg].size for arg in node.args))
        if node.op in ("matmul", "mul", "div"):
            factors = graph.sources(arg for arg in node.args if arg not in graph.varying) & parts.keys()
            for weight in factors:
                parts[weight] = "recurrent" if at in recurrent or parts[weight] == "recurrent" else "input"
    for at, part in parts.items():
        counts[part] += graph.nodes[at].size
    return counts


def _in_a_loop(graph: Graph, state: str) -> bool:
    """Whether the state's value reaches its own later values, directly or through other states."""
    leaves, reached, waiting = graph.find("state"), set[str](), [state]
    while waiting:
        sources = graph.sources([graph.updates[waiting.pop()]])
        waiting += (new := {name for name, at in leaves.items() if at in sources} - reached)
        reached |= new
    return state in reached


def _recurrent(choice: Any) -> Cell:
    cell = find_cell(choice)
    if not isinstance(cell, Cell):
        raise ElmanError(
            f"elman size counts from a recurrent cell's graph, and {choice} has none. "
            "elman compare gives its weights and its memory per token."
        )
    return cell


def verdict(rows: list[Row]) -> list[str]:
    """The findings, in plain words."""
    top = max(rows, key=lambda row: row["total"])
    part = max(PARTS, key=top.__getitem__)
    low, high = top["usual_hidden"]
    lines = [] if top["budget"] is None else [_within_budget(rows)]
    lines.append(
        f"At {top['hidden']:,} units, {top['cell']} has {top['total']:,} weights, and the {part} weights are "
        f"{top[part] / top['total']:.0%} of them. None depends on the length of a sequence."
    )
    if outside := _outside(top):
        whole = f"With its {outside} it has {top['total'] + top['embedding'] + top['blocks']:,}"
        # A block's input is as wide as it is.
        as_trained = not top["blocks"] or top["input_size"] == top["hidden"]
        lines.append(f"{whole}, which is how elman train counts them." if as_trained else f"{whole}.")
    lines.append(f"For {top['job']}, {low:,} to {high:,} units are usual.")
    if top["vocab"] > 1:
        short = sum(row["state_bits"] < row["sequence_bits"] for row in rows)
        subject = {0: "Every state here has", len(rows): "No state here has"}
        lines.append(
            f"{top['length']:,} tokens carry up to {top['sequence_bits']:,.0f} bits. "
            f"{subject.get(short, 'Only the larger states have')} that many, and training uses far fewer than "
            "a state has: see elman trip."
        )
    return lines


def _within_budget(rows: list[Row]) -> str:
    fits = {row["cell"]: row["largest_hidden"] for row in rows}
    each = [f"{name} {units:,} units" if units else f"{name} no size" for name, units in fits.items()]
    line = f"The largest within {rows[0]['budget']:,} weights: {', '.join(each)}."
    outside = _outside(max(rows, key=lambda row: row["blocks"]))
    return f"{line} That leaves out the {outside}." if outside else line


def _outside(row: Row) -> str:
    """The parts of a trained model that are not in the total."""
    return joined(
        [name for key, name in (("embedding", "embedding"), ("blocks", "residual blocks")) if row[key]]
    )


def _write(path: str | os.PathLike[str], rows: list[Row]) -> None:
    weights, costs = tables(rows)
    parts = {part: [row[part] for row in rows] for part in PARTS}
    bars = bar_chart("Weights by part", [label(row, rows) for row in rows], parts, "weights", stacked=True)
    lines = []
    for name in dict.fromkeys(row["cell"] for row in rows):
        points = sorted((row["hidden"], row["state_bits"]) for row in rows if row["cell"] == name)
        lines.append(Line(name, [hidden for hidden, _ in points], [bits for _, bits in points]))
    sequence = {f"{rows[0]['length']:,} tokens": rows[0]["sequence_bits"]} if rows[0]["vocab"] > 1 else {}
    bits = line_chart(
        "Bits in the state", lines, "hidden size", "bits", log_x=True, log_y=True, levels=sequence
    )
    sections = [
        Section("By hidden size", [bars, bits]),
        Section("Weights", [weights]),
        Section("Costs", [costs]),
    ]
    write_page(path, "Model sizes", verdict(rows), sections, subtitle=subtitle(rows))


def subtitle(rows: list[Row]) -> str:
    first, widths = rows[0], {row["input_size"] for row in rows}
    embedding = f"of {first['input_size']:,}" if len(widths) == 1 else "as wide as the layer"
    return (
        f"{counted(first['layers'], 'layer')}, a vocabulary of {first['vocab']:,}, "
        f"{'a tied' if first['tied'] else 'an'} embedding {embedding}"
    )


def label(row: Row, rows: list[Row]) -> str:
    several = any(other["cell"] != row["cell"] for other in rows)
    return f"{row['cell']} {row['hidden']:,}" if several else f"{row['hidden']:,}"


def tables(rows: list[Row]) -> tuple[Table, Table]:
    """The weights, and what else a size costs."""
    weights = ["cell", "hidden", *PARTS, "total", "embedding"]
    caption = "The embedding is outside the total."
    if any(row["blocks"] for row in rows):
        weights.append("blocks")
        caption += " So are the norms and MLPs of the residual blocks that a task puts around a mixing layer."
    costs = {
        "cell": "cell",
        "hidden": "hidden",
        "tie_saves": "tying saves",
        "operations": "operations",
        "state_bytes": "state bytes",
        "state_bits": "state bits",
        "sequence_bits": "sequence bits",
    }
    return (
        Table(weights, [[row[key] for key in weights] for row in rows], caption),
        Table(
            list(costs.values()),
            [[row[key] for key in costs] for row in rows],
            "Operations are for one token, in the parts that the total counts. The state is one stream's, in float32.",
        ),
    )
