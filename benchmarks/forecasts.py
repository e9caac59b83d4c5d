"""`elman train forecast` with its defaults, against its targets.

    python benchmarks/forecasts.py [m4] [chicago] [etth1] [scale] [--minutes M] [--with "FLAGS"]

m4       M4 Hourly: 48 hours of 414 series, scored as in the competition.
chicago  Daily rides at 20 stations, trained before 2016 with holidays known: 14 days from each of 31 weekly origins.
etth1    All columns, horizon 96. The usual 8,640 / 2,880 / 2,880 rows, scaled on the first part, and every test window.
scale    The peak memory of training on 5,000 generated series of 1,000 rows, and the time to predict them.

Times are the whole process's. The targets are for two cores.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from command import measure, run_elman
from data import public

SCALE = """
import sys, numpy as np, pandas as pd
random, series, rows = np.random.default_rng(0), 5000, 1000
rates = random.lognormal(2, 1, (series, 1)) * (1 + 0.3 * np.sin(np.arange(rows) * 2 * np.pi / 7))
days = pd.date_range("2020-01-01", periods=rows).astype(str)
ids = np.repeat([f"item{number}" for number in range(series)], rows)
frame = pd.DataFrame({"item": ids, "day": np.tile(days, series), "sold": random.poisson(rates).ravel()})
frame.to_csv(sys.argv[1], index=False)
"""


def train(folder, data, flags, *options):
    run, used = run_elman("train", "forecast", data, *options, *flags, "-o", folder / "model.elman")
    print("{cell}, {layers} x {hidden} units, {parameters:,} parameters".format(**run))
    print(f"{used.seconds:.0f} s, {run['steps']:,} steps, {used.mebibytes / 1024:.2f} GiB")
    return folder / "model.elman", used


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def m4(folder, flags):
    import elman

    source = public("m4_hourly/Hourly-train.csv")
    path, used = train(folder, source, flags, "--horizon", 48)
    past, actual = (pd.read_csv(one, index_col=0) for one in (source, public("m4_hourly/Hourly-test.csv")))
    predicted = elman.load(path).predict(source)
    forecast = predicted.groupby(predicted.columns[0])[predicted.columns[-1]].agg(list)[actual.index]
    forecast, actual = np.array(forecast.tolist()), actual.to_numpy()
    naive = np.array([np.tile(row.dropna().to_numpy()[-24:], 2) for _, row in past.iterrows()])
    unit = past.T.diff(24).abs().mean().to_numpy()

    def report(name, values):
        errors = np.abs(values - actual)
        smape, mase = (200 * errors / (np.abs(values) + actual)).mean(), (errors.mean(1) / unit).mean()
        print(f"{name}: sMAPE {smape:.2f}, MASE {mase:.3f}")
        return smape, mase

    report("seasonal naive", naive)
    smape, mase = report("model", forecast)
    return "sMAPE 9.3 and MASE 0.85 in 3 minutes", smape <= 9.3 and mase <= 0.85 and used.seconds <= 180


def chicago(folder, flags):
    import elman

    rides = pd.read_csv(public("chicago_rides/rides.csv"))
    options = ["--target", "rides", "--id", "station", "--known", "holiday", "--quantiles", "0.1,0.9"]
    earlier = saved(rides[rides.date < "2016"], folder / "train.csv")
    path, used = train(folder, earlier, flags, "--horizon", 14, *options)
    model, dates = elman.load(path), pd.to_datetime(rides.date)
    rows = model.backtest(rides, every=7)
    rows = rows[rows.cutoff.isin(rows.cutoff.unique()[:31])]
    error = (rows.forecast - rows.actual).abs().mean()
    week_before = rows.time - pd.to_timedelta(7 * np.ceil(rows.step / 7), "D")
    known = rides.set_index(["station", dates]).rides
    naive = known[pd.MultiIndex.from_arrays([rows.id, week_before])].to_numpy()
    print(f"seasonal naive: MAE {(rows.actual - naive).abs().mean():.3f}")
    # eval has the boosting baseline, but forecasts from every day.
    scores = model.evaluate(rides[dates <= rows.time.max()], train=earlier)
    for one in ({**scores, "name": "model"}, scores["baseline"], *scores["other_baselines"]):
        print(f"{one['name']}, from every day: MAE {one['mae']:.3f}")
    covered = rows.actual.between(rows["q0.1"], rows["q0.9"]).groupby(rows.id).mean()
    print(f"{rows.cutoff.nunique()} origins from {rows.time.min():%Y-%m-%d}: MAE {error:.3f}")
    print(f"80% intervals cover {covered.mean():.0%}; by station, {covered.min():.0%} to {covered.max():.0%}")
    met = error <= 0.205 and covered.between(0.7, 0.9).all() and used.seconds <= 180
    return "MAE 0.205, and 70% to 90% covered at each station, in 3 minutes", met


def etth1(folder, flags):
    rows = pd.read_csv(public("etth1/ETTh1.csv"), dtype=str)
    valid = saved(rows[8640:11520], folder / "valid.csv")
    earlier = saved(rows[:8640], folder / "train.csv")
    path, used = train(folder, earlier, flags, "--horizon", 96, "--valid", valid)
    # The rows that training saw are history only: eval scores the windows after them.
    scores = run_elman("eval", path, saved(rows[:14400], folder / "test.csv"), "--train", earlier)[0]
    for one in (scores["baseline"], *scores["other_baselines"]):
        print(f"{one['name']}: MSE {one['scaled_mse']:.4f}")
    print(f"{scores['count']:,} test windows: MSE {scores['scaled_mse']:.4f}, MAE {scores['scaled_mae']:.4f}")
    return "MSE 0.355 in 3 minutes", scores["scaled_mse"] <= 0.355 and scores[
        "count"
    ] == 2785 and used.seconds <= 180


def scale(folder, flags):
    table = folder / "items.csv"
    subprocess.run([sys.executable, "-c", SCALE, table], check=True)  # a child inherits its parent's peak
    path, used = train(folder, table, [], "--horizon", 28, "--steps", 50)
    seconds = measure("predict", path, table, "-o", folder / "forecast.csv")[1].seconds
    print(f"predict: {seconds:.1f} s")
    return "2 GiB to train and 10 s to predict", used.mebibytes <= 2048 and seconds < 10


def main():
    benchmarks = {one.__name__: one for one in (m4, chicago, etth1, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--minutes")
    parser.add_argument("--with", dest="flags", default="", help="more flags for training")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(benchmarks):
        parser.error(f"the parts are {', '.join(benchmarks)}, not {', '.join(unknown)}")
    flags, missed = options.flags.split() + ["--minutes", options.minutes] * bool(options.minutes), False
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            target, met = benchmarks[name](Path(folder), flags)
        print(f"{name} target, {target}: {'met' if met else 'MISSED'}\n", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
