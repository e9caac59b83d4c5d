"""Test loss on the last tenth of tiny Shakespeare, after `elman train text` with its defaults on the rest.

    python benchmarks/shakespeare.py --minutes 3 [--dev] [-o MODEL] [further options of elman train]

Training never sees the last tenth, and holds out its own validation text. `elman eval` scores the tenth as one
stream, with the state carried. `--dev` does the same within the first 90%, for choosing settings. The time is the
whole training process's. The target is for two cores.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from command import run_elman
from data import public

TARGETS = {3: 1.45}  # minutes: nats a character


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--dev", action="store_true", help="leave the test part alone")
    parser.add_argument("-o", "--output", help="keep the model here")
    options, further = parser.parse_known_args()
    text = public("tinyshakespeare/input.txt").read_text("utf-8")
    if options.dev:
        text = text[: int(0.9 * len(text))]
    cut = int(0.9 * len(text))

    with tempfile.TemporaryDirectory() as folder:
        train, test = Path(folder, "train.txt"), Path(folder, "test.txt")
        train.write_text(text[:cut], "utf-8")
        test.write_text(text[cut:], "utf-8")
        model = options.output or Path(folder, "plays.elman")
        run, used = run_elman("train", "text", train, "-o", model, "--minutes", options.minutes, *further)
        scores, _ = run_elman("eval", model, test, "--train", train)

    print("{cell}, {layers} x {hidden} units, {parameters:,} parameters".format(**run))
    print(f"{used.seconds:.1f} s, {run['steps']:,} steps, {run['epochs']:.1f} epochs")
    print("validation loss {valid_loss:.4f} on {valid_tokens:,} characters".format(**run))
    name = "dev" if options.dev else "test"
    print(
        f"{name} loss {scores['loss']:.4f} nats ({scores['bits']:.3f} bits) on {scores['count']:,} characters"
    )
    print("{name} baseline {loss:.4f}".format(**scores["baseline"]))
    target = TARGETS.get(options.minutes)
    if target is None or options.dev:
        return 0
    met = scores["loss"] <= target and used.seconds <= 60 * options.minutes
    print(f"target, {target:.2f} in {options.minutes:g} minutes: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
