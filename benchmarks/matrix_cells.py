"""The matrix cells beside the best chunked or scanned torch form of each. Run nothing else meanwhile.

python benchmarks/matrix_cells.py [CELL...] [--memory]

A pass is forward and backward through the whole mixing layer, in float32 on 2 threads, with the same weights.
The peer runs at its best chunk size. Peak memory is measured on Linux, in a process for each figure.
benchmarks/first_use.py times compilation.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from memory import status

import elman
from elman.analysis.bench import interleave

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cell_peers import PEERS

SHAPES = ((1, 1024, 128), (8, 256, 256), (32, 128, 256), (4, 2048, 256))  # B, T, D
CHUNKS = {"deltanet": (32, 64, 128), "mamba": (0,), "mamba2": (32, 64, 128), "mlstm": (32, 64, 128)}


def ours(name, D):
    torch.manual_seed(0)
    return elman.nn.Recurrent(elman.cells.BUILT_IN[name], D, D)


def theirs(name, layer, chunk):
    peer, values = PEERS[name](layer.cell_weights(), layer.hidden_size, chunk)
    peer.module.load_state_dict(values)
    return peer


def training_pass(module, x):
    """A function that gives the output and the input's gradient, and computes every weight's too."""
    x = x.clone().requires_grad_()
    gradient = torch.randn(x.shape, generator=torch.Generator().manual_seed(1))

    def run():
        y = module(x)
        y = y[0] if isinstance(y, tuple) else y
        return y.detach(), torch.autograd.grad(y, [x, *module.parameters()], gradient)[0]

    return run


def speed(name, shape, rounds):
    """Our seconds, the peer's, and its best chunk size."""
    layer, x = ours(name, shape[2]), torch.randn(shape)
    peers = {chunk: training_pass(theirs(name, layer, chunk), x) for chunk in CHUNKS[name]}
    trial = interleave(peers, 1) if len(peers) > 1 else dict.fromkeys(peers, 0)
    chunk = min(trial, key=trial.get)
    work = {"elman": training_pass(layer, x), "peer": peers[chunk]}
    for found, expected in zip(work["elman"](), work["peer"](), strict=True):
        assert (found - expected).norm() < 1e-3 * expected.norm(), "the two compute different things"
    return *interleave(work, rounds).values(), chunk


def added_memory(name, who, chunk, B, T, D):
    """MiB that one pass adds to this process at its peak."""
    layer = ours(name, D)
    module = layer if who == "elman" else theirs(name, layer, chunk)
    training_pass(module, torch.randn(1, 128, D))()
    work = training_pass(module, torch.randn(B, T, D))
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cells", nargs="*", default=list(CHUNKS), help=", ".join(CHUNKS))
    parser.add_argument(
        "--shapes", type=int, nargs="+", default=range(len(SHAPES)), help="by position, from 0"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="also measure peak memory")
    parser.add_argument("--child", nargs=6, help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(2)
    if options.child:
        print(added_memory(*options.child[:2], *map(int, options.child[2:])))
        return
    for name in options.cells:
        ratios = []
        for shape in (SHAPES[at] for at in options.shapes):
            elman_seconds, peer_seconds, chunk = speed(name, shape, options.rounds)
            ratios.append(peer_seconds / elman_seconds)
            line = (
                f"{name:9}{shape!s:16} elman {1e3 * elman_seconds:7.1f} ms  peer {1e3 * peer_seconds:7.1f} ms"
            )
            line += f"  {ratios[-1]:5.2f}x  chunk {chunk or '-':>3}"
            for who in ("elman", "peer") * options.memory:
                command = [sys.executable, __file__, "--child", name, who, *map(str, (chunk, *shape))]
                line += f"  {who} {float(subprocess.check_output(command)):5.0f} MiB"
            print(line, flush=True)
        print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    with elman.backend("compiled"):
        main()
