"""The layers' speed beside torch.nn, JAX and NumPy's matrix product. Run nothing else meanwhile.

python benchmarks/layers.py [PART...] [--json FILE]
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import elman
from elman.analysis.bench import SHAPES, compare, interleave, training_pass
from elman.ops import linear, sigmoid, tanh

ROUNDS = 7
ODD_SHAPES = (
    (1, 1000, 15, 33),
    (7, 500, 17, 63),
    (5, 4000, 31, 65),
    (33, 200, 63, 127),
    (31, 128, 129, 250),
    (17, 35, 500, 515),
)


@elman.cell
def mgu(x, h):
    f = sigmoid(linear("f", x, h))
    n = tanh(linear("n", x, f * h))
    return (1 - f) * h + f * n


@elman.cell
def coupled(x, h, c):
    """A user's cell with as many weights as the GRU: an LSTM with its input and forget gates tied."""
    f = sigmoid(linear("f", x, h))
    c = f * c + (1 - f) * tanh(linear("g", x, h))
    return sigmoid(linear("o", x, h)) * tanh(c), c


def row(group, shape, seconds, ratio=None):
    ours, peer = seconds.values()
    return {
        "group": group,
        "shape": shape,
        "elman_ms": 1e3 * ours,
        "peer_ms": 1e3 * peer,
        "ratio": ratio or peer / ours,
    }


def against_torch(label, shapes=SHAPES, train=True, rounds=ROUNDS):
    for found in compare(shapes=shapes, rounds=rounds, train=train):
        shape = tuple(found[key] for key in ("batch", "time", "input", "hidden"))
        yield row(
            f"{found['layer']}{label}", shape, {who: found[f"{who}_ms"] / 1e3 for who in ("elman", "torch")}
        )


def packed():
    for B, T, D, H in SHAPES:
        theirs, x = torch.nn.LSTM(D, H), torch.randn(T, B, D)
        ours, lengths = elman.accelerate(theirs), torch.linspace(T, T // 4, B).long()
        ragged = pack_padded_sequence(x, lengths)
        work = {"elman": training_pass(ours, ragged), "torch": training_pass(theirs, ragged)}
        yield row("LSTM, packed", (B, T, D, H), interleave(work, 3))
        seconds = interleave({"packed": work["elman"], "full": training_pass(ours, x)}, ROUNDS)
        share = lengths.sum().item() / (B * T)
        yield row(
            "LSTM, time a real step, packed over full",
            (B, T, D, H),
            seconds,
            seconds["packed"] / seconds["full"] / share,
        )


def against_jax():
    from jax_cells import training_pass as jax_pass

    for cell in (elman.cells.gru, elman.cells.lnlstm, mgu):
        for B, T, D, H in SHAPES:
            layer, x = elman.nn.Recurrent(cell, D, H), torch.randn(B, T, D)
            work = {"elman": training_pass(layer, x), "jax": jax_pass(layer, x)}
            yield row(f"{cell.name} against JAX", (B, T, D, H), interleave(work, ROUNDS, pause=0.02))


def against_the_machine():
    square = np.random.default_rng(0).random((2048, 2048), np.float32)
    for name, gates in (("GRU", 3), ("LSTM", 4)):
        for B, T, D, H in (*SHAPES[-2:], (16, 35, 1024, 1024), (16, 35, 2048, 2048)):
            work = training_pass(getattr(elman.nn, name)(D, H), torch.randn(T, B, D))
            seconds = interleave({"elman": work, "numpy": lambda: square @ square}, ROUNDS, pause=0.15)
            ours, theirs = 6 * B * T * gates * H * (D + H) / seconds["elman"], 2 * 2048**3 / seconds["numpy"]
            result = row(f"{name}, share of NumPy's GFLOP/s", (B, T, D, H), seconds, ours / theirs)
            yield result | {"elman_gflops": round(ours / 1e9), "numpy_gflops": round(theirs / 1e9)}


def users_cell():
    for B, T, D, H in SHAPES:
        x = torch.randn(B, T, D)
        work = {
            cell.name: training_pass(elman.nn.Recurrent(cell, D, H), x) for cell in (coupled, elman.cells.gru)
        }
        yield row("a user's cell against gru", (B, T, D, H), interleave(work, ROUNDS))


def scaling():
    for label, small, large in (
        ("length", (8, 500), (8, 5000)),
        ("length", (4, 10_000), (4, 100_000)),
        ("batch", (8, 500), (80, 500)),
        ("batch", (100, 100), (1000, 100)),
    ):
        layer = elman.nn.LSTM(64, 64)
        work = {str(size): training_pass(layer, torch.randn(size[1], size[0], 64)) for size in (small, large)}
        yield row(f"LSTM, cost of ten times the {label}", (*small, 64, 64), interleave(work, ROUNDS))


PARTS = {
    "torch": lambda: against_torch("", rounds=3 * ROUNDS),  # the closest contest needs the most turns
    "odd": lambda: against_torch(", odd sizes", ODD_SHAPES),
    "inference": lambda: against_torch(", no gradients", train=False),
    "packed": packed,
    "jax": against_jax,
    "machine": against_the_machine,
    "user": users_cell,
    "scaling": scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--json", type=Path, help="also write the rows here")
    options = parser.parse_args()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    rows = []
    with elman.backend("compiled"):
        for part in options.parts:
            found = list(PARTS[part]())
            rows += found
            for group in dict.fromkeys(result["group"] for result in found):
                own = [result for result in found if result["group"] == group]
                ratios = [result["ratio"] for result in own]
                print(f"{group}: mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
                for result in own:
                    _, shape, ours, peer, ratio, *rates = result.values()
                    print(f"  {shape!s:22}{ours:9.2f} ms{peer:9.2f} ms{ratio:8.2f}", *rates, flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
