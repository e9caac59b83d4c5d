"""A trip's verdict in plain words, its tables and its page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from statistics import mean
from typing import Any

import numpy as np

from elman.analysis.report.charts import Line, bar_chart, line_chart
from elman.analysis.report.page import Block, Chart, Section, Table, write_page
from elman.wording import counted, joined

Row = dict[str, Any]
SOLVED = 0.95  # of fresh samples, with every answer right
AXES = ("task", "cell", "hidden", "initialize", "items", "seed")  # what tells configurations apart


def grouped(rows: list[Row], pooled: Sequence[str] = ()) -> dict[str, list[Row]]:
    """The runs of each configuration, under a name made of what sets it apart. `pooled` axes do not."""
    # A task has its default items, and a cell may lack what a scheme sets: neither tells configurations apart.
    within = {"items": "task", "initialize": "cell"}
    shown = [
        axis
        for axis in AXES
        if axis not in pooled and (axis == "cell" or varies(rows, axis, within.get(axis)))
    ]
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(_name(row, shown), []).append(row)
    return groups


def varies(rows: list[Row], axis: str, within: str | None = None) -> bool:
    pairs = {(row[within] if within else None, row[axis]) for row in rows}
    return len(pairs) > len({group for group, _ in pairs})


def longest(runs: list[Row]) -> Row | None:
    """The solved run at the greatest distance."""
    solved = (run for run in runs if run["verdict"] == "solved")
    return max(solved, key=lambda run: run["distance"], default=None)


def verdict(rows: list[Row]) -> list[str]:
    """The finding, a sentence for each configuration, and what to try next."""
    by_items = varies(rows, "items", "task")
    groups = grouped(rows, ["seed", "items"] if by_items else ["seed"])
    lines = [_finding(groups, by_items)]
    lines += [
        f"{name}: {_items_carried(runs) if by_items else _trip(runs)}." for name, runs in groups.items()
    ]
    if varies(rows, "initialize") and not varies(rows, "initialize", "cell"):  # or their names would say it
        lines.append(_initializations(rows))
    if staged := list(dict.fromkeys(row["task"] for row in rows if row["curriculum"])):
        lines.append(
            f"Training on {joined(staged)} began at shorter distances, and the tests are at the full one. "
            "--no-curriculum trains at that alone."
        )
    if any(row["verdict"] == "out of time" for row in rows):
        lines.append("A run that is out of time shows nothing about its cell. Give more --minutes.")
    if any(row["verdict"] == "failed" and row["per_answer"] > row["per_answer_chance"] + 0.1 for row in rows):
        lines.append("A run that failed well above chance may succeed with more --steps.")
    return lines


def describe(row: Row) -> str:
    """One run, in a line."""
    name = _name(row, [axis for axis in AXES if axis != "items" or row["items"] not in (None, 1)])
    ended = ", diverged" if row["diverged"] else ""
    return (
        f"{name}, distance {row['distance']:,}: {row['verdict']}, test accuracy {against_chance(row)} "
        f"after {counted(row['steps'], 'update')}{ended}, {row['seconds']:.1f} s"
    )


def against_chance(scores: Row) -> str:
    return f"{percent(scores['accuracy'])} (chance {percent(scores['chance'])})"


def where(test: Row) -> str:
    return (
        f"distance {test['distance']:,}"
        if test["start"] is None
        else f"a start {test['start']:,} steps later"
    )


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}".replace(".0%", "%")


def _finding(groups: dict[str, list[Row]], by_items: bool) -> str:
    key = "items" if by_items else "distance"
    reach = {
        name: max((run[key] or 1 for run in runs if run["verdict"] == "solved"), default=0)
        for name, runs in groups.items()
    }
    if not (best := max(reach.values())):
        return f"No run reached {SOLVED:.0%} test accuracy."
    names = [name for name in reach if reach[name] == best]
    share = "all" if len(names) == len(groups) else f"{len(names)} of the"
    who = joined(names) if len(names) <= 2 else f"{share} {len(groups)} configurations"
    if by_items:
        return f"The most carried at once is {counted(best, 'item')}, by {who}."
    return f"The longest trip survived is {counted(best, 'step')}, by {who}."


def _initializations(rows: list[Row]) -> str:
    """Of a trip with one scheme, which only some cells can take."""
    schemes = {row["cell"]: row["initialize"] for row in rows}
    plain = [cell for cell, scheme in schemes.items() if scheme == "none"]
    others = [cell for cell in schemes if cell not in plain]
    return (
        f"{joined(others)} had the {schemes[others[0]]} initialisation, which does not apply to {joined(plain)}. "
        "The initialisation can matter more than the cell: try --initialize none."
    )


def _trip(runs: list[Row]) -> str:
    best = longest(runs)
    parts = [f"survives {counted(best['distance'], 'step')}" if best else "solves no distance tried"]
    reached = best["distance"] if best else 0
    if best and (seeds := len({run["seed"] for run in runs})) > 1:
        solved = sum(run["verdict"] == "solved" and run["distance"] == reached for run in runs)
        parts[0] += f" with {solved} of {seeds} seeds"
    if beyond := [run for run in runs if run["distance"] > reached]:
        stop = min(beyond, key=lambda run: (run["distance"], -run["accuracy"]))
        ended = "fails" if stop["verdict"] == "failed" else "is out of time"
        parts.append(f"{ended} at {stop['distance']:,} with a test accuracy of {against_chance(stop)}")
    else:
        parts.append("no longer trip was tried")
    peers = [run for run in runs if run["distance"] == reached]
    missed = [where(test) for run in peers for test in run["unseen"] if test["accuracy"] < SOLVED]
    lost = f". What it learned falls short at {joined([*dict.fromkeys(missed)])}" if missed else ""
    return "; ".join(parts) + lost


def _items_carried(runs: list[Row]) -> str:
    """The most items that were carried over each distance."""
    parts = []
    for distance in sorted({run["distance"] for run in runs}):
        there = [run for run in runs if run["distance"] == distance]
        most = max((run["items"] or 1 for run in there if run["verdict"] == "solved"), default=0)
        late = any(run["verdict"] == "out of time" and (run["items"] or 1) > most for run in there)
        carried = f"{counted(most, 'item')} over {counted(distance, 'step')}"
        parts.append(f"{carried} (out of time with more)" if late else carried)
    return f"carries {', '.join(parts)}"


def _name(row: Row, axes: Sequence[str]) -> str:
    forms = {
        "hidden": f"{row['hidden']:,} units",
        "initialize": "default initialisation" if row["initialize"] == "none" else row["initialize"],
        "items": counted(row["items"], "item") if row["items"] else "",
        "seed": f"seed {row['seed']}",
    }
    parts: Row = {axis: forms.get(axis, row[axis]) for axis in axes}
    task, cell = parts.pop("task", ""), parts.pop("cell")
    details = ", ".join(filter(None, parts.values()))
    return cell + (f" ({details})" if details else "") + (f" on {task}" if task else "")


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
    shared = [name for axis, name in names.items() if not varies(rows, axis)]
    rule = f"Solved means {SOLVED:.0%} of fresh test samples have every answer right."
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
    header = ["test accuracy at distance", "chance", *(f"{distance:,}" for distance in distances)]
    tested = Table(["not trained on", "trained at", "tested at", "test accuracy"], unseen)
    return [Table(header, grid), tested] if unseen else [Table(header, grid)]


def _outcome(run: Row) -> str:
    return percent(run["accuracy"]) + ("" if run["verdict"] == "solved" else f" {run['verdict']}")


def _charts(rows: list[Row]) -> list[Chart]:
    def accuracy_by(title: str, x: str, score: str, runs: list[Row], caption: str) -> Chart:
        groups = grouped(runs, ["seed", x])
        # Offset a little, since many lines coincide at 100%.
        offsets = np.geomspace(0.9, 1 / 0.9, len(groups) + 2)[1:-1]
        lines = [
            _line(name, own, x, score, offset)
            for (name, own), offset in zip(groups.items(), offsets, strict=True)
        ]
        floor = _line("chance", runs, x, "chance" if score == "accuracy" else f"{score}_chance")
        lines.append(Line("chance", floor.x, floor.y, dashed=True, colour=4))
        return line_chart(title, lines, x, "test accuracy, %", log_x=True, y_range=(-3, 103), caption=caption)

    seeds = " A band spans the seeds." if varies(rows, "seed") else ""
    if varies(rows, "items"):
        return [
            accuracy_by(
                f"Items carried over {distance:,} steps",
                "items",
                "per_answer",
                [row for row in rows if row["distance"] == distance],
                f"The share of single answers that are right.{seeds}",
            )
            for distance in sorted({row["distance"] for row in rows})
        ]
    if not varies(rows, "distance"):
        groups = grouped(rows)
        series = {key: [100 * runs[0][key] for runs in groups.values()] for key in ("accuracy", "chance")}
        return [bar_chart(f"At distance {rows[0]['distance']:,}", list(groups), series, "test accuracy, %")]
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


def _line(label: str, runs: list[Row], x: str, score: str, offset: float = 1.0) -> Line:
    places = sorted({run[x] for run in runs})
    values = [[100 * run[score] for run in runs if run[x] == place] for place in places]
    band = list(map(min, values)), list(map(max, values))
    return Line(label, offset * np.array(places), list(map(mean, values)), band=band)


def _runs(rows: list[Row]) -> Table:
    return Table(
        ["configuration", "distance", "verdict", "test accuracy", "updates", "seconds", "weights"],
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
