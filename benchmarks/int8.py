"""int8 against float32 and onnxruntime's quantised LSTM: one thread, batch 1.

    python benchmarks/int8.py [MODEL]

MODEL is what `shakespeare.py -o MODEL` kept. Its test loss and size are then compared too.
"""

import logging
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from data import public
from onnxruntime.quantization import QuantType, quantize_dynamic
from streaming import peer_model, peer_session, seconds, verdict

import elman

UNITS, ROUNDS = (256, 512, 1024), 9


def quantised_peer(layer, folder):
    """A function that steps onnxruntime's DynamicQuantizeLSTM through some rows."""
    onnx.save(peer_model("LSTM", layer, 1), folder / "peer.onnx")
    quantize_dynamic(
        folder / "peer.onnx", folder / "peer8.onnx", per_channel=True, weight_type=QuantType.QInt8
    )
    model = onnx.load(folder / "peer8.onnx")
    assert "DynamicQuantizeLSTM" in [node.op_type for node in model.graph.node]
    session, names, zeros = peer_session(model)

    def steps(rows):
        h = c = zeros["h"]
        for x in rows:
            h, c = session.run(names, {"x": x[None, None], "h": h, "c": c})
        return h[0, 0]

    return steps


def stepper(model):
    stream = model.stream()

    def steps(rows):
        stream.reset()
        for x in rows:
            y = stream.step(x)
        return y

    return steps


def size_ratio(model, folder):
    model.save(folder / "large.elman")
    model.quantize().save(folder / "small.elman")
    return (folder / "small.elman").stat().st_size / (folder / "large.elman").stat().st_size


def layers(folder):
    gains, leads, sizes, errors = [], [], [], []
    print(f"microseconds a step, with as many inputs as units; medians of {ROUNDS} interleaved runs")
    for kind, H in ((kind, H) for kind in ("GRU", "LSTM") for H in UNITS):
        torch.manual_seed(0)
        layer = getattr(torch.nn, kind)(H, H)
        elman.save(layer, folder / "layer.elman")
        large = elman.load(folder / "layer.elman")
        small, xs = large.quantize(), np.random.default_rng(0).standard_normal((5000, H), np.float32)
        rows = list(xs[: 2**25 // H**2])
        ways = [stepper(large), stepper(small), *([quantised_peer(layer, folder)] if kind == "LSTM" else [])]
        exact, *others = (way(rows) for way in ways)
        off = ", ".join(f"{np.linalg.norm(y - exact) / np.linalg.norm(exact):.2%}" for y in others)
        rounds = [[seconds(lambda: way(rows)) for way in ways] for _ in range(ROUNDS)]  # noqa: B023
        full, ours, *peer = np.median(rounds, 0) / len(rows) * 1e6
        gains.append(full / ours)
        leads += [one / ours for one in peer]
        sizes.append(size_ratio(large, folder))
        if UNITS[0] == H:
            old, new = (model.stream().feed(xs)[-1] for model in (large, small))
            errors.append(np.linalg.norm(new - old) / np.linalg.norm(old))
        theirs = "".join(f"  onnxruntime int8 {one:6.1f}" for one in peer)
        print(
            f"{kind:4} {H:4}  float32 {full:6.1f}  int8 {ours:6.1f}  {full / ours:4.1f}x{theirs}  error {off}"
        )
    mean = statistics.geometric_mean(gains)
    return [
        verdict(
            f"against float32: geometric mean {mean:.1f}x, worst {min(gains):.1f}x; target 2.5x",
            min(gains) >= 2.5,
        ),
        verdict(
            f"against onnxruntime's int8: {min(leads):.2f}x to {max(leads):.2f}x; target 1x", min(leads) > 1
        ),
        verdict(f"file size: at most {max(sizes):.3f}; target 0.3", max(sizes) <= 0.3),
        verdict(
            f"error at step 5,000, {UNITS[0]} units: at most {max(errors):.2%}; target 3%", max(errors) < 0.03
        ),
    ]


def shakespeare(path, folder):
    text = public("tinyshakespeare/input.txt").read_text("utf-8")
    (folder / "test.txt").write_text(text[len(text) * 9 // 10 :])
    large = elman.load(path)
    old, new = (model.evaluate(folder / "test.txt")["loss"] for model in (large, large.quantize()))
    size = size_ratio(large, folder)
    return [
        verdict(
            f"test loss: {old:.4f} in float32, {new:.4f} in int8; target within 0.01", abs(new - old) < 0.01
        ),
        verdict(f"that model's file size: {size:.3f}; target 0.3", size <= 0.3),
    ]


def main(path=None):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        return 0 if all([*layers(Path(folder)), *(shakespeare(path, Path(folder)) if path else [])]) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
