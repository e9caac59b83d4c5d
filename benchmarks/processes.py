"""Training speed of two one-thread processes under torchrun, against one. The target is 1.7x on two cores.

    python benchmarks/processes.py [--turns 3] [--steps 300]

Both train an LSTM of 256 units on tiny Shakespeare. Speed is characters a second between the first and the last
line of `--log`, so it leaves out start-up. By default each process gets 32 rows; "one batch" splits 32 in two.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from data import public

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
CONTENDERS = {"one process": ([], 32), "two": (TORCHRUN, 64), "two, one batch": (TORCHRUN, 32)}
WINDOW = 32
TARGET = 1.7


def speed(launcher, batch, steps, folder):
    log = Path(folder, "curve.jsonl")
    command = (
        [sys.executable, *launcher, "-m", "elman", "--"] if launcher else [sys.executable, "-m", "elman"]
    )
    command += ["train", "text", public("tinyshakespeare/input.txt"), "-o", Path(folder, "model.elman")]
    command += [f"--log={log}", f"--steps={steps}", f"--batch={batch}", f"--window={WINDOW}"]
    subprocess.run([*command, "--hidden=256", "--threads=1", "--device=cpu"], check=True, capture_output=True)
    _, first, *_, last = map(json.loads, log.read_text().splitlines())
    return (last["step"] - first["step"]) * batch * WINDOW / (last["seconds"] - first["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    speeds = {name: [] for name in CONTENDERS}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(options.turns):
            for name, contender in CONTENDERS.items():
                speeds[name].append(speed(*contender, options.steps, folder))
    ratios = {name: median(each) / median(speeds["one process"]) for name, each in speeds.items()}
    for name, each in speeds.items():
        print(f"{name:16}{median(each):9,.0f} characters/s  {ratios[name]:.2f}x")
    print(f"target, {TARGET}x: {'met' if ratios['two'] >= TARGET else 'MISSED'}")
    return 0 if ratios["two"] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
