"""The time and peak memory of reading a CSV file of series, and how they grow with its rows, columns and series.

    python benchmarks/tables.py [--against SRC] [--repeats N]

Reading is all that training does before it has numbers: the cells, the roles, the times, the categories and the
arrays. Each run is a process of its own, and its time leaves out the imports. SRC is the `src` folder of release
0.1.0, whose runs alternate with these. Figures are medians.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

READERS = {
    "now": """
from elman.data.options import ReadOptions
from elman.data.tables import Roles, evenly_spaced, read_series
def read(path):
    table, schema, line = read_series(path, ReadOptions(), Roles(), one_target=False)
    return table, schema.fit(table, line.rows), evenly_spaced(line, table)
""",
    "0.1.0": """
from elman.encoding.roles import find_roles
from elman.encoding.series import evenly_spaced, order_rows
from elman.formats.table_reader import read_table
def read(path):
    columns = find_roles(table := read_table(path), {"time": ()}, one_target=False)
    line = order_rows(table, columns)
    return table, columns.with_categories(table, line.rows), evenly_spaced(line, table)
""",
}
TIMED = """
import resource, sys, time, pandas
began = time.perf_counter()
table, schema, line = read(sys.argv[1])
values = line.arrange(schema.encode(table, schema.targets + schema.inputs))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(time.perf_counter() - began, peak, len(line.ids), *values.shape)
"""
# Rows, columns and series: each of the three at two sizes.
SHAPES = {
    "rows": [(100_000, 10, 1), (1_000_000, 10, 1)],
    "columns": [(200, 500, 1), (200, 5_000, 1)],
    "series": [(30_000, 4, 1_000), (300_000, 4, 10_000)],
}


def write(path, rows, columns, series):
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(50, 20, (rows, columns - 2 - (series > 1))).round(2)).add_prefix("x")
    frame.insert(0, "time", np.tile(pd.date_range("2020-01-01", periods=rows // series, freq="min"), series))
    frame["mode"] = random.choice(["idle", "run", "boost"], rows)
    if series > 1:
        frame["shop"] = [f"s{at}" for at in np.arange(series).repeat(rows // series)]
    frame.to_csv(path, index=False)


def measure(reader, source, path):
    """Seconds, MiB, and the number of series, rows and features that were found."""
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    command = [sys.executable, "-c", READERS[reader] + TIMED, path]
    return list(
        map(
            float, subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split()
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", type=Path, metavar="SRC")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    sources = {"now": None} | ({"0.1.0": given.against} if given.against else {})
    for grown, shapes in SHAPES.items():
        seconds = {reader: [] for reader in sources}
        for rows, columns, series in shapes:
            with tempfile.TemporaryDirectory() as folder:
                with ProcessPoolExecutor(1) as apart:  # a child's peak starts from this process's size
                    apart.submit(write, path := Path(folder, "table.csv"), rows, columns, series).result()
                runs = [[measure(*reader, path) for reader in sources.items()] for _ in range(given.repeats)]
            for reader, own in zip(sources, zip(*runs, strict=True), strict=True):
                time, peak, *found = map(median, zip(*own, strict=True))
                assert found == [series, rows, columns + 1 - (series > 1)], found
                seconds[reader].append(time)
                print(
                    f"{rows:9,} rows {columns:5,} columns {series:6,} series  {reader:6}{time:6.2f} s {peak:6,.0f} MiB"
                )
        ratios = ", ".join(f"{reader} {large / small:.1f}" for reader, (small, large) in seconds.items())
        print(f"Ten times the {grown} take this many times as long: {ratios}\n", flush=True)


if __name__ == "__main__":
    main()
