"""An ONNX graph that is being written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from elman.interop.onnx.walk import needed, reads
from elman.runtime.network import Layer


def state_widths(at: int, layer: Layer) -> dict[str, int]:
    """The states of the layer at this place, by what follows "state" or "next" in their names: "0_h", "0r_h"."""
    return {
        f"{at}{'r' * direction.reverse}_{name}": width
        for direction in layer.steps
        for name, width in direction.graph.widths("state").items()
    }


class Draft:
    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, TensorProto] = {}
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.kept: set[str] = set()  # the constants that stay even if no node reads them
        self._added: dict[str, str] = {}

    def node(
        self, op: str, inputs: Sequence[str], outputs: Sequence[str], name: str, **attributes: Any
    ) -> None:
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, unless it is there already, and return that output's name."""
        if (key := repr((op, inputs, attributes))) not in self._added:
            name = self._added[key] = f"{self.name}/{op}_{len(self.nodes)}"
            self.node(op, inputs, [name], name, **attributes)
        return self._added[key]

    def constant(self, name: str, array: np.ndarray) -> str:
        self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def number(self, value: float) -> str:
        with np.errstate(over="ignore"):
            return self.constant(f"{self.name}/{float(value)!r}", np.array(value, np.float32))

    def integers(self, *values: int) -> str:
        return self.constant(f"{self.name}/{list(values)}", np.array(values, np.int64))

    def input(self, name: str, *shape: int | str, kind: int = TensorProto.FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str, *shape: int | str) -> None:
        self.node("Identity", [value], [name], name)
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def finish(self) -> GraphProto:
        nodes = needed(self.nodes, [one.name for one in self.outputs])
        used = self.kept.union(*map(reads, nodes), [one.name for one in self.inputs])
        constants = [tensor for name, tensor in self.constants.items() if name in used]
        return helper.make_graph(nodes, self.name, self.inputs, self.outputs, constants)
