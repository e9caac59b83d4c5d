"""What a trip's rows come to, in plain words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from elman.wording import counted, joined

Row = dict[str, Any]
SOLVED = 0.95  # of fresh samples, with every answer right
TRAITS = ("task", "cell", "hidden", "initialize", "items", "seed")  # what tells contenders apart


def grouped(rows: list[Row], pooled: Sequence[str] = ()) -> dict[str, list[Row]]:
    """The runs of each contender, under a name made of what sets it apart. `pooled` traits do not."""
    # A task has its usual items, and a cell may lack what a scheme sets: neither tells contenders apart.
    within = {"items": "task", "initialize": "cell"}
    shown = [
        trait
        for trait in TRAITS
        if trait not in pooled and (trait == "cell" or varies(rows, trait, within.get(trait)))
    ]
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(_name(row, shown), []).append(row)
    return groups


def varies(rows: list[Row], trait: str, within: str | None = None) -> bool:
    pairs = {(row[within] if within else None, row[trait]) for row in rows}
    return len(pairs) > len({group for group, _ in pairs})


def longest(runs: list[Row]) -> Row | None:
    """The solved run at the greatest distance."""
    solved = (run for run in runs if run["verdict"] == "solved")
    return max(solved, key=lambda run: run["distance"], default=None)


def verdict(rows: list[Row]) -> list[str]:
    """The finding, a sentence for each contender, and what to try next."""
    by_items = varies(rows, "items", "task")
    groups = grouped(rows, ["seed", "items"] if by_items else ["seed"])
    lines = [_finding(groups, by_items)]
    lines += [f"{name}: {_held(runs) if by_items else _trip(runs)}." for name, runs in groups.items()]
    if varies(rows, "initialize") and not varies(rows, "initialize", "cell"):  # or their names would say it
        lines.append(_starts(rows))
    if any(row["verdict"] == "out of time" for row in rows):
        lines.append("A run that is out of time shows nothing about its cell. Give more --minutes.")
    if any(row["verdict"] == "failed" and row["per_answer"] > row["per_answer_chance"] + 0.1 for row in rows):
        lines.append("A run that failed well above chance may succeed with more --steps.")
    return lines


def describe(row: Row) -> str:
    """One run, in a line."""
    name = _name(row, [trait for trait in TRAITS if trait != "items" or row["items"] not in (None, 1)])
    ended = ", diverged" if row["diverged"] else ""
    return (
        f"{name}, distance {row['distance']:,}: {row['verdict']}, {against_chance(row)} "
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
        return f"No run reached {SOLVED:.0%} on fresh samples."
    names = [name for name in reach if reach[name] == best]
    share = "all" if len(names) == len(groups) else f"{len(names)} of the"
    who = joined(names) if len(names) <= 2 else f"{share} {len(groups)} contenders"
    if by_items:
        return f"The most carried at once is {counted(best, 'item')}, by {who}."
    return f"The longest trip survived is {counted(best, 'step')}, by {who}."


def _starts(rows: list[Row]) -> str:
    """Of a trip with one scheme, which only some cells can take."""
    schemes = {row["cell"]: row["initialize"] for row in rows}
    plain = [cell for cell, scheme in schemes.items() if scheme == "none"]
    others = [cell for cell in schemes if cell not in plain]
    return (
        f"{joined(others)} had the {schemes[others[0]]} start, which does not apply to {joined(plain)}. "
        "The start can matter more than the cell: try --initialize none."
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
        parts.append(f"{ended} at {stop['distance']:,} with {against_chance(stop)}")
    else:
        parts.append("no longer trip was tried")
    peers = [run for run in runs if run["distance"] == reached]
    missed = [where(test) for run in peers for test in run["unseen"] if test["accuracy"] < SOLVED]
    lost = f". What it learned falls short at {joined([*dict.fromkeys(missed)])}" if missed else ""
    return "; ".join(parts) + lost


def _held(runs: list[Row]) -> str:
    """The most items that were carried over each distance."""
    parts = []
    for distance in sorted({run["distance"] for run in runs}):
        there = [run for run in runs if run["distance"] == distance]
        most = max((run["items"] or 1 for run in there if run["verdict"] == "solved"), default=0)
        late = any(run["verdict"] == "out of time" and (run["items"] or 1) > most for run in there)
        carried = f"{counted(most, 'item')} over {counted(distance, 'step')}"
        parts.append(f"{carried} (out of time with more)" if late else carried)
    return f"carries {', '.join(parts)}"


def _name(row: Row, traits: Sequence[str]) -> str:
    forms = {
        "hidden": f"{row['hidden']:,} units",
        "initialize": "plain start" if row["initialize"] == "none" else row["initialize"],
        "items": counted(row["items"], "item") if row["items"] else "",
        "seed": f"seed {row['seed']}",
    }
    parts: Row = {trait: forms.get(trait, row[trait]) for trait in traits}
    task, cell = parts.pop("task", ""), parts.pop("cell")
    details = ", ".join(filter(None, parts.values()))
    return cell + (f" ({details})" if details else "") + (f" on {task}" if task else "")
