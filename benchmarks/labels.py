"""Accuracy of `elman train classify` and `elman train tag` with their defaults, on test data.

    python benchmarks/labels.py [ewt] [vowels] [motions] [names] [sentiment] [banking] [digits] [speakers]
                                [--seeds N] [--minutes M] [--threads N] [--keep FOLDER]

ewt trains on UD English EWT's training part, validates on its dev part and scores its test part. vowels and
motions use the UEA archive's splits, with the mean of 5 seeds. names (each once in its class) and sentiment
(the three files together) set a stratified fifth aside to score. banking is banking77. digits is the spoken
digits, causal, with takes 0-4 to score. speakers leaves out each of their six speakers in turn. --seeds runs at most
N of a case's seeds or speakers. The targets are for two cores.
"""

import argparse
import sys
import time
import timeit
from pathlib import Path

import numpy as np
from data import public
from sklearn.model_selection import train_test_split

import elman
from elman.data.options import ReadOptions


def lines(path):
    return [line.strip() for line in path.read_text("utf-8").split("\n") if line.strip()]


def fifth_aside(pairs):
    return train_test_split(pairs, test_size=0.2, stratify=[label for _, label in pairs], random_state=0)


def ewt():
    train, dev, test = (
        public("ud_english_ewt") / f"en_ewt-ud-{part}.conllu" for part in ("train", "dev", "test")
    )
    return "tag", train, test, [{"valid": dev}], 0.945


def archive(folder, name, target):
    train, test = (public(folder) / f"{name}_{part}.ts" for part in ("TRAIN", "TEST"))
    return "classify", train, test, [{"seed": seed} for seed in range(5)], target


def names():
    files = sorted(public("names").glob("*.txt"))
    pairs = [(name, path.stem) for path in files for name in dict.fromkeys(lines(path))]
    return "classify", *fifth_aside(pairs), [{}], None


def sentiment():
    files = sorted(public("sentiment").glob("*_labelled.txt"))
    pairs = [tuple(line.rsplit("\t", 1)) for path in files for line in lines(path)]
    return "classify", *fifth_aside(pairs), [{}], None


def banking():
    train, test = (public("banking77") / f"{part}.csv" for part in ("train", "test"))
    return "classify", train, test, [{"seed": seed} for seed in range(3)], 0.9


def clips(is_test):
    """The spoken digits to train on and to score, as (path, digit). `is_test` takes a speaker and a take."""
    parts = [], []
    for path in sorted(public("spoken_digits").glob("*.wav")):
        digit, speaker, take = path.stem.split("_")
        parts[is_test(speaker, int(take))].append((path, digit))
    return parts


def digits():
    runs = [{"causal": True, "seed": seed} for seed in range(3)]
    return "classify", *clips(lambda speaker, take: take < 5), runs, 0.98


def speakers():
    names = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")
    runs = [
        {"causal": True, "data": clips(lambda speaker, take, name=name: speaker == name)} for name in names
    ]
    return "classify", None, None, runs, 0.85


CASES = {
    "ewt": ewt,
    "vowels": lambda: archive("japanese_vowels", "JapaneseVowels", 0.9876),
    "motions": lambda: archive("basic_motions", "BasicMotions", 0.975),
    "names": names,
    "sentiment": sentiment,
    "banking": banking,
    "digits": digits,
    "speakers": speakers,
}


def run(name, keep, seeds, **options):
    """Prints one case's figures, and says whether it met its target. Without one, it must match the baseline."""
    task, train, test, runs, target = CASES[name]()
    ours, theirs, seconds = [], [], []
    for settings in runs[:seeds]:
        train, test = settings.pop("data", (train, test))
        began = time.perf_counter()
        model = elman.train(task, train, progress=False, **settings, **options)
        seconds.append(time.perf_counter() - began)
        if keep and not ours:
            keep.mkdir(parents=True, exist_ok=True)
            model.save(keep / f"{name}.elman")
        figures = model.evaluate(test)
        ours.append(figures["accuracy"])
        theirs.append(figures["baseline"]["accuracy"])
    latency = ""
    if task == "classify":
        one = model.saved.read(test, ReadOptions()).inputs[:1]
        calls = timeit.repeat(lambda: model.predict(one), number=1, repeat=200)
        latency = f"predict {1000 * np.median(calls):.2f} ms; "
    target = target or np.mean(theirs)
    met = np.mean(ours) >= target
    print(
        f"{name}: {np.mean(ours):.2%} ({', '.join(f'{one:.2%}' for one in ours)}) of {figures['count']:,} "
        f"{figures['unit']}; {figures['baseline']['name']} {np.mean(theirs):.2%}; "
        f"{np.mean(seconds):.0f} s and {model.training['epochs']:.1f} epochs a run; "
        f"ensemble of {model.info().get('ensemble', 1)}; {latency}"
        f"target {target:.2%} {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to save each case's first model")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}, not {', '.join(unknown)}")
    met = [
        run(name, options.keep, options.seeds, minutes=options.minutes, threads=options.threads)
        for name in options.cases
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
