"""Gives every node of a traced graph its width."""

from __future__ import annotations

from elman.compiler.graph import HIDDEN, INFERRED, INPUT, REDUCTIONS, SCALAR, Builder, Graph, Value
from elman.compiler.serialize import MAX_WIDTH
from elman.errors import CellError


def size(graph: Graph, input_size: int, hidden_size: int) -> Graph:
    """The graph with a number for every width. Each product's argument, update and output is wide.

    Inputs and products state their widths. Whatever meets them element-wise, or becomes them at the next
    step, must be as wide. What remains is `hidden_size` wide.
    """
    for label, width in (("input_size", input_size), ("hidden_size", hidden_size)):
        if not 1 <= width <= MAX_WIDTH:
            raise CellError(f"{label} must be from 1 to {MAX_WIDTH}, but is {width}.")
    groups = _equal_widths(graph)
    known: dict[int, tuple[int, str]] = {}  # a group's width, and the node that set it
    for at, node in enumerate(graph.nodes):
        if node.op in ("input", "product", "vector", "state") and node.width not in (INFERRED, SCALAR):
            width = {INPUT: input_size, HIDDEN: hidden_size}.get(node.width, node.width)
            other, setter = known.setdefault(groups[at], (width, node.name))
            if other != width:
                raise CellError(
                    f"The cell combines {setter} ({other} wide) with {node.name} ({width} wide) "
                    "element-wise. Pass one through linear(...), or make the two sizes equal."
                )

    builder = Builder()
    values: list[Value] = []
    for at, node in enumerate(graph.nodes):
        args = [values[arg] for arg in node.args]
        if node.op in ("product", *REDUCTIONS) and args[0].width == SCALAR:
            raise CellError(f"{node.name or node.op} needs a value with units, but got a plain number.")
        width = known.get(groups[at], (hidden_size,))[0] if at in groups else SCALAR
        values.append(builder.add(node.op, *args, name=node.name, value=node.value, width=width))

    def wide(roots: dict[str, int], widths: dict[str, int]) -> dict[str, Value]:
        return {name: builder.spread(values[at], widths.get(name, hidden_size)) for name, at in roots.items()}

    state_widths = {name: values[at].width for name, at in graph.find("state").items()}
    first = next(iter(state_widths.values()), hidden_size)
    builder.named, builder.starts = wide(graph.named, {}), graph.starts
    return builder.finish(wide(graph.updates, state_widths), wide(graph.outputs, {"y": first}))


def _equal_widths(graph: Graph) -> dict[int, int]:
    """For each node that is not a scalar, one representative of all the nodes that must be as wide."""
    parents: dict[int, int] = {}

    def root(at: int) -> int:
        while parents[at] != at:
            at = parents[at]
        return at

    for at, node in enumerate(graph.nodes):
        wide = [arg for arg in node.args if arg in parents and node.op not in ("product", *REDUCTIONS)]
        if wide or node.op in ("input", "state", "vector", "product", "spread"):
            parents[at] = at
            for arg in wide:
                parents[root(at)] = root(arg)
    for name, at in graph.find("state").items():
        if graph.updates[name] in parents:
            parents[root(at)] = root(graph.updates[name])
    return {at: root(at) for at in parents}
