"""BLEU-4 of `elman train caption` with its defaults, on Flickr8k's 1,000 test images with five references.

    python benchmarks/captions.py [attend] [step] [init] [--minutes M] [--threads N] [--keep FOLDER]

Each part is a value of --condition. It trains on the 6,000 training images and validates on the dev images.
The minutes do not count the images' features, which the first run computes and caches. The target, on two
cores, is 18 within 20 minutes.
"""

import argparse
import sys
import time
from pathlib import Path

from data import public

import elman

CONDITIONS = ("attend", "step", "init")
TARGET = 18


def show(name, scores):
    loss = f"  loss {scores['loss']:.3f}" if "loss" in scores else ""
    print(f"  {name:18}BLEU-4 {scores['bleu']:5.2f}  chrF {scores['chrf']:5.2f}{loss}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(CONDITIONS)}; default: attend")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--steps", type=int, help="in place of --minutes")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--score", choices=["test", "valid"], default="test")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the models here")
    arguments = parser.parse_args()
    budget = {"steps": arguments.steps} if arguments.steps else {"minutes": arguments.minutes}
    missed = False
    for condition in arguments.parts or CONDITIONS[:1]:
        began = time.monotonic()
        options = {
            "valid": public("flickr8k/valid.csv"),
            "condition": condition,
            "threads": arguments.threads,
        }
        model = elman.train("caption", public("flickr8k/train.csv"), **options, **budget)
        minutes = (time.monotonic() - began) / 60
        if arguments.keep:
            arguments.keep.mkdir(parents=True, exist_ok=True)
            model.save(arguments.keep / f"flickr8k-{condition}.elman")
        figures = model.evaluate(public(f"flickr8k/{arguments.score}.csv"))
        print(
            f"{condition}: {minutes:.1f} minutes, {model.training['epochs']:.1f} epochs, "
            f"{model.info()['parameters']:,} parameters; {figures['count']:,} {arguments.score} images got "
            f"{figures['different_outputs']:,} different captions; target {TARGET}"
        )
        show("model", figures)
        for other in (figures["baseline"], *figures["other_baselines"]):
            show(other["name"], other)
        missed |= figures["bleu"] < TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
