"""One layer's graph as the body of a C function that reads like the cell's own equations.

A loop nest runs over one shape, and computes as much as it can. A new one starts only where an operation
needs other elements of a value than the one at hand. Every array is flat, in row-major order. As in
`routines`, @ and $ stand for the prefix.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict

import numpy as np

from elman.compiler import int8
from elman.compiler.folding import fold_weights
from elman.compiler.graph import Node
from elman.compiler.shapes import Shape
from elman.interop.c.literals import Data, number
from elman.interop.c.routines import PANEL, in_panels
from elman.runtime.network import Array, Step

_LIBRARY = {op: f"{op}f" for op in ("log", "sqrt", "sin", "cos", "erf")} | {"abs": "fabsf"}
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
_LONG = 16  # of an axis that is worth reducing in vectors
_MAX_DEPTH = 8  # of an expression, before a part of it gets a name

Loop = tuple[int, Shape]  # its place in the order, and the shape that it runs over


class StepFunction:
    """The body of a function of `state`, `xs`, `ys` and `steps`. Its states' and weights' names start with `label`."""

    def __init__(self, step: Step, label: str, data: Data) -> None:
        graph, self.weights = fold_weights(step.graph, step.weights)
        self.label, self.data, self.nodes = label, data, list(graph.nodes)
        self.states, self.sizes = graph.widths("state"), (step.input_size, step.output_size)
        roots = {f"new_{name}": at for name, at in graph.updates.items()}
        if graph.outputs["y"] not in graph.updates.values():
            roots["output"] = graph.outputs["y"]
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

        # The matmuls of one vector are stacked. Those of the input run on all the steps at once.
        stacks: dict[tuple[int, int], list[int]] = defaultdict(list)
        for at in self.live:
            if (node := self.nodes[at]).op == "matmul":
                stacks[node.args[0], at if node.size > node.width else -1].append(at)
        self.stacks = list(stacks.values())
        self.hoisted = [stack for stack in self.stacks if self._array(self.nodes[stack[0]].args[0]) == "x"]
        self.block_floats = sum(
            self.nodes[at].size for stack in self.hoisted for at in stack
        )  # for each step
        self.floats = sum(self.nodes[at].size for at in self.arrays) - self.block_floats
        self.int8 = [stack for stack in self.stacks if int8.are_rounded(*self._matrices(stack).values())]
        self.rounded = max(
            (min(self.nodes[self.nodes[stack[0]].args[0]].width, int8.BLOCK) for stack in self.int8),
            default=0,
        )
        self.floats += -(-self.rounded // 2)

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
            if node.op in (*_REDUCTIONS, "matmul", "concat") or any(
                self._needs_whole(user, at) for user in users[at]
            ):
                self.arrays.add(at)
            if at in named or at in self.arrays or len(users[at]) != 1 or depths[at] > _MAX_DEPTH:
                self.names.setdefault(at, f"v_{named[at]}" if at in named else f"t{at}")
                depths[at] = 0
        for at in reversed(computed):
            self.loops[at] = (levels[at], self._domain(at)) if at in self.names else self.loops[users[at][0]]
            if any(self.loops.get(user) != self.loops[at] for user in users[at]):
                self.arrays.add(at)

    def _accumulates(self, at: int) -> bool:
        """Whether a node is a reduction within its argument's loop. One along a long last axis is a call."""
        node = self.nodes[at]
        if node.op not in _REDUCTIONS:
            return False
        shape = self.nodes[node.args[0]].shape
        return node.attrs != (len(shape) - 1,) or shape[-1] < _LONG

    def _domain(self, at: int) -> Shape:
        """The shape that a node's loop runs over."""
        node = self.nodes[at]
        return self.nodes[node.args[0]].shape if self._accumulates(at) else node.shape

    def _needs_whole(self, at: int, arg: int) -> bool:
        """Whether the argument's loop must have ended before this node's starts."""
        if self.nodes[at].op in _GATHERS or self._accumulates(arg):
            return True
        return self.nodes[arg].shape != self._domain(at)

    def lines(self) -> list[str]:
        (inputs, outputs), nodes = self.sizes, self.nodes
        before = [] if self.states else ["(void)state;"]
        if self.int8:
            before.append(f"short rounded[{self.rounded}] $_ALIGNED;")
        lines = [f"const float *x = xs + t * {inputs};"]
        for stack in self.stacks:
            name, start = f"products{stack[0]}", 0
            size = sum(nodes[at].size for at in stack)
            spare = " + $_LANES - 1" * any(nodes[at].width % PANEL for at in stack)
            if stack in self.hoisted:
                before += [
                    f"float {name}[$_BLOCK * {size}{spare}] $_ALIGNED;",
                    self._matmul(stack, "xs", "steps"),
                ]
                name += f" + t * {size}"
            else:
                lines.append(f"float {name}[{size}{spare}] $_ALIGNED;")
            for at in stack:
                lines.append(f"const float *{self.names[at]} = {name}{f' + {start}' * (start > 0)};")
                start += nodes[at].size
        own = [at for at in sorted(self.arrays) if nodes[at].op != "matmul"]
        lines += [f"float {self.names[at]}[{nodes[at].size}];" for at in own]
        for level in sorted({level for level, _ in self.loops.values()}):
            lines += self._level(level)
        for name, size in self.states.items():
            lines += for_each((size,), f"state->{self.label}_{name}[j] = new_{name}[j];")
        # Last, so that the caller's y may be its x.
        lines += for_each((outputs,), f"ys[t * {outputs} + j] = {self.output_name}[j];")
        if not any(re.search(r"(?<![\w>])x\b", line) for line in lines[1:]):
            lines[:1] = [] if self.hoisted else ["(void)xs;"]
        return [*before, "for (int t = 0; t < steps; t++) {", *(f"    {line}" for line in lines), "}"]

    def _level(self, level: int) -> list[str]:
        """The matmuls and joins, which need only earlier levels, and then a loop nest for each shape."""
        lines = [
            self._matmul(stack, self._array(self.nodes[stack[0]].args[0]))
            for stack in self.stacks
            if self.loops[stack[0]][0] == level and stack not in self.hoisted
        ]
        nests: dict[Shape, list[str]] = defaultdict(list)
        for at in sorted(at for at in self.names if self.loops[at][0] == level):
            node = self.nodes[at]
            if self._accumulates(at):
                lines += for_each((node.size,), f"{self.names[at]}[j] = {_REDUCTIONS[node.op]};")
            if node.op == "concat":
                lines += self._concat(at)
            elif node.op != "matmul":
                nests[self.loops[at][1]].append(self._statement(at))
        summed = {self.loops[at] for at in self.names if self._accumulates(at)}
        for shape in sorted(nests):
            lines += for_each(shape, *nests[shape], repeatable=(level, shape) not in summed)
        return lines

    def _matrices(self, stack: list[int]) -> dict[str, Array]:
        names = (self.nodes[self.nodes[at].args[1]].name for at in stack)
        return {name: self.weights[name] for name in names}

    def _matmul(self, stack: list[int], source: str, steps: str = "") -> str:
        matrices, first = self._matrices(stack), self.nodes[stack[0]]
        matrix = np.concatenate([*matrices.values()])
        rows = first.size // first.width
        count = (f"{steps} * {rows}" if rows > 1 else steps) if steps else rows
        name = f"{self.label}_{next(iter(matrices))}{'_stacked' * (len(stack) > 1)}"
        rest = f"{source}, products{stack[0]}, {count}, {matrix.shape[1]}, {len(matrix)});"
        if stack in self.int8:
            return f"@_matmul8({', '.join(self.data.add_int8(name, matrix))}, rounded, {rest}"
        return f"@_matmul({self.data.add(name, in_panels(matrix))}, {rest}"

    def _concat(self, at: int) -> list[str]:
        node, lines, start = self.nodes[at], [], 0
        axis, index = node.attrs[0], _indices(len(node.shape))
        for arg in node.args:
            moved = [f"({start} + {i})" if start and own == axis else i for own, i in enumerate(index)]
            shape = self.nodes[arg].shape
            lines += for_each(shape, f"{self._element(at, moved)} = {self._value(arg, index)};")
            start += shape[axis]
        return lines

    def _statement(self, at: int) -> str:
        node, index = self.nodes[at], _indices(len(self._domain(at)))
        if self._accumulates(at):
            target = self._element(at, [one for axis, one in enumerate(index) if axis not in node.attrs])
            value = self._value(node.args[0], index)
            if node.op == "sum":
                return f"{target} += {value};"
            return f"{target} = @_maximum({target}, {value});"
        target = self._element(at, index) if at in self.arrays else f"const float {self.names[at]}"
        return f"{target} = {self._formula(at, index)[0]};"

    def _array(self, at: int) -> str:
        node = self.nodes[at]
        if node.op == "reshape":
            return self._array(node.args[0])
        if node.op == "state":
            return f"state->{self.label}_{node.name}"
        if node.op == "weight":
            return self.data.add(f"{self.label}_{node.name}", self.weights[node.name])
        return "x" if node.op == "input" else self.names[at]

    def _element(self, at: int, index: list[str]) -> str:
        return f"{self._array(at)}[{_offset(self.nodes[at].shape, index)}]"

    def _value(self, at: int, index: list[str], precedence: int = 0) -> str:
        """The value at an index, in brackets unless it has at least this precedence."""
        node = self.nodes[at]
        if node.op == "const":
            return number(node.value)
        if node.op == "reshape" and self.nodes[node.args[0]].op == "const":
            return self._value(node.args[0], index)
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

        if op in (*_GATHERS, *_REDUCTIONS):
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
        function = _LIBRARY.get(op, f"@_{op}")
        return f"{function}({', '.join(self._value(arg, index) for arg in args)})", _ATOM

    def _gather(self, node: Node, index: list[str]) -> str:
        arg = node.args[0]
        if node.op in _REDUCTIONS:
            return f"@_{node.op}(&{self._element(arg, [*index, '0'])}, {self.nodes[arg].width})"
        if node.op == "transpose":
            return self._value(arg, [index[node.attrs.index(axis)] for axis in range(len(index))])
        axis, start, step = node.attrs
        position = f"({start} + {index[axis]}{f' * {step}' * (step != 1)})"
        return self._value(arg, [*index[:axis], position, *index[axis + 1 :]])

    def _test(self, at: int, index: list[str]) -> str:
        a, b = (self._value(arg, index, _ADDITIVE) for arg in self.nodes[at].args)
        return f"{a} {_COMPARISONS[self.nodes[at].op]} {b}"


def for_each(shape: Shape, *statements: str, repeatable: bool = False) -> list[str]:
    """A loop nest, whose indices are i0, i1, ... and last j. If it is `repeatable`, it may take a j twice."""
    heads = [f"for (int {i} = 0; {i} < {n}; {i}++)" for i, n in zip(_indices(len(shape)), shape, strict=True)]
    if repeatable and shape and shape[-1] >= 4:
        heads[-1] = f"$_EACH({shape[-1]}, {min(1 << (shape[-1].bit_length() - 1), PANEL)})"
    lines = list(statements)
    for head in reversed(heads):
        if len(lines) == 1 and len(lines[0]) < 64 and not lines[0].startswith(("for ", "$_EACH")):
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
