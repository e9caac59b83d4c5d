"""Seeded random cells, which reach corners of the compiler that no built-in cell does."""

import math
import random

import elman
from elman import ops

# Each keeps values of order one, so that float32 and float64 stay close over a few steps.
SMOOTH = (
    ops.sigmoid,
    ops.tanh,
    ops.silu,
    ops.softplus,
    lambda a: -a,
    lambda a: 0.5 - a,
    lambda a: ops.exp(-a * a),
    lambda a: ops.log(1.5 + ops.tanh(a)),
    lambda a: ops.sqrt(1 + a**2),
    lambda a: 1 / (2 + ops.tanh(a)),
)
KINKED = (ops.relu, ops.abs, lambda a: ops.clip(a, -0.37, 0.61))
BINARY = (
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * ops.tanh(b),
    lambda a, b: a / (1 + b * b),
    lambda a, b: ops.maximum(a, 0.9 * b + 0.013),
    lambda a, b: ops.minimum(a, 0.9 * b - 0.013),
    lambda a, b: ops.where(a > 0.0137, b, 0.3 * a),
)


def random_cell(seed):
    """A cell with one to three states, several stages, values of several widths, and some dead ends."""
    rng = random.Random(seed)

    def body(x, *states):
        values = list(states)
        for at in range(rng.randint(3, 12)):
            a, b, name = rng.choice(values[-4:]), rng.choice(values), f"w{at}"
            kind = rng.choice("llluubbbvnpx")
            if kind == "l":
                arguments = rng.sample([x, a, b], rng.randint(1, 3))
                value = ops.linear(name, *arguments, bias=rng.choice([None, 0.1, (-0.5, 0.5)]))
            elif kind == "u":
                value = rng.choice(SMOOTH + KINKED)(a + 0.0071)
            elif kind == "b":
                value = rng.choice(BINARY)(a, b)
            elif kind == "v":
                value = a * rng.choice(SMOOTH)(ops.vector(name, (-1.0, 1.0)))
            elif kind == "n":
                value = ops.layer_norm(name, a + ops.linear(f"{name}_in", x), eps=0.1)
            elif kind == "p":
                narrow = ops.tanh(ops.linear(f"{name}_down", a, width=rng.choice([1, 3, 9])))
                value = ops.linear(name, narrow)
            else:
                value = b + ops.linear(name, ops.tanh(x * ops.linear(f"{name}_in", a, width="input")))
            values.append(ops.named(f"n{at}", value) if rng.random() < 0.2 else value)
        first = ops.tanh(values[-1] + ops.linear("out", x))
        return first, *(rng.choice([ops.tanh, lambda a: a])(rng.choice(values)) for _ in states[1:])

    steps = (lambda x, h: body(x, h), lambda x, h, c: body(x, h, c), lambda x, h, c, d: body(x, h, c, d))
    step = rng.choice(steps)
    step.__name__ = f"random{seed}"
    return elman.cell(step)


def random_shaped_cell(seed):
    """A cell with a matrix state or two, whose other values are reshaped, sliced, reduced and delayed at random."""
    rng = random.Random(seed)
    heads, K, V = rng.choice([1, 2, 3, 4]), rng.choice([3, 16, 20, 33]), rng.choice([2, 16, 24, 70])

    def step(x, S, R, h):
        S, R = ops.with_shape(S, (heads, K, V)), ops.with_shape(R, (heads, K, V))
        names = (f"w{at}" for at in range(1000))
        sources = [x, h] if rng.random() < 0.4 else [x]

        def made(*shape):
            value = ops.linear(next(names), *sources, bias=(-1.0, 1.0), width=math.prod(shape))
            kind = rng.choice("ppcdstlj")
            if kind == "c":
                value = ops.conv(next(names), value, rng.choice([2, 3]), bias=0.1)
            elif kind == "d":
                value = value - ops.delay(next(names), value)
            elif kind == "s":
                value = ops.linear(next(names), x, width=2 * math.prod(shape) + 1)[1::2] + value
            elif kind == "l":
                value = ops.linear(next(names), ops.delay(next(names), value), width=math.prod(shape))
            value = value.reshape(shape[::-1]).T if kind == "t" else value.reshape(shape)
            if kind == "j" and shape[-1] > 1:
                value = ops.concat([-value[..., 1:], value[..., :1]])
            return rng.choice([ops.tanh, ops.sin, ops.softmax, ops.l2_norm, ops.erf])(value)

        def advanced(M):
            M = M * ops.sigmoid(made(*rng.choice([(heads, 1, 1), (heads, K, 1), (V,), (1,)])))
            k, kind = made(heads, K), rng.choice("aaddtwmr")
            if kind == "d":
                return M + ops.outer(k, 0.3 * (made(heads, V) - ops.vecmat(k / K, M)))
            if kind == "t":
                return ops.tanh(M.swapaxes(1, 2) + ops.outer(made(heads, V), k)).swapaxes(1, 2)
            if kind == "w":
                return M * ops.cos(k[..., None] * ops.weight(next(names), (K, V))) + made(V)
            if kind == "m":
                return M - M.mean(rng.choice([0, 1, 2, (1, 2)]), keepdims=True) + k[..., None]
            if kind == "r":
                return ops.concat([M[:, 1:], made(heads, 1, V)], 1)
            return M + ops.outer(k, made(V))

        def read(M):
            kind = rng.choice("vvmmsxlb")
            if kind in "sx":
                return M[:, 0] if kind == "s" else M.max(1)
            y = ops.matvec(M, made(V)) if kind == "m" else ops.vecmat(made(heads, K), M)
            if kind == "b":
                return ops.vecmat(y, ops.weight(next(names), (heads, V, 17)))
            return ops.linear(next(names), y, width=5) if kind == "l" else y

        S = advanced(S)
        y = read(S).reshape(-1)
        kind = rng.choice("uuaac")
        if kind == "a":
            sources.append(ops.tanh(y))
        R = R if kind == "u" else advanced(R) + (0.5 * S if kind == "c" else 0)
        y = ops.concat([y, read(R).reshape(-1)])
        return ops.Output(ops.linear("out", y) + h), S, R, ops.tanh(ops.linear("h", y))

    step.__name__ = f"shaped{seed}"
    return elman.cell(step)
