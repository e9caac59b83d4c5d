"""Peak memory of a long pass, beside torch.nn's. Each is measured in a process of its own, on Linux."""

import subprocess
import sys
from pathlib import Path

B, D, H = 4, 64, 64


def status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def measure(package, T, train):
    """MiB that one pass adds to the process, which holds the layer and its input already."""
    import torch

    import elman

    torch.set_num_threads(2)
    layer = (elman.nn if package == "elman" else torch.nn).LSTM(D, H)

    def run(x):
        with torch.set_grad_enabled(train):
            y, _ = layer(x)
            if train:
                y.square().mean().backward()

    for warming in (torch.no_grad(), torch.enable_grad()):
        with warming:
            layer(torch.randn(8, B, D))
    run(torch.randn(8, B, D))
    x = torch.randn(T, B, D)
    before = status("VmRSS")
    run(x)
    print(status("VmHWM") - before, status("VmHWM"))


def main():
    print(f"LSTM, B={B}, D={D}, H={H}: MiB added by the pass (and the whole process's peak)")
    for label, T, train in (
        ("training", 10_000, True),
        ("training", 100_000, True),
        ("no gradients", 100_000, False),
    ):
        line = f"{label:13} T={T:<7} output {T * B * H * 4 / 2**20:4.0f}"
        for package in ("elman", "torch"):
            command = [sys.executable, __file__, package, str(T), str(train)]
            added, peak = map(float, subprocess.check_output(command, text=True).split())
            line += f"   {package} {added:5.0f} ({peak:4.0f})"
        print(line, flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True") if sys.argv[1:] else main()
