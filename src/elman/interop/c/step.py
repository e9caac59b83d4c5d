"""One layer's graph as the body of a C function that reads like the cell's own equations.

A loop over the units computes as much as it can. A new loop starts only where a product or a mean needs
all the units of a value.
"""

from __future__ import annotations

from collections import defaultdict

from elman.compiler.graph import SCALAR, Graph, Node
from elman.compiler.shapes import REDUCTIONS
from elman.interop.c.literals import number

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
    "sum": """float @_sum(const float *a, int n)
{
    float sum = 0.0f;
    for (int j = 0; j < n; j++) sum += a[j];
    return sum;
}""",
    "max": """float @_max(const float *a, int n)
{
    float peak = a[0];
    for (int j = 1; j < n; j++) peak = a[j] > peak || isnan(a[j]) ? a[j] : peak;
    return peak;
}""",
    "sigmoid": "float @_sigmoid(float a) { return 1.0f / (1.0f + expf(-a)); }",
    "relu": "float @_relu(float a) { return a < 0.0f ? 0.0f : a; }",
    "softplus": "float @_softplus(float a) { return (a > 0.0f ? a : 0.0f) + log1pf(expf(-fabsf(a))); }",
    "maximum": "float @_maximum(float a, float b) { return a > b || isnan(a) ? a : b; }",
    "minimum": "float @_minimum(float a, float b) { return a < b || isnan(a) ? a : b; }",
}
_LIBRARY = {"tanh": "tanhf", "exp": "expf", "log": "logf", "sqrt": "sqrtf", "abs": "fabsf"}
_SUM, _PRODUCT, _ATOM = 1, 2, 3  # how tightly an expression binds
_INFIX = {"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT)}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_LEAVES = ("input", "state", "weight", "const")
_WHOLE = ("matmul", *REDUCTIONS)  # these read every unit of their argument
_MAX_DEPTH = 8  # of an expression, before a part of it gets a name

Loop = tuple[int, int]  # its place in the order, and its width


class Step:
    """`prefix` starts every global name. The layer's weights and states have `label` before their own."""

    def __init__(self, graph: Graph, prefix: str, label: str) -> None:
        self.prefix, self.label, self.nodes = prefix, label, list(graph.nodes)
        roots = {f"new_{name}": at for name, at in graph.updates.items()} or {"y": graph.outputs["y"]}
        self.live = sorted(graph.sources(roots.values()))
        self.names: dict[int, str] = {}
        for name, at in roots.items():
            if self.nodes[at].op in _LEAVES or at in self.names:  # copied, as states may trade places
                self.nodes.append(Node("broadcast", (at,), shape=self.nodes[at].shape))
                at = len(self.nodes) - 1
                self.live.append(at)
            self.names[at] = name
        self.arrays = set(self.names)
        self.loops: dict[int, Loop] = {}
        self._place({at: name for name, at in graph.named.items()})
        self.states = graph.widths("state")
        self.ops = {self.nodes[at].op for at in self.live}
        self.weights = [self.nodes[at].name for at in self.live if self.nodes[at].op in ("weight",)]
        self.locals = {self.names[at]: self.nodes[at].width for at in sorted(self.arrays)}
        self.locals.pop("y", None)  # the caller's

    def _place(self, named: dict[int, str]) -> None:
        """Choose the values that get a name, the loop of every value, and those that must be arrays."""
        users: dict[int, list[int]] = defaultdict(list)
        for at in self.live:
            for arg in self.nodes[at].args:
                users[arg].append(at)
        levels: dict[int, int] = {}
        depths: dict[int, int] = {}
        inner = [at for at in self.live if self.nodes[at].op not in _LEAVES]
        for at in inner:
            node, readers = self.nodes[at], [self.nodes[user] for user in users[at]]
            levels[at] = max(
                (levels[arg] + (node.op in _WHOLE) for arg in node.args if arg in levels), default=0
            )
            depths[at] = 1 + max(depths.get(arg, 0) for arg in node.args)
            if any(reader.op in _WHOLE for reader in readers):
                self.arrays.add(at)
            alone = len(readers) == 1 and readers[0].width == node.width and at not in self.arrays
            if at in named or not alone or depths[at] > _MAX_DEPTH:
                self.names.setdefault(at, f"v_{named[at]}" if at in named else f"t{at}")
                depths[at] = 0
        for at in reversed(inner):
            width = self.nodes[at].width
            self.loops[at] = (levels[at], width) if at in self.names else self.loops[users[at][0]]
            if width != SCALAR and any(self.loops[user] != self.loops[at] for user in users[at]):
                self.arrays.add(at)

    def lines(self) -> list[str]:
        lines = [] if "input" in self.ops else ["(void)x;"]
        lines += [f"float {name}[{width}];" for name, width in self.locals.items()]
        for loop in sorted(set(self.loops.values())):
            statements = [self._statement(at) for at in sorted(self.names) if self.loops[at] == loop]
            lines += statements if loop[1] == SCALAR else over_units(loop[1], *statements)
        for name, width in self.states.items():
            lines += over_units(width, f"state->{self.label}_{name}[j] = new_{name}[j];")
        return lines

    def _statement(self, at: int) -> str:
        target = f"{self.names[at]}[j]" if at in self.arrays else f"const float {self.names[at]}"
        return f"{target} = {self._formula(at)[0]};"

    def _name(self, at: int) -> str:
        node = self.nodes[at]
        if node.op == "state":
            return f"state->{self.label}_{node.name}"
        if node.op == "weight":
            return f"{self.prefix}_{self.label}_{node.name}"
        return "x" if node.op == "input" else self.names[at]

    def _value(self, at: int, binding: int = 0) -> str:
        """The value at unit j, in brackets unless it binds at least this tightly."""
        node = self.nodes[at]
        if node.op == "const":
            return number(node.value)
        if node.op in _LEAVES or at in self.arrays:
            return f"{self._name(at)}[j]"
        if at in self.names:
            return self.names[at]
        text, own = self._formula(at)
        return text if own >= binding else f"({text})"

    def _formula(self, at: int) -> tuple[str, int]:
        op, args, *_ = self.nodes[at]
        if op in _WHOLE:
            whole = f"{self._name(args[0])}, {self.nodes[args[0]].width}"
            if op == "matmul":
                return f"{self.prefix}_dot({self._name(args[1])}[j], {whole})", _ATOM
            return f"{self.prefix}_{op}({whole})", _ATOM
        if op in _INFIX:  # floats do not associate, so the right side keeps its brackets
            sign, binding = _INFIX[op]
            return f"{self._value(args[0], binding)} {sign} {self._value(args[1], binding + 1)}", binding
        if op in _COMPARISONS:
            return f"(float)({self._test(at)})", _ATOM
        if op == "where":
            inline = self.nodes[args[0]].op in _COMPARISONS and args[0] not in self.names
            test = self._test(args[0]) if inline else f"{self._value(args[0], _SUM)} != 0.0f"
            return f"{test} ? {self._value(args[1], _SUM)} : {self._value(args[2], _SUM)}", 0
        if op == "neg":
            value = self._value(args[0], _ATOM)
            return f"-({value})" if value.startswith("-") else f"-{value}", _ATOM
        if op == "broadcast":
            return self._value(args[0], _ATOM), _ATOM
        function = _LIBRARY.get(op, f"{self.prefix}_{op}")
        return f"{function}({', '.join(map(self._value, args))})", _ATOM

    def _test(self, at: int) -> str:
        op, (a, b), *_ = self.nodes[at]
        return f"{self._value(a, _SUM)} {_COMPARISONS[op]} {self._value(b, _SUM)}"


def over_units(width: int, *statements: str) -> list[str]:
    head = f"for (int j = 0; j < {width}; j++)"
    if len(statements) == 1 and len(statements[0]) < 64:
        return [f"{head} {statements[0]}"]
    return [f"{head} {{", *(f"    {statement}" for statement in statements), "}"]
