"""Streaming against onnxruntime, and the start-up time and memory of `elman stream`. It needs Linux.

python benchmarks/streaming.py [speed] [start] [memory]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import elman
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer, Network, Step
from elman.runtime.network import linear as linear_layer
from elman.tasks import as_model

SIZES = ((16, 32), (64, 128), (128, 256))
STEPS, ROUNDS = 2000, 15
TARGETS = {"step": 3.0, "feed": 1.7}
GATES = {"GRU": (1, 0, 2), "LSTM": (0, 3, 1, 2)}  # where torch keeps each of ONNX's gates


def peer_model(kind, layer, steps):
    """onnxruntime at its best: one standard operator, constant weights, fixed shapes, no spare output."""
    from onnx import TensorProto, helper, numpy_helper

    D, H = layer.input_size, layer.hidden_size
    W, R, Wb, Rb = (
        np.concatenate([np.split(weight.detach().numpy(), len(GATES[kind]))[at] for at in GATES[kind]])[None]
        for weight in layer.parameters()
    )
    weights = {"W": W, "R": R, "B": np.concatenate([Wb, Rb], 1)}
    states = ["h", "c"] if kind == "LSTM" else ["h"]
    inputs = {"x": [steps, 1, D]} | {name: [1, 1, H] for name in states}
    outputs = ({"y": [steps, 1, 1, H]} if steps > 1 else {}) | {f"{name}1": [1, 1, H] for name in states}
    node = helper.make_node(
        kind,
        ["x", *weights, "", *states],
        [*outputs] if steps > 1 else ["", *outputs],
        hidden_size=H,
        **({"linear_before_reset": 1} if kind == "GRU" else {}),
    )
    ports = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in side.items()]
        for side in (inputs, outputs)
    )
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph([node], kind, *ports, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def peer_session(model):
    """The session, its outputs' names, and its initial states."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    zeros = {one.name: np.zeros(one.shape, np.float32) for one in session.get_inputs()[1:]}
    return session, [one.name for one in session.get_outputs()], zeros


def contestants(kind, D, H, folder):
    """For each measure, our way and the peer's to run the same rows from an empty state."""
    import torch

    torch.manual_seed(0)
    layer = getattr(torch.nn, kind)(D, H)
    elman.save(layer, folder / "layer.elman")
    stream = elman.load(folder / "layer.elman").stream()
    xs = np.random.default_rng(0).standard_normal((STEPS, D), np.float32)
    rows, peer_rows = list(xs), list(xs[:, None, None])
    (single, names, zeros), (whole, whole_names, _) = (
        peer_session(peer_model(kind, layer, n)) for n in (1, STEPS)
    )

    def our_steps():
        stream.reset()
        for x in rows:
            y = stream.step(x)
        return y

    def peer_steps():
        h = c = zeros["h"]
        if kind == "GRU":
            for x in peer_rows:
                (h,) = single.run(names, {"x": x, "h": h})
        else:
            for x in peer_rows:
                h, c = single.run(names, {"x": x, "h": h, "c": c})
        return h[0, 0]

    def our_feed():
        stream.reset()
        return stream.feed(xs)

    def peer_feed():
        return whole.run(whole_names, {"x": xs[:, None], **zeros})[0][:, 0, 0]

    return {"step": (our_steps, peer_steps), "feed": (our_feed, peer_feed)}


def seconds(function):
    began = time.process_time()
    function()
    return time.process_time() - began


def speed(folder):
    ratios = {measure: [] for measure in TARGETS}
    print(f"microseconds a step, one thread, batch 1; medians of {ROUNDS} interleaved runs of {STEPS} steps")
    for kind, (D, H) in ((kind, sizes) for kind in GATES for sizes in SIZES):
        for measure, pair in contestants(kind, D, H, folder).items():
            np.testing.assert_allclose(pair[0](), pair[1](), atol=1e-5)
            rounds = [[seconds(function) for function in pair] for _ in range(ROUNDS)]
            ours, peer = np.median(rounds, 0) / STEPS * 1e6
            ratios[measure].append(peer / ours)
            print(
                f"{measure} {kind:4} {D:3} {H:3}  elman {ours:6.2f}  onnxruntime {peer:6.2f}  {peer / ours:5.2f}x"
            )
    return [
        verdict(
            f"{measure}: geometric mean {mean:.2f}x, worst {min(found):.2f}x; target {TARGETS[measure]}x and 1x",
            mean >= TARGETS[measure] and min(found) >= 1,
        )
        for measure, found in ratios.items()
        for mean in [statistics.geometric_mean(found)]
    ]


def random_model(cell, D, H, layers=1, vocabulary=None):
    """A network with random weights, made without torch. With a vocabulary it is a character model."""

    def weight(*shape):
        return np.random.default_rng(shape).uniform(-0.1, 0.1, shape).astype(np.float32)

    def layer(inputs):
        weights = {name: weight(*shape) for name, shape in cell.sized(inputs, H).shapes.items()}
        return Layer((Step(cell.name, cell.sized(inputs, H), weights, H),))

    network = tuple(layer(H if at else D) for at in range(layers))
    if vocabulary is None:
        return as_model(Bundle("layer", Network(network)))
    V = len(vocabulary)
    network = Network((*network, linear_layer(weight(V, H), weight(V), "log_softmax")), weight(V, D))
    return as_model(Bundle("text", network, vocabulary, {"tokens": "char"}))


def first_output(model, text):
    """The seconds until the first line, with the input left open, and the peak resident MiB by then."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "elman", "stream", model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(text.encode())
        assert process.stdout.read(1) == b"{"
        elapsed = time.perf_counter() - began
        # Not getrusage, whose peak for a child starts from that of its parent.
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.communicate()
    return elapsed, int(status.split("VmHWM:")[1].split()[0]) / 1024


def start(folder):
    characters = ("\N{REPLACEMENT CHARACTER}", *map(chr, range(32, 127)))
    cases = {
        "characters, LSTM 2 x 512": (random_model(elman.cells.lstm, 128, 512, 2, characters), "a"),
        "rows, GRU 64 x 128": (random_model(elman.cells.gru, 64, 128), ",".join(["0.5"] * 64) + "\n"),
    }
    # pip compiles a package's bytecode as it installs; a checkout may be told never to.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    results = []
    for name, (model, text) in cases.items():
        model.save(folder / "model.elman")
        first_output(folder / "model.elman", text)  # warms the caches
        elapsed, peak = np.median([first_output(folder / "model.elman", text) for _ in range(9)], 0)
        figures = f"first output ({name}): {elapsed:.3f} s, {peak:.0f} MiB, medians of 9"
        results.append(verdict(f"{figures}; target 0.5 s and 150 MiB", elapsed < 0.5 and peak < 150))
    return results


def memory(folder):
    stream, x = random_model(elman.cells.lstm, 16, 32).stream(), np.ones(16, np.float32)
    resident = []
    for _ in range(100):
        for _ in range(100_000):
            stream.step(x)
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 1024)
    growth = max(resident) - resident[0]
    return [verdict(f"memory from step 100,000 to 10,000,000: {growth:+} KiB; target flat", growth < 256)]


def verdict(figures, met):
    print(f"{figures}: {'met' if met else 'MISSED'}")
    return met


def main(names):
    parts = {"speed": speed, "start": start, "memory": memory}
    if not parts.keys() >= {*names}:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ELMAN_CACHE"] = folder
        results = [met for name in names or parts for met in parts[name](Path(folder))]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
