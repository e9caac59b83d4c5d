"""Recognises ONNX's RNN, GRU and LSTM in a cell's graph by its algebra, whatever its names and its order.

Every value is multiplied out into a sum of terms, so `(1 - z) * n + z * h` and `n + z * (h - n)` look alike.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from elman.compiler.planner import is_vector_step
from elman.runtime.network import Array, Step

Term = tuple[int, ...]  # the nodes that are multiplied, in order of position
Sum = dict[Term, float]  # with each term's coefficient
_MAX_TERMS = 32  # no standard cell comes near this, and multiplying out can take exponential time


@dataclass(frozen=True)
class Standard:
    """One direction of a standard operator."""

    op: str
    inputs: dict[str, Array]  # W, R, B and P, as ONNX lays them out
    attributes: dict[str, Any] = field(default_factory=dict)


def match(direction: Step) -> Standard | None:
    """The standard operator that computes the same as this cell with these weights, if there is one."""
    if not (is_vector_step(direction.graph) and direction.graph.output_is_state):
        return None
    matcher = _Matcher(direction)
    for recognise in {1: (matcher.rnn, matcher.gru), 2: (matcher.lstm,)}.get(len(matcher.states), ()):
        try:
            return recognise()
        except _Differs:
            continue
    return None


class _Differs(Exception):
    pass


@dataclass
class _Gate:
    """`w @ x + r @ h + b + p * c`"""

    w: Array
    r: Array
    b: Array
    p: Array


class _Matcher:
    def __init__(self, direction: Step) -> None:
        graph = direction.graph
        self.direction, self.nodes = direction, graph.nodes
        self.x = graph.find("input")["x"]
        self.states = list(graph.find("state").values())
        self.h = self.states[0]
        self.sums: list[Sum] = []
        updates = list(graph.updates.values())
        for at in range(len(self.nodes)):
            # A new state stays one factor, because the LSTM's output gate may look at it.
            self.sums.append({(at,): 1.0} if at in updates else self._expand(at))
        self.updates = updates
        self.new = [self._expand(at) for at in updates]

    def rnn(self) -> Standard:
        for op in ("tanh", "relu", "sigmoid"):
            for at in self._factors(self.new[0], op):
                if self.new[0] == {(at,): 1}:
                    return _standard("RNN", [self._gate(self._argument(at))], activations=[op.title()])
        raise _Differs

    def gru(self) -> Standard:
        h, new = self.h, self.new[0]
        for z in self._factors(new, "sigmoid"):
            for n in self._factors(new, "tanh"):
                # Papers differ on whether z or 1 - z keeps the state, and 1 - sigmoid(a) is sigmoid(-a).
                for sign, kept, other in ((1, h, n), (-1, n, h)):
                    if new == {(other,): 1, _term(z, other): -1, _term(z, kept): 1}:
                        return self._candidate(n, z, self._gate(_scaled(self._argument(z), sign)))
        raise _Differs

    def _candidate(self, n: int, z: int, update: _Gate) -> Standard:
        inner = self._argument(n)
        for r in self._factors(inner, "sigmoid"):  # the reset gate comes after the matmul
            if r != z:
                reset = self._gate({_without(term, r): k for term, k in inner.items() if r in term})
                rest = self._gate({term: k for term, k in inner.items() if r not in term}, hidden=None)
                if reset.w.any():
                    raise _Differs
                gates = [update, self._gate(self._argument(r)), _Gate(rest.w, reset.r, rest.b, rest.p)]
                standard = _standard("GRU", gates, linear_before_reset=1)
                standard.inputs["B"][-len(reset.b) :] = reset.b
                return standard
        for matmul in self._factors(inner, "matmul"):  # or before it
            for r in self._factors(self._argument(matmul), "sigmoid"):
                if r != z:
                    gates = [update, self._gate(self._argument(r)), self._gate(inner, hidden=(r,))]
                    return _standard("GRU", gates, linear_before_reset=0)
        raise _Differs

    def lstm(self) -> Standard:
        (new_h, new_c), c = self.new, self.states[1]
        gates = [self._factors(new, op) for new in (new_c, new_h) for op in ("sigmoid", "tanh")]
        if [len(found) for found in gates] != [2, 1, 1, 1]:
            raise _Differs
        pair, (g,), (o,), (squashed,) = gates
        if new_h != {_term(o, squashed): 1} or self._argument(squashed) != {(self.updates[1],): 1}:
            raise _Differs
        for i, f in permutations(pair):
            if new_c == {_term(f, c): 1, _term(i, g): 1}:
                peeps = ((i, c), (o, self.updates[1]), (f, c), (g, None))
                return _standard("LSTM", [self._gate(self._argument(at), peep=peep) for at, peep in peeps])
        raise _Differs

    def _gate(self, value: Sum, hidden: Term | None = (), peep: int | None = None) -> _Gate:
        """The sum as a gate's weights. The state enters its matrix times the factors in `hidden`."""
        D, H = self.direction.input_size, self.direction.output_size
        if any(self.nodes[at].width not in (0, H) for term in value for at in term):
            raise _Differs
        gate = _Gate(*(np.zeros(shape, np.float32) for shape in ((H, D), (H, H), H, H)))
        for term, k in value.items():
            peeps = peep is not None and peep in term
            term = _without(term, peep) if peeps else term
            op = self.nodes[term[0]].op if len(term) == 1 else None
            learned = k * self._weight(term[0]) if op in ("weight", "matmul") else k
            argument = self._argument(term[0]) if op == "matmul" and not peeps else None
            if op == "weight" or not term:
                (gate.p if peeps else gate.b)[:] += learned
            elif argument == {(self.x,): 1}:
                gate.w += learned
            elif hidden is not None and argument == {_term(self.h, *hidden): 1}:
                gate.r += learned
            else:
                raise _Differs
        return gate

    def _weight(self, at: int) -> Array:
        node = self.nodes[at]
        return self.direction.weights[self.nodes[node.args[1]].name if node.op == "matmul" else node.name]

    def _argument(self, at: int) -> Sum:
        return self.sums[self.nodes[at].args[0]]

    def _factors(self, value: Sum, op: str) -> list[int]:
        return sorted({at for term in value for at in term if self.nodes[at].op == op})

    def _expand(self, at: int) -> Sum:
        node = self.nodes[at]
        args = [self.sums[arg] for arg in node.args]
        terms: list[tuple[Term, float]]
        if node.op == "const":
            terms = [((), node.value)]
        elif node.op in ("add", "sub"):
            terms = [*args[0].items(), *_scaled(args[1], 1 if node.op == "add" else -1).items()]
        elif node.op == "neg":
            terms = [*_scaled(args[0], -1).items()]
        elif node.op == "mul":
            terms = [(_term(*s, *t), j * k) for s, j in args[0].items() for t, k in args[1].items()]
        elif node.op == "div" and list(args[1]) == [()]:
            terms = [*_scaled(args[0], 1 / args[1][()]).items()]
        else:
            return {(at,): 1.0}
        if len(terms) > _MAX_TERMS or any(len(term) > 4 or not abs(k) < 1e30 for term, k in terms):
            return {(at,): 1.0}
        total: Sum = defaultdict(float)
        for term, k in terms:
            total[term] += k
        return {term: k for term, k in total.items() if k}


def _term(*factors: int) -> Term:
    return tuple(sorted(factors))


def _without(term: Term, factor: int | None) -> Term:
    at = term.index(factor)
    return term[:at] + term[at + 1 :]


def _scaled(value: Sum, factor: float) -> Sum:
    return {term: factor * k for term, k in value.items()}


def _standard(op: str, gates: list[_Gate], **attributes: Any) -> Standard:
    w, r, b = (np.concatenate([getattr(gate, part) for gate in gates]) for part in "wrb")
    inputs = {"W": w, "R": r, "B": np.concatenate([b, np.zeros_like(b)])}
    if op == "LSTM":
        inputs["P"] = np.concatenate([gate.p for gate in gates[:3]])
    return Standard(op, inputs, attributes)
