"""The measurements of docs/claims.md that take more than one command.

    python benchmarks/claims.py [PART ...] [--device D]

Training goes by steps, so only `speed` depends on the machine, and it alone uses --device.
"""

import argparse
import statistics
import time

import numpy as np
import torch
from data import public

import elman
from elman.analysis.trip.generators import recall
from elman.analysis.trip.report import against_chance, describe
from elman.cli.figures import print_figures
from elman.models.backbone import build_backbone
from elman.models.config import BackboneConfig, BaselineBackbone


def weights(module):
    return sum(weight.numel() for weight in module.parameters())


def parameters(_):
    """The weights of one layer of 64 units that can see a whole sequence."""
    for length in (10, 100, 1000):
        cores = {
            "lstm": elman.cells.lstm,
            "transformer, rotary": BaselineBackbone("transformer", "rotary", length),
            "transformer, learned": BaselineBackbone("transformer", "learned", length),
            "feedforward": BaselineBackbone("feedforward", window=length),
        }
        counts = {
            name: weights(build_backbone(core, 64, BackboneConfig(64, 1))) for name, core in cores.items()
        }
        print(f"T={length}:", "; ".join(f"{name} {count:,}" for name, count in counts.items()))


def position(_):
    """One symbol in 512 steps of noise, asked for at the end. It is at position 5 in training, and then moves."""

    def placed(distance, rng):
        inputs = rng.integers(8, 16, 512)
        inputs[511 - distance] = symbol = rng.integers(8)
        return inputs, symbol

    options = {
        "hidden": 16,
        "steps": 600,
        "distances": 511 - 5,
        "test_distances": [511 - 6, 511 - 50, 511 - 500],
    }
    for row in elman.trip(placed, cell="gru,lstm,feedforward", progress=False, **options):
        print(describe(row))
        for test in row["unseen"]:
            print(f"  position {511 - test['distance']}: {against_chance(test)}")


def anywhere(_):
    """Recall over 20 steps, trained with the symbol anywhere in the first 100 positions, and tested at 500."""

    def scattered(distance, rng, start):
        return recall(distance, rng, start=start if start >= 100 else int(rng.integers(100)))

    for row in elman.trip(scattered, cell="gru,lstm", distances=20, steps=2000, progress=False):
        print(
            describe(row),
            *(f"  position 500: {against_chance(test)}" for test in row["unseen"][-1:]),
            sep="\n",
        )


def shift(_):
    """An input, and the same after 100 steps of zeros: the largest difference of the outputs, over their size."""
    layers = {
        "LSTM without biases": elman.nn.LSTM(8, 64, bias=False),
        "LSTM": elman.nn.LSTM(8, 64),
        "LSTM, chrono 1000": elman.nn.LSTM(8, 64).initialize("chrono", longest_lag=1000),
    }
    x = torch.randn(200, 32, 8)
    for name, layer in layers.items():
        with torch.no_grad():
            y, later = layer(x)[0], layer(torch.cat([torch.zeros(100, 32, 8), x]))[0][100:]
        gaps = (y - later).abs().amax((1, 2)) / y.abs().max()
        print(f"{name}:", ", ".join(f"{gaps[step - 1]:.1g} at step {step}" for step in (1, 10, 50, 200)))


def decay(_):
    """Character models of tiny Shakespeare: the gradient that reaches the state k steps back."""
    text = public("tinyshakespeare/input.txt")
    for cell in ("rnn", "lstm"):
        model = elman.train("text", text, cell=cell, hidden=96, batch=32, steps=1000, progress=False)
        found = model.probe(text, window=128)
        norms = ", ".join(f"{found['gradient']['norm'][k]:.1e} at {k}" for k in (10, 20, 40, 80))
        print(
            f"{cell}: loss {model.training['valid_loss']:.2f}, {found['decay']}, gamma {found['gamma']:.2f}, "
            f"1% at {found['effective_context']} steps; {norms}"
        )


def path(_):
    """Untrained layers: the gradient of the last output at the input k steps back, as a share of that at k = 0."""
    for T in (101, 1001):
        for core in (elman.cells.lstm, BaselineBackbone("transformer", window=T)):
            x = torch.randn(8, T, 64, requires_grad=True)
            y = build_backbone(core, 64, BackboneConfig(64, 1))(x)[0][:, -1]
            norms = torch.autograd.grad(y, x, torch.randn_like(y))[0].double().norm(dim=2).mean(0).flip(0)
            shares = ", ".join(f"{norms[k] / norms[0]:.1e} at {k}" for k in (1, 10, 100, 1000) if k < T)
            print(f"{core.name}, T={T}: {shares}")


def reversal(_):
    """An LSTM encoder-decoder reverses 4 to 24 digits, with attention and without."""
    rng = np.random.default_rng(0)
    numbers = ["".join(map(str, rng.integers(10, size=rng.integers(4, 25)))) for _ in range(31_000)]
    pairs = [(number, number[::-1]) for number in numbers]
    for attention in ("none", None):
        options = {"cell": "lstm", "hidden": 64, "layers": 1, "batch": 32, "steps": 1000, "tokens": "char"}
        model = elman.train(
            "translate", pairs[1200:], valid=pairs[1000:1200], attention=attention, progress=False, **options
        )
        print(f"\n{'without' if attention else 'with'} attention: {model}")
        print_figures("translate", model.evaluate(pairs[:1000], beam=1))


def pairs(_):
    """Associative recall over 10 steps at equal weights: the pairs double until a run is not solved."""
    for cell, hidden in (("lstm", 47), ("gru", 55), ("deltanet", 32)):
        (size,) = elman.size(cell, hidden=hidden)
        print(f"{cell}: a state of {size['state_bytes'] // 4:,} numbers")
        for items in (2, 4, 8, 16, 32, 64):
            options = {"hidden": hidden, "items": items, "distances": 10, "steps": 2000, "threads": 1}
            (row,) = elman.trip("associative_recall", cell=cell, progress=False, **options)
            print(f"  {describe(row)}, {row['weights']:,} weights", flush=True)
            if row["verdict"] != "solved":
                break


def speed(device):
    """Forward plus backward over 1,000 steps, at about equal weights. The layers take turns: medians of seven."""
    layers = {
        "transformer": build_backbone(
            BaselineBackbone("transformer", window=1000), 128, BackboneConfig(128, 1)
        ),
        "elman lstm": build_backbone(elman.cells.lstm, 128, BackboneConfig(176, 1)),
        "torch.nn.LSTM": torch.nn.LSTM(128, 176, batch_first=True),
        "torch.nn.GRU": torch.nn.GRU(128, 210, batch_first=True),
    }
    for batch in (1, 16):
        x, times = torch.randn(batch, 1000, 128, device=device), {name: [] for name in layers}
        for _ in range(1 + 7):
            for name, layer in layers.items():
                began = time.perf_counter()
                layer.to(device)(x)[0].square().mean().backward()
                next(layer.parameters()).grad.sum().item()  # waits for a GPU
                times[name].append(time.perf_counter() - began)
        medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        for name, seconds in medians.items():
            print(
                f"batch {batch}, {name}, {weights(layers[name]):,} weights: {1000 * seconds:.1f} ms, "
                f"{seconds / medians['transformer']:.2f} times the transformer's"
            )


def main():
    parts = {
        part.__name__: part
        for part in (parameters, position, anywhere, shift, decay, path, reversal, pairs, speed)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; default: all")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in given.parts or parts:
        print(f"\n{name}. {parts[name].__doc__}", flush=True)
        torch.manual_seed(0)
        parts[name](given.device)


if __name__ == "__main__":
    main()
