"""Networks with random weights, cells that use every corner of the language, and two ways to run them."""

import numpy as np

import elman
from elman import ops
from elman.cells import BUILT_IN, CLASSIC, MIXING_LAYERS, projected_lstm
from elman.compiler.interpreter import NUMPY, run_step
from elman.models.config import BackboneConfig
from elman.models.residual import as_layer
from elman.ops import linear, named, sigmoid, tanh, vector
from elman.runtime import Runtime
from elman.runtime.format1 import _with_scaler
from elman.runtime.network import BaselineLayer, Layer, Network, Step
from elman.runtime.network import linear as linear_layer


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def direction(cell, D, H, *, reverse=False, seed=0):
    shapes = cell.sized(D, H).shapes
    weights = {
        name: normal(*shape, seed=100 * seed + k, scale=shape[-1] ** -0.5 if len(shape) == 2 else 0.5)
        for k, (name, shape) in enumerate(shapes.items())
    }
    return Step(cell.name, cell.sized(D, H), weights, H, reverse)


def recurrent(cell, D, H, *, sides=(False,), seed=0):
    return Layer(tuple(direction(cell, D, H, reverse=r, seed=2 * seed + r) for r in sides))


def dense(D, H, activation=None):
    return linear_layer(normal(H, D, scale=D**-0.5), normal(H), activation)


def baseline(kind, D, H, layers=1, bidirectional=False):
    design = kind.design(D, BackboneConfig(H, layers), bidirectional)
    shapes = enumerate(design.shapes.items())
    return BaselineLayer(design, {name: normal(*shape, seed=k, scale=0.4) for k, (name, shape) in shapes})


def bare(cell, D=3, H=5, **options):
    return Network((recurrent(cell, D, H, **options),))


def text_network(V, cell=BUILT_IN["lstm"]):
    layers = (recurrent(cell, 4, 6), recurrent(cell, 6, 6, seed=1), dense(6, V, "log_softmax"))
    return Network(layers, embedding=normal(V, 4))


def mixed_network(activation):
    """A scaler, linear layers before, between and after, and two kinds of cell."""
    layers = (dense(3, 4, "tanh"), recurrent(BUILT_IN["gru"], 4, 9), dense(9, 7), recurrent(mgu, 7, 5))
    first = _with_scaler(layers[0], np.float32([10, -3, 0]), np.float32([4, 0.5, 2]))
    return Network((first, *layers[1:], dense(5, 4, activation)))


def run_compiled(network, xs):
    return Runtime(network).run(xs)


def run_float64(network, xs):
    """The network's outputs [B, T, O] by the graph's interpreter."""

    def over_time(step, xs):
        state = {key: np.zeros((len(xs), width)) for key, width in step.graph.widths("state").items()}
        ys = np.zeros((*xs.shape[:2], step.output_size))
        for t in range(xs.shape[1])[:: -1 if step.reverse else 1]:
            outputs, state = run_step(step.graph, NUMPY, {"x": xs[:, t]}, state, step.weights)
            ys[:, t] = outputs["y"]
        return ys

    values = [(xs if network.embedding is None else network.embedding[xs]).astype(np.float64)]
    with np.errstate(all="ignore"):
        for layer in network.layers:
            x = np.concatenate([values[-back] for back in layer.reads], -1)
            values.append(np.concatenate([over_time(step, x) for step in layer.steps], -1))
    return values[-1]


@elman.cell
def mgu(x, h):
    f = sigmoid(linear("f", x, h))
    n = tanh(linear("n", x, f * h))
    return (1 - f) * h + f * n


@elman.cell
def every_operation(x, h):
    a, b = linear("a", x, h), linear("b", x, ops.silu(linear("narrow", h, width=2)))
    smooth = ops.log(1 + abs(a)) - ops.sqrt(ops.softplus(b)) / (2 - -ops.exp(-(a**2)))
    steps = (a < b) + 2 * (a >= 0.1) - (ops.relu(a) == 0) * (ops.relu(b) != 0)
    limited = ops.clip(ops.maximum(a, b) - ops.minimum(a, -0.5), -np.inf, 1.5)
    return tanh(ops.where(ops.relu(b), smooth, limited) - (steps - (a - b)) / (b * b + 1) / 3)


@elman.cell
def odd_states(x, int, NAN, errno, state, y, j):
    """Names that mean something in C; states that trade places, are constant, repeat, or ignore the batch."""
    h = tanh(named("for", linear("step", x, int, NAN, errno, state, y, j, vector("new"))))
    return h, errno, NAN + int, 0.25, h, vector("fixed") * 2


@elman.cell
def delay(x, out, held, unused):
    vector("never_read")
    return held, x, unused


@elman.cell
def deaf(x, h):
    return ops.layer_norm("norm", linear("h", h))


@elman.cell
def shaped(x, S, count):
    """Views, joins, reductions and broadcasting, on values that differ between rows and on values that do not."""
    S, count = ops.with_shape(S, (2, 3, 4)), ops.with_shape(count, ())
    W, A = ops.weight("W", (24, x.shape[-1])), ops.weight("A", (3, 4))
    u = (W @ x).reshape(4, 2, 3).transpose(1, 2, 0)
    S = ops.cos(A) * 0.5 * S + ops.sin(u) * ops.constant([[1.0], [-2.0], [0.5]]) + ops.erf(count)
    joined = ops.concat([S[:, 1:, ::2], ops.broadcast_to(A[:1, 1:3], (2, 1, 2)), S[::1, :1, 2:]], axis=1)
    pooled = ops.stack([S.sum((0, 2)), S.max(-1)[1], ops.softmax(S, 1).mean(-1)[0], (A @ A.T).sum(0)])
    tied = ops.detach(S.reshape(-1) @ W).sum() + ops.delay("late", count)
    y = ops.concat([joined.reshape(-1), linear("rows", pooled, width=2).reshape(-1), tied[None]])
    return ops.Output(y), S, count + 0.25


@elman.cell
def fixed_output(x, h):
    return ops.Output(ops.vector("fixed") * 2), x


MIXING = {name: as_layer(cell, 4, 4) for name, cell in MIXING_LAYERS.items()} | {"shaped": shaped}
CELLS = CLASSIC | {
    cell.name: cell
    for cell in (projected_lstm(3), mgu, every_operation, odd_states, delay, deaf, fixed_output)
}
