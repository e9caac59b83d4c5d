"""Validation loss on tiny Shakespeare after `elman train text` with its defaults.

    python benchmarks/shakespeare.py --minutes 3 [-o MODEL] [further options of elman train]

Training holds out the last tenth of the file. `elman eval` then scores that tenth as one stream, with the
state carried. The time is the whole process's. The targets are for two cores.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from command import run_elman
from data import public

TARGETS = {3: 1.50, 10: 1.47}  # minutes: nats a character


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("-o", "--output", help="keep the model here")
    options, further = parser.parse_known_args()
    source = public("tinyshakespeare/input.txt")
    text = source.read_text("utf-8")

    with tempfile.TemporaryDirectory() as folder:
        model, last_tenth = options.output or Path(folder, "plays.elman"), Path(folder, "valid.txt")
        last_tenth.write_text(text[int(0.9 * len(text)) :], "utf-8")
        run, used = run_elman("train", "text", source, "-o", model, "--minutes", options.minutes, *further)
        scores, _ = run_elman("eval", model, last_tenth)

    print("{cell}, {layers} x {hidden} units, {parameters:,} parameters".format(**run))
    print(f"{used.seconds:.1f} s, {run['steps']:,} steps, {run['epochs']:.1f} epochs")
    print(f"loss {scores['loss']:.4f} nats ({scores['bits']:.3f} bits) on {scores['count']:,} characters")
    print("{name} baseline {loss:.4f}".format(**scores["baseline"]))
    target = TARGETS.get(options.minutes)
    if target is None:
        return 0
    met = scores["loss"] <= target and used.seconds <= 60 * options.minutes
    print(f"target, {target:.2f} in {options.minutes:g} minutes: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
