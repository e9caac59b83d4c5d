"""The peer for `layers.py`: the same equations under `jax.lax.scan` and `jit`.

They are written as a careful JAX user would: time first, gates in one matrix, and the input's product outside
the scan. Each is checked against elman's output before it is timed.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid


def gru(w, h, xw):
    (xr, xz, xn), (hr, hz, hn) = jnp.split(xw, 3, -1), jnp.split(h @ w["h"], 3, -1)
    r, z = sigmoid(xr + hr), sigmoid(xz + hz)
    h = (1 - z) * jnp.tanh(xn + r * (hn + w["nh_bias"])) + z * h
    return h, h


def mgu(w, h, xw):
    xf, xn = jnp.split(xw, 2, -1)
    f = sigmoid(xf + h @ w["h"])
    h = (1 - f) * h + f * jnp.tanh(xn + (f * h) @ w["n"])
    return h, h


def lnlstm(w, state, xw):
    def norm(a, gain, bias):
        centred = a - a.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias

    h, c = state
    gates = norm((xw + h @ w["h"]).reshape(len(h), 4, -1), w["gain"], w["shift"])
    c = sigmoid(gates[:, 1]) * c + sigmoid(gates[:, 0]) * jnp.tanh(gates[:, 2])
    h = sigmoid(gates[:, 3]) * jnp.tanh(norm(c, w["c_gain"], w["c_bias"]))
    return (h, c), h


# Each cell's arrays, as the layer's weights that are joined to make them.
WEIGHTS = {
    "gru": {
        "x": "r_weight0 z_weight0 nx_weight0",
        "h": "r_weight1 z_weight1 nh_weight0",
        "bias": "r_bias z_bias nx_bias",
        "nh_bias": "nh_bias",
    },
    "mgu": {"x": "f_weight0 n_weight0", "h": "f_weight1", "n": "n_weight1", "bias": "f_bias n_bias"},
    "lnlstm": {
        "x": "i_weight0 f_weight0 g_weight0 o_weight0",
        "h": "i_weight1 f_weight1 g_weight1 o_weight1",
        "gain": "i_gain f_gain g_gain o_gain",
        "shift": "i_bias f_bias g_bias o_bias",
        "c_gain": "c_gain",
        "c_bias": "c_bias",
    },
}


def training_pass(layer, x):
    name, B, H = layer.cell.name, len(x), layer.hidden_size
    step = {"gru": gru, "mgu": mgu, "lnlstm": lnlstm}[name]
    own = {key: value.detach().numpy() for key, value in layer.cell_weights().items()}
    weights = {
        key: np.concatenate([own[part] for part in parts.split()]).T for key, parts in WEIGHTS[name].items()
    }
    weights = {
        key: jnp.array(w.reshape(4, H) if key in ("gain", "shift") else w) for key, w in weights.items()
    }
    zeros, xs = jnp.zeros((B, H)), jnp.array(x.transpose(0, 1).numpy())

    def forward(w, xs):
        xw = xs @ w["x"] + w["bias"] if "bias" in w else xs @ w["x"]
        return jax.lax.scan(
            lambda s, row: step(w, s, row), (zeros, zeros) if name == "lnlstm" else zeros, xw
        )[1]

    @jax.jit
    def both(w, xs, gradient):
        y, pull = jax.vjp(forward, w, xs)
        return y, pull(gradient)

    gradient = jax.random.normal(jax.random.key(0), (len(xs), B, H))
    expected = layer(x[:, :10])[0].detach().transpose(0, 1)
    np.testing.assert_allclose(both(weights, xs, gradient)[0][:10], expected, atol=1e-4)
    return lambda: jax.block_until_ready(both(weights, xs, gradient))
