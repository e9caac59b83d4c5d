"""The tables and the page of `elman trip`."""

from __future__ import annotations

import os
from statistics import mean

import numpy as np

from elman.analysis.report.charts import Line, bar_chart, line_chart
from elman.analysis.report.page import Block, Chart, Section, Table, write_page
from elman.analysis.trip.summary import (
    SOLVED,
    Row,
    against_chance,
    grouped,
    longest,
    percent,
    varies,
    verdict,
    where,
)


def write(path: str | os.PathLike[str], rows: list[Row]) -> None:
    sections = []
    for task in dict.fromkeys(row["task"] for row in rows):
        own = [row for row in rows if row["task"] == task]
        blocks: list[Block] = [*_charts(own), *tables(own)]
        sections.append(Section(f"The task {task}", blocks))
    sections.append(Section("Every run", [_runs(rows)]))
    write_page(path, "How far memory travels", verdict(rows), sections, subtitle=subtitle(rows))


def subtitle(rows: list[Row]) -> str:
    names = {"task": rows[0]["task"], "hidden": f"{rows[0]['hidden']:,} units"}
    shared = [name for trait, name in names.items() if not varies(rows, trait)]
    rule = f"Solved means {SOLVED:.0%} of fresh samples wholly right."
    return f"{', '.join(shared)}. {rule}" if shared else rule


def tables(rows: list[Row]) -> list[Table]:
    """Accuracy by distance and, for each longest trip, where training never went."""
    distances, groups = sorted({row["distance"] for row in rows}), grouped(rows)
    grid, unseen = [], []
    for name, runs in groups.items():
        cells = {run["distance"]: _outcome(run) for run in runs}
        low, high = (percent(end(run["chance"] for run in runs)) for end in (min, max))
        grid.append([name, low if low == high else f"{low} to {high}", *map(cells.get, distances)])
        if best := longest(runs):
            trained = f"{best['distance']:,}"
            unseen += [[name, trained, where(test), against_chance(test)] for test in best["unseen"]]
    header = ["accuracy at distance", "chance", *(f"{distance:,}" for distance in distances)]
    tested = Table(["not trained on", "trained at", "tested at", "accuracy"], unseen)
    return [Table(header, grid), tested] if unseen else [Table(header, grid)]


def _outcome(run: Row) -> str:
    return percent(run["accuracy"]) + ("" if run["verdict"] == "solved" else f" {run['verdict']}")


def _charts(rows: list[Row]) -> list[Chart]:
    def accuracy_by(title: str, x: str, score: str, runs: list[Row], caption: str) -> Chart:
        groups = grouped(runs, ["seed", x])
        # Set a little apart, since many lines run together at 100%.
        nudges = np.geomspace(0.9, 1 / 0.9, len(groups) + 2)[1:-1]
        lines = [
            _line(name, own, x, score, nudge)
            for (name, own), nudge in zip(groups.items(), nudges, strict=True)
        ]
        floor = _line("chance", runs, x, "chance" if score == "accuracy" else f"{score}_chance")
        lines.append(Line("chance", floor.x, floor.y, dashed=True, colour=4))
        return line_chart(title, lines, x, "% right", log_x=True, y_range=(-3, 103), caption=caption)

    seeds = " A band spans the seeds." if varies(rows, "seed") else ""
    if varies(rows, "items"):
        return [
            accuracy_by(
                f"Items carried over {distance:,} steps",
                "items",
                "per_answer",
                [row for row in rows if row["distance"] == distance],
                f"Single answers that are right.{seeds}",
            )
            for distance in sorted({row["distance"] for row in rows})
        ]
    if not varies(rows, "distance"):
        groups = grouped(rows)
        series = {key: [100 * runs[0][key] for runs in groups.values()] for key in ("accuracy", "chance")}
        return [bar_chart(f"At distance {rows[0]['distance']:,}", list(groups), series, "% right")]
    reach = {name: (longest(runs) or {}).get("distance", 0) for name, runs in grouped(rows, ["seed"]).items()}
    return [
        accuracy_by(
            "Accuracy by distance",
            "distance",
            "accuracy",
            rows,
            f"Each point is a network trained at that distance.{seeds}",
        ),
        bar_chart("The longest trip survived", list(reach), {"": list(reach.values())}, "steps"),
    ]


def _line(label: str, runs: list[Row], x: str, score: str, nudge: float = 1.0) -> Line:
    places = sorted({run[x] for run in runs})
    values = [[100 * run[score] for run in runs if run[x] == place] for place in places]
    band = list(map(min, values)), list(map(max, values))
    return Line(label, nudge * np.array(places), list(map(mean, values)), band=band)


def _runs(rows: list[Row]) -> Table:
    return Table(
        ["contender", "distance", "verdict", "accuracy", "updates", "seconds", "weights"],
        [
            [
                name,
                run["distance"],
                run["verdict"],
                against_chance(run),
                run["steps"],
                run["seconds"],
                run["weights"],
            ]
            for name, runs in grouped(rows).items()
            for run in runs
        ],
        "A failed run had all its updates, or diverged. One that is out of time was stopped by the clock.",
    )
