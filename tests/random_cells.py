"""Seeded random cells, which reach corners of the compiler that no built-in cell does."""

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
