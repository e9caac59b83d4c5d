"""How long `elman --help` takes, beside an empty Python process. The target is 0.3 s.

python benchmarks/startup.py
"""

import statistics
import subprocess
import sys
import time

TARGET = 0.3
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "elman --help": [sys.executable, "-m", "elman", "--help"],
    "elman train --help": [sys.executable, "-m", "elman", "train", "--help"],
}


def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main():
    rounds = [{name: seconds(command) for name, command in COMMANDS.items()} for _ in range(11)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in COMMANDS}
    for name, median in medians.items():
        print(f"{name:20} {median:.3f} s (median of {len(rounds)})")
    met = medians["elman --help"] < TARGET
    print(f"target for elman --help, {TARGET} s: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
