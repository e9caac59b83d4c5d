"""The residual block that a mixing layer, such as Mamba, needs around it in order to learn in a stack.

The block is itself a cell, so it is compiled, saved, streamed and exported as any other is.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from elman.cells.parts import project
from elman.compiler.graph import Graph, Value
from elman.compiler.trace import Cell, Output, cell
from elman.errors import CellError
from elman.models.config import is_mixing_layer
from elman.ops import hidden_size, inline, relu, rms_norm

_MLP_FACTOR = 2


def needs_block(graph: Graph) -> bool:
    """Whether it is a mixing layer that has no skip connection from its input yet."""
    stops = {at for at, node in enumerate(graph.nodes) if node.op == "matmul"} | set(graph.updates.values())
    return is_mixing_layer(graph) and graph.find("input")["x"] not in graph.sources(
        [graph.outputs["y"]], stops
    )


def as_layer(mixer: Cell, input_size: int, hidden: int) -> Cell:
    """The cell as a task stacks it: in a residual block if it needs one, and otherwise as it is."""
    graph = mixer.sized(input_size, hidden)
    if not needs_block(graph):
        return mixer
    if input_size != hidden:
        raise CellError(
            f"A residual block of {hidden} units around {mixer.name} cannot take {input_size} inputs."
        )
    return _block(mixer, graph.output_widths["y"] != hidden)


@lru_cache(maxsize=32)
def _block(mixer: Cell, projected: bool) -> Cell:
    def block(x: Value) -> Output:
        mixed = inline(mixer, rms_norm("block_norm", x))
        x = x + (project("block_projection", mixed) if projected else mixed)
        inner = project("block_up", rms_norm("block_mlp_norm", x), _MLP_FACTOR * hidden_size())
        return Output(x + project("block_down", relu(inner) ** 2))

    return replace(cell(block), name=mixer.name)
