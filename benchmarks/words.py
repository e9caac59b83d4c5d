"""Word models with their defaults: perplexity on the Penn Treebank, and the memory that a large corpus takes.

    python benchmarks/words.py ptb --minutes 10 [--keep FOLDER] [further options of elman train]
    python benchmarks/words.py memory [--megabytes 1000] [--tokens char word bpe]

`ptb` trains on the usual training part, and `elman eval` scores the other two, each as one stream. The time is
the whole process's, and the targets are for two cores. `memory` generates a text of two million different
words and over 256 different characters, trains a few steps on it, and reports the process's peak.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from command import run_elman
from data import public

TARGETS = {10: 130, 60: 90}  # minutes: test perplexity
MAX_MEMORY = 2048  # MiB


def ptb(options, further, folder):
    train, valid, test = (public("ptb") / f"ptb.{part}.txt" for part in ("train", "valid", "test"))
    model = (options.keep or folder) / "ptb.elman"
    budget = ["--steps", options.steps] if options.steps else ["--minutes", options.minutes]
    run, used = run_elman(
        "train", "text", train, "--tokens", "word", "--valid", valid, "-o", model, *budget, *further
    )
    print("{cell}, {layers} x {hidden} units, {parameters:,} parameters, dropout {dropout:.2f}".format(**run))
    print(f"{used.seconds:.1f} s, {run['steps']:,} steps, {run['epochs']:.1f} epochs")
    for name, path in {"validation": valid, **({} if options.steps else {"test": test})}.items():
        scores, _ = run_elman("eval", model, path, "--train", train)
        baseline = "{name} {perplexity:.1f}".format(**scores["baseline"])
        print(f"{name} perplexity {scores['perplexity']:.1f} on {scores['count']:,} words ({baseline})")
    # A target for a longer run is met by a shorter one that reaches it.
    minutes = min((limit for limit in TARGETS if limit >= options.minutes), default=None)
    if options.steps or minutes is None:
        return True
    met = scores["perplexity"] <= TARGETS[minutes] and used.seconds <= 60 * minutes
    print(f"target, {TARGETS[minutes]} in {minutes} minutes: {'met' if met else 'MISSED'}")
    return met


def generate(path, megabytes):
    """Words whose frequencies follow Zipf's law. One letter in 500 is not ASCII."""
    import numpy as np

    random, count = np.random.default_rng(0), 2_000_000
    letters = random.integers(ord("a"), ord("z") + 1, (count, 9), np.uint32)
    rare = random.random(letters.shape) < 0.002
    letters[rare] = random.integers(0x4E00, 0x4E00 + 3000, rare.sum())
    letters[np.arange(9) > 1 + np.log10(np.arange(1, count + 1))[:, None]] = 0  # common words are short
    words = np.array([f" {word}".encode() for word in letters.view("U9")[:, 0].tolist()], object)
    words[0] = b"\n"
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(b"".join(words[(count ** random.random(500_000)).astype(int) - 1].tolist()))


def memory(options, further, folder):
    from multiprocessing import Process

    corpus, met = folder / "corpus.txt", True
    # Apart, since a child's peak starts from the size of its parent.
    maker = Process(target=generate, args=(corpus, options.megabytes))
    maker.start()
    maker.join()
    for tokens in options.tokens:
        size = ["--hidden", 256, "--steps", options.steps or 5]
        run, used = run_elman(
            "train", "text", corpus, "--tokens", tokens, "-o", folder / "m.elman", *size, *further
        )
        peak = used.mebibytes
        print(
            f"{corpus.stat().st_size / 1e6:,.0f} MB as {run['train_tokens']:,} tokens of {tokens} "
            f"({run['vocabulary_size']:,} different): peak {peak:,.0f} MiB, "
            f"{used.cpu_seconds:.0f} s of CPU",
            flush=True,
        )
        met &= peak <= MAX_MEMORY
    if options.megabytes >= 1000:
        print(f"target, 1 GB within {MAX_MEMORY:,} MiB: {'met' if met else 'MISSED'}")
    return met


def main():
    parts = {"ptb": ptb, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--steps", type=int, help="a trial instead, which leaves the test part alone")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the model here")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--tokens", nargs="+", default=["char", "word", "bpe"], help="for memory")
    options, further = parser.parse_known_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        met = [parts[name](options, further, Path(folder)) for name in options.parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
