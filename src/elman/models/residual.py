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
from elman.ops import conv, hidden_size, inline, rms_norm, silu

_MLP_FACTOR = 4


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
        mixed = inline(mixer, _with_neighbours("block", x))
        x = x + (project("block_projection", mixed) if projected else mixed)
        normed, width = _with_neighbours("block_mlp", x), _MLP_FACTOR * hidden_size()
        inner = silu(project("block_gate", normed, width)) * project("block_up", normed, width)
        return Output(x + project("block_down", inner))

    return replace(cell(block), name=mixer.name)


def _with_neighbours(name: str, x: Value) -> Value:
    """A norm and a Canon layer (Allen-Zhu, 2025). Without the latter, a small stack is slow to learn local patterns."""
    normed = rms_norm(f"{name}_norm", x)
    return normed + conv(f"{name}_conv", normed, taps=4)
