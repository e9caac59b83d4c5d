"""Training speed on a CUDA GPU, beside cuDNN and a Python loop. It needs the gpu extra.

    python benchmarks/gpu.py [--precision tf32|float32|bfloat16]

The targets, for an H100 at torch's default precision (tf32):
a user's own cell at 10x a Python loop and within 2x of cuDNN's LSTM (B=64, T=512, H=128 to 1024), and
minGRU at 10x cuDNN's GRU (T=4096). Every contender gets the same precision.
"""

import argparse
import statistics
import sys
import time

import torch
from torch.nn.functional import linear as project

import elman
from elman.ops import linear, sigmoid, tanh, vector

ROUNDS = 7
HIDDEN = (128, 256, 512, 1024)


@elman.cell
def mgu(x, h):
    """Two products in a row at each step."""
    f = sigmoid(linear("f", x, h))
    n = tanh(linear("n", x, f * h))
    return (1 - f) * h + f * n


def mgu_loop(x, w):
    """As a careful user would write it: the input's products are made once, outside the loop."""
    given = project(x, torch.cat([w["f_weight0"], w["n_weight0"]]), torch.cat([w["f_bias"], w["n_bias"]]))
    h, ys = x.new_zeros(len(x), len(w["f_bias"])), []
    for f, n in zip(*(part.unbind(1) for part in given.chunk(2, -1)), strict=True):
        f = torch.addmm(f, h, w["f_weight1"].T).sigmoid()
        n = torch.addmm(n, f * h, w["n_weight1"].T).tanh()
        h = (1 - f) * h + f * n
        ys.append(h)
    return torch.stack(ys, 1)


@elman.cell
def peep(x, h, c):
    """As many weights as an LSTM, with a peephole that cuDNN does not have."""
    i, f, g, o = (linear(name, x, h) for name in "ifgo")
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o + vector("p", (-0.1, 0.1)) * c) * tanh(c), c


def peep_loop(x, w):
    first, second, bias = (
        torch.cat([w[f"{g}_{part}"] for g in "ifgo"]) for part in ("weight0", "weight1", "bias")
    )
    h = c = x.new_zeros(len(x), len(w["p"]))
    ys, second = [], second.T
    for given in project(x, first, bias).unbind(1):
        i, f, g, o = torch.addmm(given, h, second).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = (o + w["p"] * c).sigmoid() * c.tanh()
        ys.append(h)
    return torch.stack(ys, 1)


def ours(cell, H, precision):
    layer = elman.nn.Recurrent(cell, H, H, device="cuda")

    def run(x):
        with elman.backend("compiled"), torch.autocast("cuda", torch.bfloat16, precision == "bfloat16"):
            return layer(x)[0]

    return run, list(layer.parameters()), layer


def python_loop(loop, layer, precision):
    weights = {name.removesuffix("_l0"): weight for name, weight in layer.named_parameters()}

    def run(x):
        with torch.autocast("cuda", torch.bfloat16, precision == "bfloat16"):
            return loop(x, weights)

    return run, list(weights.values())


def cudnn(kind, H, precision):
    """Time-major, the layout that cuDNN works in. Under autocast torch chooses its 16-bit type."""
    layer = kind(H, H, device="cuda")

    def run(x):
        with torch.autocast("cuda", torch.bfloat16, precision == "bfloat16"):
            return layer(x.view(x.shape[1], x.shape[0], H))[0]

    return run, list(layer.parameters())


def milliseconds(contenders, x):
    """Each one's median wall time for the output and all gradients, taking turns.

    A turn is two calls, and the first does not count: it pays for what the last contender left behind.
    """
    times = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, (run, weights) in (item for item in contenders.items() for _ in range(2)):
            torch.cuda.synchronize()
            began = time.perf_counter()
            y = run(x)
            torch.autograd.grad(y, [x, *weights], y.detach())
            torch.cuda.synchronize()
            times[name].append(1000 * (time.perf_counter() - began))
    return [statistics.median(taken[3::2]) for taken in times.values()]


def own_cells(precision):
    print(
        "| Cell | H | elman, ms | Python loop, ms | cuDNN LSTM, ms | Loop / elman | elman / cuDNN | Target |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for cell, loop in ((mgu, mgu_loop), (peep, peep_loop)):
        for H in HIDDEN:
            x = torch.randn(64, 512, H, device="cuda", requires_grad=True)
            *mine, layer = ours(cell, H, precision)
            peer = python_loop(loop, layer, precision)
            tolerance = {"float32": 1e-4, "tf32": 5e-3, "bfloat16": 5e-2}[precision]
            torch.testing.assert_close(mine[0](x), peer[0](x).float(), rtol=0, atol=tolerance)
            a, b, c = milliseconds(
                {"elman": mine, "loop": peer, "cudnn": cudnn(torch.nn.LSTM, H, precision)}, x
            )
            met = b / a >= 10 and a / c <= 2
            print(
                f"| {cell.name} | {H} | {a:.2f} | {b:.0f} | {c:.2f} | {b / a:.1f} | {a / c:.2f} | {verdict(met)} |"
            )
            yield met


def scans(precision):
    print("\n| B | H | minGRU, ms | cuDNN GRU, ms | cuDNN / elman | Target |")
    print("|---|---|---|---|---|---|")
    for B in (1, 8, 64):
        for H in HIDDEN:
            x = torch.randn(B, 4096, H, device="cuda", requires_grad=True)
            mine = ours(elman.cells.mingru, H, precision)[:2]
            a, b = milliseconds({"elman": mine, "cudnn": cudnn(torch.nn.GRU, H, precision)}, x)
            print(f"| {B} | {H} | {a:.2f} | {b:.1f} | {b / a:.1f} | {verdict(b / a >= 10)} |")
            yield b / a >= 10


def verdict(met):
    return "met" if met else "MISSED"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--precision", choices=("tf32", "float32", "bfloat16"), default="tf32")
    precision = parser.parse_args().precision
    if not torch.cuda.is_available():
        parser.error(f"this needs a CUDA GPU, and torch {torch.__version__} finds none")
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    versions = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {versions}, {precision}\n")
    return 0 if all([*own_cells(precision), *scans(precision)]) else 1


if __name__ == "__main__":
    sys.exit(main())
