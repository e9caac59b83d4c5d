"""`elman train regress` and `elman train tag` on sensors and sound, with their defaults, on test data.

    python benchmarks/sensors.py [turbofan] [occupancy] [effect] [--seeds N] [--minutes M] [--threads N]

turbofan   C-MAPSS FD001: the remaining life, capped at 125 cycles, at each test engine's last cycle.
occupancy  Whether anyone is in an office, on the two test files, beside logistic regression.
effect     Two speakers' digits through an overdrive between two filters, scored on a third speaker.

Figures are the means over the seeds. The targets are for two cores.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from data import public
from scipy.signal import butter, lfilter

import elman

CAP = 125


def engines(part):
    names = ["unit", "cycle", *(f"setting{n}" for n in range(1, 4)), *(f"sensor{n}" for n in range(1, 22))]
    frame = pd.read_csv(public(f"turbofan/{part}_FD001.txt"), sep=r"\s+", names=names)
    left = frame.groupby("unit").cycle.transform("max") - frame.cycle
    if part == "train":
        return frame.assign(rul=left.clip(upper=CAP))
    after = np.loadtxt(public("turbofan/RUL_FD001.txt"))[frame.unit - 1]
    return frame.assign(rul=np.where(left == 0, after.clip(max=CAP), np.nan))


def turbofan(folder):
    return (
        "regress",
        engines("train"),
        {"target": "rul"},
        [engines("test")],
        "rmse",
        lambda ours, _: ours <= 12,
    )


def occupancy(folder):
    train, *tests = (public(f"occupancy/data{part}.txt") for part in ("training", "test", "test2"))

    def met(ours, theirs):
        return ours >= theirs["logistic regression"]

    return "tag", train, {"target": "Occupancy"}, tests, "accuracy", met


def effect(folder):
    def pair(name, speakers):
        clips = [path for one in speakers for path in sorted(public("spoken_digits").rglob(f"*_{one}_*.wav"))]
        dry = np.concatenate([soundfile.read(path)[0] for path in clips[::3]])
        driven = np.tanh(25 * lfilter(*butter(1, 400, "high", fs=8000), dry) + 0.3) - np.tanh(0.3)
        paths = [folder / f"{name}_{kind}.wav" for kind in ("dry", "wet")]
        for path, samples in zip(paths, (dry, 0.5 * lfilter(*butter(2, 2000, fs=8000), driven)), strict=True):
            soundfile.write(path, samples, 8000)
        return paths

    train, test = pair("train", ["jackson", "nicolas"]), pair("test", ["george"])
    return "regress", train, {}, [test], "esr", lambda ours, theirs: ours < min(theirs.values())


def run(case, seeds, **options):
    with tempfile.TemporaryDirectory() as folder:
        task, train, roles, tests, score, meets = case(Path(folder))
        began = time.perf_counter()
        models = [
            elman.train(task, train, seed=seed, progress=False, **roles, **options) for seed in range(seeds)
        ]
        seconds, record = (time.perf_counter() - began) / seeds, models[0].training
        steps, members = record["steps"], record.get("ensemble", 1)
        print(f"{case.__name__}: {seconds:.0f} s a run, {steps:,} steps, an ensemble of {members}")
        met = True
        for test in tests:
            figures = [model.evaluate(test) for model in models]
            ours, first = [one[score] for one in figures], figures[0]
            theirs = {one["name"]: one[score] for one in (first["baseline"], *first["other_baselines"])}
            met &= bool(meets(np.mean(ours), theirs))
            print(
                f"  {score} {np.mean(ours):.4g} ({', '.join(f'{one:.4g}' for one in ours)})",
                *(f"{name} {value:.4g}" for name, value in theirs.items()),
                sep="; ",
            )
    print(f"  target {'met' if met else 'MISSED'}", flush=True)
    return met


def main():
    cases = {one.__name__: one for one in (turbofan, occupancy, effect)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    if unknown := set(given.cases) - set(cases):
        parser.error(f"the cases are {', '.join(cases)}, not {', '.join(unknown)}")
    met = [
        run(cases[name], given.seeds, minutes=given.minutes, threads=given.threads) for name in given.cases
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
