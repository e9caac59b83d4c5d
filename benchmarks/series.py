"""`elman train forecast` and `regress` with their defaults, against their targets.

    python benchmarks/series.py [beijing] [million] [--minutes M] [--keep FOLDER]

beijing  PM2.5 from the weather columns. Trains on 2010 to 2013 and tests on 2014, beside the baselines.
million  The peak memory of training each task on a generated table of a million rows and ten columns.

Times are the whole process's. The targets are for two cores.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from command import run_elman
from data import public

MILLION = """
import sys, numpy as np, pandas as pd
random, rows = np.random.default_rng(0), 1_000_000
frame = pd.DataFrame(random.normal(size=(rows, 8)).cumsum(0), columns=list("abcdefgh"))
frame["a"] = frame["b"].diff().rolling(5).mean() + np.sin(np.arange(rows) * 2 * np.pi / 1440)
frame["kind"] = random.choice(["x", "y", "z"], rows)
frame.insert(0, "time", pd.date_range("2020-01-01", periods=rows, freq="min"))
frame.to_csv(sys.argv[1], index=False)
"""


def elman(*arguments):
    """The command's figures, with its seconds and its peak memory."""
    figures, used = run_elman(*arguments)
    return figures | {"seconds": used.seconds, "gibibytes": used.mebibytes / 1024}


def rows_of(source, start, stop, path):
    header, *rows = source.read_text("utf-8").splitlines()
    path.write_text("\n".join([header, *rows[start:stop]]), "utf-8")
    return path


def report(run, scores, names):
    print("{cell}, {layers} x {hidden} units, {parameters:,} parameters".format(**run))
    print(f"{run['seconds']:.1f} s, {run['steps']:,} steps, {run['epochs']:.1f} epochs")
    print(f"{scores['count']:,} test {scores['unit']}")
    for one in (scores | {"name": "model"}, scores["baseline"], *scores["other_baselines"]):
        print(f"  {one['name']:<16}", *(f"{name} {one[name]:.4f}" for name in names))


def beijing(folder, models, minutes):
    source, model = public("timeseries/pollution.csv"), models / "beijing.elman"
    train, budget = rows_of(source, 0, 35064, folder / "train.csv"), ["--minutes", minutes] * bool(minutes)
    run = elman("train", "regress", train, "--target", "pm2.5", *budget, "-o", model)
    scores = elman("eval", model, source, "--train", train)
    report(run, scores, ("rmse", "mae"))
    return "beats the best baseline", scores["rmse"] < scores["baseline"]["rmse"]


def million(folder, models, minutes):
    table, peaks = folder / "million.csv", []
    subprocess.run([sys.executable, "-c", MILLION, table], check=True)  # a child inherits its parent's peak
    for task, *options in (("forecast", "--horizon", 96), ("regress", "--target", "a")):
        run = elman("train", task, table, *options, "--steps", 50, "-o", folder / "million.elman")
        print(
            f"{task}: {run['gibibytes']:.2f} GiB, {run['seconds']:.0f} s, {table.stat().st_size / 1e6:.0f} MB of CSV"
        )
        peaks.append(run["gibibytes"])
    return "within 2 GiB", max(peaks) <= 2


def main():
    benchmarks = {one.__name__: one for one in (beijing, million)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to save the models")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(benchmarks):
        parser.error(f"the parts are {', '.join(benchmarks)}, not {', '.join(unknown)}")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    missed = False
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            target, met = benchmarks[name](Path(folder), options.keep or Path(folder), options.minutes)
        print(f"{name} target, {target}: {'met' if met else 'MISSED'}\n", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
