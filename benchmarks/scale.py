"""Each task's time and peak memory on its usual data, and on ten times as much.

    python benchmarks/scale.py [TASK ...] [--copies 1 10] [--minutes M]

Every run trains one layer of 128 units for 100 steps, so what grows is the cost of the data: reading it, the
baseline and validation. With --minutes it trains with the defaults instead, which shows how much of a budget that
cost leaves. Then `eval` and `predict` run on test data that has grown as much. Figures are of whole processes.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from command import measure, run_elman
from copies import TASKS


def run(task, copies, budget, folder):
    with ProcessPoolExecutor(1) as apart:  # to keep this process small
        train, test, new = apart.submit(TASKS[task], folder, copies).result()
    model = folder / "model.elman"
    figures, used = run_elman("train", task, *train, *budget, "-o", model)
    uses = {"train": used, "eval": measure("eval", model, *test)[1]}
    if new:
        uses["predict"] = measure("predict", model, new)[1]
    cells = (f"{name} {use.seconds:5.1f} s {use.mebibytes:5,.0f} MiB" for name, use in uses.items())
    print(f"{task:9} x{copies:<3}{figures['steps']:6,} steps", *cells, sep="   ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)}; default: all")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10], choices=range(1, 27), metavar="N")
    parser.add_argument("--minutes", type=float)
    given = parser.parse_args()
    if unknown := set(given.tasks) - TASKS.keys():
        parser.error(f"no such task: {', '.join(unknown)}")
    budget = ["--minutes", given.minutes] if given.minutes else ["--steps=100", "--hidden=128", "--layers=1"]
    for task in given.tasks or TASKS:
        for copies in given.copies:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["ELMAN_CACHE"] = folder  # every run compiles, and leaves no features behind
                run(task, copies, budget, Path(folder))


if __name__ == "__main__":
    main()
