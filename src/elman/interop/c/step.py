"""One layer's graph as the body of a C function that reads like the cell's own equations.

A loop nest runs over one shape, and computes as much as it can. A new one starts only where an operation
needs other elements of a value than the one at hand. Every array is flat, in row-major order.
"""

from __future__ import annotations

import math
from collections import defaultdict

from elman.compiler.folding import fold_weights
from elman.compiler.graph import Graph, Node
from elman.compiler.shapes import Shape
from elman.interop.c.literals import number
from elman.runtime.network import Array

# NaN passes through each of these, as it does in the runtime. fmaxf and fminf would hide it.
FUNCTIONS = {
    "matmul": """float @_dot(const float *a, const float *b, int n)
{
    /* Eight sums, so that a compiler may use vector instructions without -ffast-math. */
    float sums[8] = {0}, rest = 0.0f;
    const int whole = n - n % 8;
    for (int j = 0; j < whole; j += 8)
        for (int k = 0; k < 8; k++) sums[k] += a[j + k] * b[j + k];
    for (int j = whole; j < n; j++) rest += a[j] * b[j];
    for (int k = 0; k < 8; k++) rest += sums[k];
    return rest;
}""",
    "sigmoid": "float @_sigmoid(float a) { return 1.0f / (1.0f + expf(-a)); }",
    "relu": "float @_relu(float a) { return a < 0.0f ? 0.0f : a; }",
    "softplus": "float @_softplus(float a) { return (a > 0.0f ? a : 0.0f) + log1pf(expf(-fabsf(a))); }",
    "maximum": "float @_maximum(float a, float b) { return a > b || isnan(a) ? a : b; }",
    "minimum": "float @_minimum(float a, float b) { return a < b || isnan(a) ? a : b; }",
}
_LIBRARY = {op: f"{op}f" for op in ("tanh", "exp", "log", "sqrt", "sin", "cos", "erf")} | {"abs": "fabsf"}
_ADDITIVE, _MULTIPLICATIVE, _ATOM = 1, 2, 3  # operator precedence
_INFIX = {
    "add": ("+", _ADDITIVE),
    "sub": ("-", _ADDITIVE),
    "mul": ("*", _MULTIPLICATIVE),
    "div": ("/", _MULTIPLICATIVE),
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_LEAVES = ("input", "state", "weight", "const")
_REDUCTIONS = {"sum": "0.0f", "max": "-INFINITY"}  # with the value that each starts from
# These read their arguments at other indices.
_GATHERS = ("matmul", "reshape", "transpose", "slice", "concat")
_MAX_DEPTH = 8  # of an expression, before a part of it gets a name

Loop = tuple[int, Shape]  # its place in the order, and the shape that it runs over


class StepFunction:
    """`prefix` starts every global name. The layer's weights and states have `label` before their own."""

    def __init__(self, graph: Graph, weights: dict[str, Array], prefix: str, label: str) -> None:
        graph, weights = fold_weights(graph, weights)
        self.prefix, self.label, self.nodes = prefix, label, list(graph.nodes)
        self.states, self.output = graph.widths("state"), graph.outputs["y"]
        roots = {f"new_{name}": at for name, at in graph.updates.items()}
        if self.output not in graph.updates.values():
            roots["output" if self.states else "y"] = self.output
        self.live = sorted(graph.sources(roots.values()))
        self.names: dict[int, str] = {}
        for name, at in roots.items():
            copied = at in self.names or self.nodes[at].op in (*_LEAVES, "reshape")  # states may trade places
            if copied:
                self.nodes.append(Node("broadcast", (at,), shape=self.nodes[at].shape))
                self.live.append(len(self.nodes) - 1)
            self.names[self.live[-1] if copied else at] = name
            if at == graph.outputs["y"]:
                self.output_name = name
        self.arrays = set(self.names)
        self.loops: dict[int, Loop] = {}
        self._schedule({at: name for name, at in graph.named.items()})
        used = {self.nodes[at].name for at in self.live if self.nodes[at].op == "weight"}
        self.weights = {name: weight.ravel() for name, weight in weights.items() if name in used}
        self.ops = {{"max": "maximum"}.get(op := self.nodes[at].op, op) for at in self.live}
        self.locals = {self.names[at]: self.nodes[at].size for at in sorted(self.arrays)}
        self.locals.pop("y", None)  # the caller's

    def _schedule(self, named: dict[int, str]) -> None:
        """Choose the values that get a name, the loop of every value, and those that must be arrays."""
        users: dict[int, list[int]] = defaultdict(list)
        for at in self.live:
            for arg in self.nodes[at].args:
                users[arg].append(at)
        levels: dict[int, int] = {}
        depths: dict[int, int] = {}
        computed = []
        for at in self.live:
            node = self.nodes[at]
            after = [levels[arg] + self._needs_whole(at, arg) for arg in node.args if arg in levels]
            if after or node.op not in (*_LEAVES, "reshape"):
                levels[at] = max(after, default=0)
            if node.op in (*_LEAVES, "reshape"):  # a reshape is its argument's array under another shape
                continue
            computed.append(at)
            depths[at] = 1 + max(depths.get(arg, 0) for arg in node.args)
            if node.op in _REDUCTIONS or any(self._needs_whole(user, at) for user in users[at]):
                self.arrays.add(at)
            if at in named or at in self.arrays or len(users[at]) != 1 or depths[at] > _MAX_DEPTH:
                self.names.setdefault(at, f"v_{named[at]}" if at in named else f"t{at}")
                depths[at] = 0
        for at in reversed(computed):
            self.loops[at] = (levels[at], self._domain(at)) if at in self.names else self.loops[users[at][0]]
            if any(self.loops.get(user) != self.loops[at] for user in users[at]):
                self.arrays.add(at)

    def _domain(self, at: int) -> Shape:
        """The shape that a node's loop runs over. A reduction accumulates in its argument's."""
        node = self.nodes[at]
        return self.nodes[node.args[0]].shape if node.op in _REDUCTIONS else node.shape

    def _needs_whole(self, at: int, arg: int) -> bool:
        """Whether the argument's loop must have ended before this node's starts."""
        source = self.nodes[arg]
        return self.nodes[at].op in _GATHERS or source.op in _REDUCTIONS or source.shape != self._domain(at)

    def lines(self) -> list[str]:
        lines = [] if "input" in self.ops else ["(void)x;"]
        lines += [f"float {name}[{size}];" for name, size in self.locals.items()]
        for loop in sorted(set(self.loops.values())):
            members = [at for at in sorted(self.names) if self.loops[at] == loop]
            for at in members:
                if start := _REDUCTIONS.get(self.nodes[at].op):
                    lines += for_each((self.nodes[at].size,), f"{self.names[at]}[j] = {start};")
            lines += for_each(loop[1], *map(self._statement, members))
        for name, size in self.states.items():
            lines += for_each((size,), f"state->{self.label}_{name}[j] = new_{name}[j];")
        if self.states:  # last, so that the caller's y may be its x
            lines += for_each((self.nodes[self.output].size,), f"y[j] = {self.output_name}[j];")
        return lines

    def _statement(self, at: int) -> str:
        node, index = self.nodes[at], _indices(len(self._domain(at)))
        if node.op in _REDUCTIONS:
            target = self._element(at, [one for axis, one in enumerate(index) if axis not in node.attrs])
            value = self._value(node.args[0], index)
            if node.op == "sum":
                return f"{target} += {value};"
            return f"{target} = {self.prefix}_maximum({target}, {value});"
        target = self._element(at, index) if at in self.arrays else f"const float {self.names[at]}"
        return f"{target} = {self._formula(at, index)[0]};"

    def _array(self, at: int) -> str:
        node = self.nodes[at]
        if node.op == "reshape":
            return self._array(node.args[0])
        if node.op == "state":
            return f"state->{self.label}_{node.name}"
        if node.op == "weight":
            return f"{self.prefix}_{self.label}_{node.name}"
        return "x" if node.op == "input" else self.names[at]

    def _element(self, at: int, index: list[str]) -> str:
        return f"{self._array(at)}[{_offset(self.nodes[at].shape, index)}]"

    def _value(self, at: int, index: list[str], precedence: int = 0) -> str:
        """The value at an index, in brackets unless it has at least this precedence."""
        node = self.nodes[at]
        if node.op == "const":
            return number(node.value)
        if node.op in (*_LEAVES, "reshape") or at in self.arrays:
            return self._element(at, index)
        if at in self.names:
            return self.names[at]
        text, own = self._formula(at, index)
        return text if own >= precedence else f"({text})"

    def _formula(self, at: int, index: list[str]) -> tuple[str, int]:
        """A node's expression, and its precedence."""
        node = self.nodes[at]
        op, args = node.op, node.args

        def argument(which: int, precedence: int = 0) -> str:
            return self._value(args[which], index, precedence)

        if op in _GATHERS:
            return self._gather(node, index), _ATOM
        if op in _INFIX:  # floats do not associate, so the right operand keeps its brackets
            sign, precedence = _INFIX[op]
            return f"{argument(0, precedence)} {sign} {argument(1, precedence + 1)}", precedence
        if op in _COMPARISONS:
            return f"(float)({self._test(at, index)})", _ATOM
        if op == "where":
            inline = self.nodes[args[0]].op in _COMPARISONS and args[0] not in self.names
            test = self._test(args[0], index) if inline else f"{argument(0, _ADDITIVE)} != 0.0f"
            return f"{test} ? {argument(1, _ADDITIVE)} : {argument(2, _ADDITIVE)}", 0
        if op == "neg":
            value = argument(0, _ATOM)
            return f"-({value})" if value.startswith("-") else f"-{value}", _ATOM
        if op in ("broadcast", "detach"):
            return argument(0, _ATOM), _ATOM
        function = _LIBRARY.get(op, f"{self.prefix}_{op}")
        return f"{function}({', '.join(self._value(arg, index) for arg in args)})", _ATOM

    def _gather(self, node: Node, index: list[str]) -> str:
        if node.op == "matmul":
            value, matrix = node.args
            rows = (
                f"&{self._element(at, [*row, '0'])}"
                for at, row in ((matrix, index[-1:]), (value, index[:-1]))
            )
            return f"{self.prefix}_dot({', '.join(rows)}, {self.nodes[matrix].shape[1]})"
        if node.op == "transpose":
            return self._value(node.args[0], [index[node.attrs.index(axis)] for axis in range(len(index))])
        axis = node.attrs[0]

        def moved(arg: int, position: str) -> str:
            return self._value(arg, [*index[:axis], f"({position})", *index[axis + 1 :]])

        if node.op == "slice":
            _, start, step = node.attrs
            return moved(node.args[0], f"{start} + {index[axis]}" + f" * {step}" * (step != 1))
        choices, end = [], 0
        for arg in node.args:
            part = moved(arg, f"{index[axis]} - {end}")
            end += self.nodes[arg].shape[axis]
            choices.append(f"{index[axis]} < {end} ? {part}" if end < node.shape[axis] else part)
        return f"({' : '.join(choices)})"

    def _test(self, at: int, index: list[str]) -> str:
        a, b = (self._value(arg, index, _ADDITIVE) for arg in self.nodes[at].args)
        return f"{a} {_COMPARISONS[self.nodes[at].op]} {b}"


def for_each(shape: Shape, *statements: str) -> list[str]:
    """A loop nest, whose indices are i0, i1, ... and last j."""
    heads = [f"for (int {i} = 0; {i} < {n}; {i}++)" for i, n in zip(_indices(len(shape)), shape, strict=True)]
    lines = list(statements)
    for head in reversed(heads):
        if len(lines) == 1 and len(lines[0]) < 64 and not lines[0].startswith("for "):
            lines = [f"{head} {lines[0]}"]
        else:
            lines = [f"{head} {{", *(f"    {line}" for line in lines), "}"]
    return lines


def _indices(rank: int) -> list[str]:
    return [f"i{axis}" if axis < rank - 1 else "j" for axis in range(rank)]


def _offset(shape: Shape, index: list[str]) -> str:
    """The flat position of an index, which broadcasts: it may have more axes, and any value where a length is 1."""
    terms = []
    for axis, (length, i) in enumerate(zip(shape, index[len(index) - len(shape) :], strict=True)):
        if length > 1 and i != "0":
            stride = math.prod(shape[axis + 1 :])
            terms.append(i if stride == 1 else f"{i} * {stride}")
    return " + ".join(terms) or "0"
