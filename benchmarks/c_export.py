"""Exported C against the stream's `feed`: one thread, batch 1.

python benchmarks/c_export.py [COMPILER]
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from streaming import random_model, seconds, verdict

import elman

SIZES = ((1, 8), (8, 16), (16, 32), (32, 64), (64, 128))
TARGETS = {"-O3 -march=native": 1.2, "-O2": 2.5}
STEPS, ROUNDS = 4000, 15
STEP_BY_STEP = """#include "net.c"
void steps(net_state *state, const float *x, float *y, int count)
{
    void (*volatile step)(net_state *, const float *, float *) = net_step; /* a real call, as from another file */
    for (int t = 0; t < count; t++) step(state, x + t * NET_INPUTS, y + t * NET_OUTPUTS);
}
"""


def contestants(model, xs, compiler, folder):
    """Functions that give the outputs from an empty state: the stream, then `process` and `step` for each build."""
    stream, state = model.stream(), np.zeros(1024, np.float32)
    ys = np.zeros_like(stream.feed(xs))

    def feed():
        stream.reset()
        return stream.feed(xs)

    def native(library, name):
        def run():
            library.net_reset(state.ctypes)
            getattr(library, name)(state.ctypes, xs.ctypes, ys.ctypes, len(xs))
            return ys

        return run

    yield feed
    model.export(folder / "net.c")
    (folder / "main.c").write_text(STEP_BY_STEP)
    for at, flags in enumerate(TARGETS):
        command = [
            compiler,
            "-std=c99",
            *flags.split(),
            "-shared",
            "-fPIC",
            "main.c",
            "-o",
            f"{at}.so",
            "-lm",
        ]
        subprocess.run(command, cwd=folder, check=True)
        library = ctypes.CDLL(str(folder / f"{at}.so"))
        yield from (native(library, name) for name in ("net_process", "steps"))


def main(compiler="cc"):
    print(f"microseconds a step; medians of {ROUNDS} interleaved runs of {STEPS} steps; C as process / step")
    ratios = []
    for cell, (D, H) in ((cell, sizes) for cell in (elman.cells.gru, elman.cells.lstm) for sizes in SIZES):
        xs = np.random.default_rng(0).standard_normal((STEPS, D), np.float32)
        with tempfile.TemporaryDirectory() as folder:
            functions = list(contestants(random_model(cell, D, H), xs, compiler, Path(folder)))
        for function in functions[1:]:
            np.testing.assert_allclose(function(), functions[0](), atol=1e-5)
        feed, *times = np.median([list(map(seconds, functions)) for _ in range(ROUNDS)], 0) / STEPS * 1e6
        ratios.append(np.reshape(times, (-1, 2)) / feed)
        builds = zip(TARGETS, times[::2], times[1::2], strict=True)
        print(
            f"{cell.name:4} {D:2} {H:3}  feed {feed:5.2f}",
            *(f" {one}: {a:5.2f} / {b:5.2f}" for one, a, b in builds),
        )
    means, worsts = np.exp(np.log(ratios).mean(0)), np.max(ratios, 0)
    results = [
        verdict(
            f"{flags}: process takes {mean[0]:.2f}x the stream's time, at worst {worst[0]:.2f}x "
            f"(step {mean[1]:.2f}x and {worst[1]:.2f}x); target {target}x",
            worst[0] <= target,
        )
        for (flags, target), mean, worst in zip(TARGETS.items(), means, worsts, strict=True)
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
