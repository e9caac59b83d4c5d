"""Other people's implementations of the mixing layers, given our weights.

Each function takes our weights `w`, the hidden size and a chunk size, and returns a torch module with a value
for each of its parameters. The values are computed from `w`, so gradients flow back to our layer.
"""

import os
from functools import cache
from unittest import mock

import torch
from torch import cat, nn
from torch.nn.functional import linear, logsigmoid, rms_norm, silu


class Peer(nn.Module):
    """Maps [B, T, D] to [B, T, H] with `call(module, x)`."""

    def __init__(self, module, call=lambda module, x: module(x)):
        super().__init__()
        self.module, self.call = module, call

    def forward(self, x):
        return self.call(self.module, x)


def run(peer, values, x):
    values = {f"module.{name}": value for name, value in values.items()}
    assert values.keys() == dict(peer.named_parameters()).keys()
    return torch.func.functional_call(peer, values, (x,))


def matrices(w, *names):
    return [w[f"{name}_weight0"] for name in names]


def convolutions(w, *names):
    return cat([w[f"{name}_conv_weight"] for name in names])[:, None]


def deltanet(w, H, chunk):
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen

    heads = len(w["A_log"])
    sizes = {"linear_key_head_dim": H // heads, "linear_value_head_dim": H // heads}
    config = qwen.Qwen3NextConfig(
        hidden_size=H, linear_num_key_heads=heads, linear_num_value_heads=heads, **sizes
    )

    def by_head(*names):
        return cat([matrix.view(heads, -1, H) for matrix in matrices(w, *names)], 1).flatten(0, 1)

    return Peer(qwen.Qwen3NextGatedDeltaNet(config, 0), lambda module, x: module(x, chunk_size=chunk)), {
        "in_proj_qkvz.weight": by_head("q", "k", "v", "gate"),
        "in_proj_ba.weight": by_head("beta", "dt"),
        "conv1d.weight": convolutions(w, *"qkv"),
        "dt_bias": w["dt_bias"],
        "A_log": w["A_log"],
        "norm.weight": w["norm_gain"],
        "out_proj.weight": w["out_weight0"],
    }


def mamba(w, H, chunk):
    from mambapy.mamba import MambaBlock, MambaConfig

    return Peer(MambaBlock(MambaConfig(H, 1, pscan=True))), {
        "in_proj.weight": cat(matrices(w, "u", "gate")),
        "conv1d.weight": convolutions(w, "u"),
        "conv1d.bias": w["u_conv_bias"],
        "x_proj.weight": cat(matrices(w, "dt_down", "B", "C")),
        "dt_proj.weight": w["dt_weight0"],
        "dt_proj.bias": w["dt_bias"],
        "A_log": w["A_log"].view(2 * H, -1),
        "D": w["D"],
        "out_proj.weight": w["out_weight0"],
    }


def mamba2(w, H, chunk):
    from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

    heads, N = len(w["A_log"]), len(w["B_weight0"])
    config = Mamba2Config(
        hidden_size=H, num_heads=heads, head_dim=2 * H // heads, state_size=N, n_groups=1, chunk_size=chunk
    )
    return Peer(Mamba2Mixer(config, 0)), {
        "in_proj.weight": cat(matrices(w, "gate", "u", "B", "C", "dt")),
        "conv1d.weight": convolutions(w, *"uBC"),
        "conv1d.bias": cat([w[f"{name}_conv_bias"] for name in "uBC"]),
        **{name: w[name] for name in ("dt_bias", "A_log", "D")},
        "norm.weight": w["norm_gain"],
        "out_proj.weight": w["out_weight0"],
    }


def mlstm(w, H, chunk):
    from transformers.models.xlstm.modeling_xlstm import xLSTMConfig, xLSTMLayer

    config = xLSTMConfig(
        hidden_size=H,
        num_heads=len(w["i_bias"]),
        qk_dim_factor=1.0,
        mode="train",
        chunk_size=chunk,
        autocast_kernel_dtype="float32",
    )
    theirs = ("q", "k", "v", "ogate_preact", "igate_preact", "fgate_preact", "out_proj")
    return Peer(xLSTMLayer(config), lambda module, x: module(x)[0]), {
        **{f"{name}.weight": one for name, one in zip(theirs, matrices(w, *"qkvoif", "out"), strict=True)},
        "igate_preact.bias": w["i_bias"],
        "fgate_preact.bias": w["f_bias"],
        "multihead_norm.weight": w["norm_gain"],
    }


def rglru(w, H, chunk):
    from transformers.models.recurrent_gemma import modeling_recurrent_gemma as gemma

    def call(module, x):
        # RecurrentGemma leaves out the paper's factor sqrt(1 - a^2) at position 0, so these start from 1.
        positions = torch.arange(1, x.shape[1] + 1).expand(len(x), -1)
        return module(x, positions, None, use_cache=False)[0]

    blocks = len(w["r_weight"])
    config = gemma.RecurrentGemmaConfig(
        hidden_size=H, lru_width=H, num_attention_heads=blocks, hidden_activation="gelu"
    )
    values = {"conv_1d.weight": convolutions(w, "u"), "conv_1d.bias": w["u_conv_bias"]}
    for theirs, ours in (("linear_x", "u"), ("linear_y", "gate"), ("linear_out", "out")):
        values |= {f"{theirs}.weight": w[f"{ours}_weight0"], f"{theirs}.bias": w[f"{ours}_bias"]}
    for theirs, ours in (("input", "i"), ("recurrent", "r")):
        values[f"rg_lru.{theirs}_gate_weight"] = w[f"{ours}_weight"].mT
        values[f"rg_lru.{theirs}_gate_bias"] = w[f"{ours}_bias"].view(blocks, -1)
    return Peer(gemma.RecurrentGemmaRecurrentBlock(config, 0), call), values | {
        "rg_lru.recurrent_param": w["rate"]
    }


def lru(w, H, chunk):
    from LRU_pytorch import LRU

    return Peer(LRU(H, H, H)), {
        **{name: w[name] for name in ("nu_log", "theta_log", "gamma_log")},
        "B": torch.complex(*matrices(w, "B_real", "B_imag")),
        "C": torch.complex(w["out_weight0"], w["out_weight1"]),
        "D": w["out_weight2"],
    }


def cfc(w, H, chunk, elapsed=None):
    from ncps.torch import CfCCell

    def call(module, x):
        states = [x.new_zeros(len(x), H)]
        for t, row in enumerate(x.unbind(1)):
            states.append(module(row, states[-1], 1.0 if elapsed is None else elapsed[:, t])[0])
        return torch.stack(states[1:], 1)

    values = {
        "backbone.0.weight": cat([w["backbone_weight0"], w["backbone_weight1"]], 1),
        "backbone.0.bias": w["backbone_bias"],
    }
    for theirs, ours in (("ff1", "g"), ("ff2", "k"), ("time_a", "slope"), ("time_b", "offset")):
        values |= {f"{theirs}.weight": w[f"{ours}_weight0"], f"{theirs}.bias": w[f"{ours}_bias"]}
    return Peer(CfCCell(H, H, backbone_units=H), call), values


def gla(w, H, chunk):
    """The paper's parallel form, which has no state. Its authors' package needs a GPU, so it is typed again."""
    V = len(w["norm_gain"])

    def call(_, x):
        q, k, v, gate, low_rank = (linear(x, one) for one in matrices(w, "q", "k", "v", "gate", "decay_down"))
        log_decay = logsigmoid(linear(low_rank, w["decay_weight0"], w["decay_bias"])) / 16
        q, k, v, b = (
            one.unflatten(-1, (H // V, -1)).transpose(1, 2) for one in (q, k, v, log_decay.cumsum(1))
        )
        y = ((q * b.exp()) @ (k / b.exp()).mT).tril() @ v / k.shape[-1] ** 0.5
        y = rms_norm(y.transpose(1, 2), (V,), w["norm_gain"], 1e-5)
        return linear(y.flatten(2) * silu(gate), w["out_weight0"])

    return Peer(nn.Identity(), call), {}


def rwkv7(w, H, chunk):
    """The authors' own time mixing, for layer 0."""
    mix = _rwkv_model().RWKV_x070_TMix_one
    heads, K = H // 64, 64
    theirs = {"w1": "w_down", "w2": "w", "a1": "a_down", "a2": "a", "g1": "g_down", "g2": "g"}
    theirs |= {"R_": "r", "K_": "k", "V_": "v", "O_": "out"}
    values = {key: w[f"{name}_weight0"].T for key, name in theirs.items()}
    values |= {f"x_{name}": w[f"{name}_shift"] for name in "rwkvag"}
    vectors = {"w0": "w_bias", "a0": "a_bias", "ln_w": "norm_gain", "ln_b": "norm_bias"}
    values |= {key: w[vectors.get(key, key)] for key in (*vectors, "k_k", "k_a", "r_k")}
    values |= dict.fromkeys(("v0", "v1", "v2"))

    def call(_, x):
        ys = []
        for sequence in x:
            before, state = torch.zeros(H), torch.zeros(heads, K, K)
            for row in sequence:
                y, before, state, _ = mix(0, heads, K, row, before, None, state, **values)
                ys.append(y)
        return torch.stack(ys).view(x.shape)

    return Peer(nn.Identity(), call), {}


@cache
def _rwkv_model():
    """Importing it sets torch's global flags and compiles TorchScript, so both are held off."""
    with (
        mock.patch.dict(os.environ, RWKV_V7_ON="1"),
        mock.patch("torch.backends"),
        mock.patch("torch._C._jit_set_autocast_mode"),
        mock.patch.multiple(torch.jit, script=lambda function: function, script_method=lambda method: method),
    ):
        from rwkv import model
    return model


PEERS = {peer.__name__: peer for peer in (deltanet, gla, mlstm, rwkv7, mamba, mamba2, rglru, lru, cfc)}
