"""Cuts one graph of a whole network into layers.

All that a network computes within a step goes into one graph. Whatever has a state is a `Boundary`: it takes a
value out of that graph, and its results, the ports, come back in as inputs. Each stretch between boundaries
becomes a layer without a state.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from elman.compiler.graph import Builder, Graph, Node, Value
from elman.compiler.rewrite import again
from elman.errors import UntraceableError
from elman.runtime.network import AnyLayer, Array, Layer, Step

Span = tuple[int, int, int]  # some columns of one of the network's values: its number, a start and a stop


@dataclass(eq=False)
class Boundary:
    source: Value | None  # or None for the network's input
    make: Callable[[list[Any]], AnyLayer]  # the layer whose output is these ports, side by side
    ports: dict[Any, Value] = field(default_factory=dict)  # their keys sort in the order of that output
    kept: tuple[Any, ...] = ()  # the ports that it has even if nothing reads them


class _Limited(Builder):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit, self._work = limit, 0.0

    @property
    def exhausted(self) -> bool:
        return self._work > self.limit

    def spend(self, work: float) -> None:
        self._work += work
        if self.exhausted:
            raise UntraceableError(f"following it takes more than {self.limit:,} operations")

    def insert(self, node: Node) -> Value:
        self.spend(1)
        return super().insert(node)


class Assembly:
    def __init__(self, limit: float) -> None:
        self.graph = _Limited(limit)
        self.boundaries: list[Boundary] = []
        self._weights: dict[str, tuple[Array, bool]] = {}  # each with whether it is learned
        self._arrays: dict[Any, tuple[np.ndarray, Array]] = {}
        self._names: dict[int, str] = {}

    def boundary(
        self, source: Value | None, make: Callable[[list[Any]], AnyLayer], kept: tuple[Any, ...] = ()
    ) -> Boundary:
        self.boundaries.append(Boundary(None if source is None else source.reshape(-1), make, {}, kept))
        return self.boundaries[-1]

    def port(self, boundary: Boundary, key: Any, size: int) -> Value:
        if key not in boundary.ports:
            boundary.ports[key] = self.graph.leaf("input", f"port{len(self.graph.nodes)}", (size,))
        return boundary.ports[key]

    def owned(self, array: np.ndarray) -> Array:
        """A float32 copy. The same memory always gives the same copy, which is how weights stay tied."""
        key = (array.ctypes.data, array.shape, array.strides, array.dtype)
        if key not in self._arrays:
            self._arrays[key] = (
                array,
                np.array(array, np.float32, order="C"),
            )  # the first keeps its address in use
        return self._arrays[key][1]

    def weight(self, array: np.ndarray, name: str, learned: bool) -> Value:
        owned = self.owned(array)
        if id(owned) not in self._names:
            name = re.sub(r"\W|^(?=\d)", "_", name or "constant", flags=re.ASCII)[-80:]
            self._names[id(owned)] = name = f"{name}_{len(self._weights)}" if name in self._weights else name
            self._weights[name] = owned, learned
        return self.graph.leaf("weight", self._names[id(owned)], owned.shape)

    def step(self, name: str, graph: Graph) -> Step:
        """A graph that is made of this one's nodes, with its weights."""
        weights = {key: self._weights[key][0] for key in graph.shapes}
        return Step(
            name, graph, weights, constants=tuple(key for key in weights if not self._weights[key][1])
        )

    def live_ports(self, output: Value) -> dict[Boundary, list[Any]]:
        """The ports that the output depends on, for each boundary that has one, in an order in which they can run."""
        graph, found = self.graph.finish({}, {}), dict[Boundary, list[Any]]()
        live = graph.sources([output.at])
        # A delay gains ports after later boundaries are made, but its source is older than all of them.
        for boundary in reversed(self.boundaries):
            if keys := [key for key, port in boundary.ports.items() if port.at in live]:
                found[boundary] = sorted({*keys, *boundary.kept})
                live |= set() if boundary.source is None else graph.sources([boundary.source.at], live)
        return dict(reversed(found.items()))

    def layers(self, output: Value, inputs: list[Value]) -> tuple[AnyLayer, ...]:
        """The layers that compute the output. `inputs` are the ports that make up the network's input."""
        output = output.reshape(-1)
        live = {one: keys for one, keys in self.live_ports(output).items() if one is not self.boundaries[0]}
        roots = [output.at, *(one.source.at for one in live if one.source is not None)]
        cutter = _Cutter(self, roots, inputs)
        for boundary, keys in live.items():
            sources = [0] if boundary.source is None else cutter.values_of(boundary.source.at)
            cutter.append(boundary.make(keys), sources, [boundary.ports[key].at for key in keys])
        if cutter.values_of(output.at) != [len(cutter.layers)] or not cutter.layers:
            cutter.compute(output.at)
        return tuple(cutter.layers)


class _Cutter:
    def __init__(self, assembly: Assembly, roots: list[int], inputs: list[Value]) -> None:
        graph = assembly.graph.finish({}, {})
        self.graph, self.nodes, self.assembly = graph, graph.nodes, assembly
        self.layers: list[AnyLayer] = []
        self.widths: list[int] = []  # of the network's values
        self.stored: dict[int, Span] = {}  # the nodes that those hold
        self._store([port.at for port in inputs])
        self.readers: dict[int, set[int]] = defaultdict(set)
        for at in graph.sources(roots):
            for arg in self.nodes[at].args:
                self.readers[arg].add(at)
        for root in roots:
            self.readers[root].add(-1)

    def append(self, layer: AnyLayer, sources: list[int], results: list[int]) -> None:
        self.layers.append(replace(layer, reads=tuple(len(self.widths) - value for value in sources)))
        self._store(results)

    def values_of(self, root: int) -> list[int]:
        """The network's values that, joined, are this node."""
        if not (spans := self._spans(root)) or any(span[1:] != (0, self.widths[span[0]]) for span in spans):
            # What is needed again later, as a residual stream is, is stored instead of computed again.
            stretch = self._stretch(root)
            for at in sorted(stretch - {root}):
                if at in self.graph.varying and self.readers[at] - stretch and self._is_costly(at):
                    self.compute(at)
            self.compute(root)
            spans = [self.stored[root]]
        return [value for value, _, _ in spans]

    def compute(self, root: int) -> None:
        """Add a layer without a state, whose output is this node."""
        stretch = self._stretch(root)
        given = [arg for at in sorted(stretch) for arg in self.nodes[at].args if arg not in stretch] + [root]
        spans = {at: found for at in given if (found := self._spans(at))}
        sources = list(dict.fromkeys(value for found in spans.values() for value, _, _ in found)) or [0]
        *starts, width = np.cumsum([0, *(self.widths[value] for value in sources)]).tolist()
        first, builder, values = dict(zip(sources, starts, strict=True)), Builder(), dict[int, Value]()
        x = builder.leaf("input", "x", (width,))
        for at, found in spans.items():
            columns = _merged(
                [(0, first[value] + start, first[value] + stop) for value, start, stop in found]
            )
            values[at] = builder.concat(x[start:stop] for _, start, stop in columns).reshape(
                self.nodes[at].shape
            )
        for at in sorted(stretch):
            values[at] = again(builder, self.nodes[at], values)
        graph = builder.finish({}, {"y": values[root].reshape(-1)})
        name = "linear" if graph.matrices else "element-wise"
        self.append(Layer((self.assembly.step(name, graph),)), sources, [root])

    def _store(self, results: list[int]) -> None:
        start = 0
        for at in results:
            self.stored[at] = len(self.widths), start, (start := start + self.nodes[at].size)
        self.widths.append(start)

    def _stretch(self, root: int) -> set[int]:
        """The nodes that must be computed, since no layer so far holds them."""
        found, waiting = set[int](), [root]
        while waiting:
            if (at := waiting.pop()) not in found and not self._spans(at):
                found.add(at)
                waiting += self.nodes[at].args
        self.assembly.graph.spend(len(found) / 4)
        return found

    def _is_costly(self, root: int) -> bool:
        stretch = self._stretch(root)
        joined = {arg for at in stretch for arg in self.nodes[at].args if arg not in stretch}
        return len(joined) > 1 or any(self.nodes[at].op == "matmul" for at in stretch)

    def _spans(self, at: int) -> list[Span] | None:
        """Where the node's elements lie, if the layers so far hold them all."""
        node = self.nodes[at]
        if at in self.stored:
            return [self.stored[at]]
        if node.op != "reshape" and not (node.op == "concat" and node.attrs == (0,)):
            return None
        parts = [self._spans(arg) for arg in node.args]
        return _merged([span for part in parts for span in part or ()]) if all(parts) else None


def _merged(spans: list[Span]) -> list[Span]:
    merged = spans[:1]
    for value, start, stop in spans[1:]:
        if (value, start) == merged[-1][::2]:
            merged[-1] = value, merged[-1][1], stop
        else:
            merged.append((value, start, stop))
    return merged
