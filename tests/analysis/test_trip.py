import itertools
import json
import os
import signal

import numpy as np
import pytest
import torch
from browser import open_page
from commands import command

import elman
from elman.analysis.trip import options
from elman.analysis.trip import report as page
from elman.analysis.trip.options import TripOptions
from elman.analysis.trip.report import verdict
from elman.analysis.trip.run import TripJob
from elman.errors import ElmanError
from elman.ops import linear, tanh
from elman.training import memory_budget
from elman.training.ranks import Ranks, among

COUNTER = itertools.count()


@elman.cell
def forgetful(x, h):
    return tanh(linear("h", x))


@elman.cell
def delay(x, h, one, two):
    """Its output is the input of two steps before, and nothing else."""
    return two, tanh(linear("h", x)), one


def first_bit(distance, rng):
    bits = rng.integers(2, size=distance + 1)
    return bits, bits[0]


def trip(task="recall", **given):
    return elman.trip(task, **{"cell": "gru", "hidden": 16, "steps": 100, "progress": False} | given)


def test_a_delay_line_survives_exactly_its_own_length():
    rows = trip(first_bit, cell=[delay, forgetful], distances=[3, 1, 2], steps=50, test_distances=[3])
    assert [(row["cell"], row["distance"]) for row in rows if row["verdict"] == "solved"] == [("delay", 2)]
    for row in rows:
        assert row["chance"] == pytest.approx(0.5, abs=0.06)
        if row["verdict"] == "solved":
            assert row["accuracy"] == 1
            assert [(test["distance"], test["accuracy"] < 0.6) for test in row["unseen"]] == [(3, True)]
        else:
            assert (row["verdict"], row["steps"]) == ("failed", 50)
            assert row["accuracy"] == pytest.approx(0.5, abs=0.06)


def test_the_ladder_is_climbed_until_a_run_fails(monkeypatch):
    monkeypatch.setattr(options, "LADDER", (2, 3, 4))
    rows = trip(first_bit, cell=["gru", delay, forgetful], steps=150)
    reached = {
        name: [row["verdict"] for row in rows if row["cell"] == name]
        for name in ("gru", "delay", "forgetful")
    }
    assert reached == {"gru": ["solved"] * 3, "delay": ["solved", "failed"], "forgetful": ["failed"]}
    said = verdict(rows)
    assert said[0] == "The longest trip survived is 4 steps, by gru."
    assert said[2].startswith("delay: survives 2 steps; fails at 3 with a test accuracy of ")
    assert said[2].endswith("What it learned falls short at distance 1 and distance 4.")


def test_chrono_carries_what_the_default_initialisation_cannot():
    chrono, plain = trip(initialize="chrono,none", distances=60, steps=300)
    assert (chrono["initialize"], chrono["verdict"], plain["verdict"]) == ("chrono", "solved", "failed")
    assert chrono["steps"] < 300  # it stopped once it was good enough
    assert [(test["distance"], test["start"]) for test in chrono["unseen"]] == [
        (30, None),
        (120, None),
        (60, 500),
    ]


def test_a_cell_without_gates_is_run_once_and_the_verdict_says_so():
    rows = trip(cell="rnn", initialize="chrono,none,orthogonal", distances=2, steps=1)
    assert [row["initialize"] for row in rows] == ["none", "orthogonal"]
    rows = trip(cell="rnn,gru", distances=2, steps=1)
    assert "gru had the chrono initialisation, which does not apply to rnn." in " ".join(verdict(rows))


def test_the_baseline_backbones_see_far_enough_and_only_the_wide_one_grows():
    rows = trip(cell="transformer,feedforward", distances="3,6", positions="rotary", steps=200)
    assert {row["verdict"] for row in rows} == {"solved"}
    assert rows[0]["weights"] == rows[2]["weights"]
    assert rows[1]["weights"] < rows[3]["weights"]
    (blind,) = trip(cell="feedforward", distances=6, window=6, steps=50)
    assert blind["accuracy"] < 0.17


def test_a_curriculum_stays_at_a_distance_until_it_is_learned_and_tests_at_the_full_one():
    def logged(distance, rng):
        drawn.append(distance)
        return first_bit(distance, rng)

    drawn = []
    (row,) = trip(logged, cell=forgetful, distances=6, steps=50, curriculum=True)
    assert (row["verdict"], set(drawn)) == ("failed", {1, 6})
    assert drawn[-1024:] == [6] * 1024
    drawn = []
    (row,) = trip(logged, distances=6, steps=300, curriculum=True)
    assert (row["verdict"], set(drawn)) == ("solved", {1, 2, 4, 6, 12})
    assert "began at shorter distances" in " ".join(verdict([row]))
    trials = [
        TripOptions(task="recall,associative_recall", cell="gru", curriculum=given).trials()
        for given in (None, False)
    ]
    assert [[one.curriculum for one in some] for some in trials] == [[False, True], [False, False]]


def test_numbers_are_learned_too():
    (row,) = trip("adding", distances=3, steps=600)
    assert (row["verdict"], row["chance"]) == ("solved", pytest.approx(0.16, abs=0.04))


def test_lists_multiply_and_a_seed_repeats():
    rows = trip("copy,parity", items=[1, 2], hidden=np.array([16]), seed=range(2), distances=2, steps=3)
    assert [(row["task"], row["items"], row["chance"]) for row in rows[::2]] == [
        ("copy", 1, 1 / 8),
        ("copy", 2, 1 / 64),
        ("parity", None, 0.5),
    ]
    state = torch.get_rng_state()
    (again,) = trip("copy", items=2, seed=1, distances=2, steps=3)
    assert rows[2]["per_answer"] != rows[3]["per_answer"] == again["per_answer"]
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_that_the_clock_stops_has_not_failed():
    (row,) = trip(cell=forgetful, steps=10**6, minutes=0.001)
    assert row["verdict"] == "out of time"
    assert "--minutes" in verdict([row])[-1]


def test_a_run_that_diverges_has_failed():
    @elman.cell
    def wild(x, h):
        return 9 * h + linear("h", x)

    (row,) = trip(cell=wild, distances=100)
    assert (row["verdict"], row["diverged"]) == ("failed", True)


def test_a_run_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: 2**20)
    with pytest.raises(ElmanError, match="cannot fit"):
        trip(hidden=256, distances=2, steps=1)


def test_batches_are_fresh_and_ranks_share_them():
    job = TripJob(TripOptions(cell="gru", hidden=16, batch=5).trials()[0], np.inf)
    whole, parts = job.loss(7, None)[0].item(), []
    for rank in range(7):
        with among(Ranks(rank, 7)):
            parts.append(job.loss(7, None)[0].item())
    assert sum(parts) == pytest.approx(whole)
    assert job.loss(8, None)[0].item() != whole


OWN = """
def first(distance, rng):
    values = rng.normal(size=distance + 1)
    return values.tolist(), values[0] > 0
"""


def test_the_command_takes_a_generator_from_a_file(capsys, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    arguments = [
        "trip",
        "--task",
        f"{tmp_path / 'own.py'}:first",
        "--cell",
        "gru",
        "--hidden",
        16,
        "--steps",
        300,
    ]
    (row,) = json.loads(command(capsys, *arguments, "--distances", 2, "--json").out)
    assert (row["task"], row["cell"], row["distance"], row["verdict"]) == ("first", "gru", 2, "solved")
    shown = command(capsys, *arguments, "--distances", 2).out
    assert "gru: survives 2 steps; no longer trip was tried." in shown
    assert "distance 4" in shown


def test_ctrl_c_keeps_the_runs_that_ended(capsys, tmp_path):
    stop = (
        f"    if distance == 3:\n        __import__('os').kill({os.getpid()}, {signal.SIGINT:d})\n    values"
    )
    (tmp_path / "own.py").write_text(OWN.replace("    values", stop, 1))
    arguments = (
        f"--task {tmp_path / 'own.py'}:first --cell gru --hidden 16 --steps 2 --distances 1,3,4 --json"
    )
    rows = json.loads(command(capsys, "trip", *arguments.split(), status=130).out)
    assert [row["distance"] for row in rows] == [1]


def test_the_page_shows_distances_and_items_and_keeps_names_as_text(tmp_path):
    def odd(distance, rng):
        return first_bit(distance, rng)

    odd.__name__ = "<script>$x_{$"
    rows = trip(odd, cell=delay, distances="2,3", seed="0,1", steps=50)
    copies = trip("copy", items="1,8", distances=2)
    assert verdict(copies)[:2] == [
        "The most carried at once is 1 item, by gru.",
        "gru: carries 1 item over 2 steps.",
    ]
    rows += copies
    page.write(tmp_path / "trip.html", rows)
    seen = open_page(tmp_path / "trip.html", width=390)
    assert (seen.problems, seen.charts) == ([], 3)
    for text in (
        "The task <script>$x_{$",
        "Items carried over 2 steps",
        "The longest trip survived",
    ):
        assert text in seen.text


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (lambda length: None, "def NAME"),
        (lambda distance, rng: 1 / 0, "ZeroDivisionError"),
        (lambda distance, rng: [1, 2, 3], "not a pair"),
        (lambda distance, rng: (["a", "b"], 1), "inputs are not numbers"),
        (lambda distance, rng: ([], 1), "shapes"),
        (lambda distance, rng: ([[1, 2], [3]], 1), "bad sample"),
        (lambda distance, rng: ([1, -1], 1), "as floats"),
        (lambda distance, rng: ([1, 2], 10**9), "as floats"),
        (lambda distance, rng: ([np.nan], 1), "NaN"),
        (lambda distance, rng: ([1], [0, 1]), "2 answers for 1 steps"),
        (lambda distance, rng: ([1, 2], [0] * rng.integers(1, 3)), "as many"),
        (lambda distance, rng: ([1, 2], 1), "same answer"),
        (lambda distance, rng: ([next(COUNTER)], rng.integers(2)), "none of its first samples"),
    ],
)
def test_a_bad_generator_is_explained(generator, message):
    with pytest.raises(ElmanError, match=message):
        trip(generator, cell=forgetful, distances=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--task recal", "--task must be among recall"),
        ("--task missing.py:f", "--task names the file missing.py"),
        ("--distances 0", "--distances must be a whole number"),
        ("--distances 10000000", "--distances must be a whole number"),
        ("--distances 50000 --hidden 1024", "Lower --hidden"),
        ("--seed 1.5", "--seed must be a whole number"),
        ("--steps 0", "--steps must be"),
        ("--minutes 0", "--minutes must be"),
        ("--initialize xavier", "--initialize must be among chrono"),
        ("--task parity --items 2", "--items does not apply to parity"),
        ("--positions learned", "only to --cell transformer"),
        ("--window 5", "only to --cell transformer"),
        ("--report trip.txt", ".html"),
    ],
)
def test_mistakes_are_named(capsys, arguments, message):
    assert message in command(capsys, "trip", *arguments.split(), status=2).err


def test_a_generator_that_fails_further_on_loses_no_run(capsys, caplog, tmp_path):
    (tmp_path / "own.py").write_text(OWN.replace("    values", "    assert distance < 2\n    values", 1))
    arguments = (
        f"--task {tmp_path / 'own.py'}:first --cell gru --hidden 16 --distances 1 --distances 2 --json"
    )
    shown = command(capsys, "trip", *arguments.split(), "--steps", 300, status=2)
    assert [(row["verdict"], row["unseen"]) for row in json.loads(shown.out)] == [("solved", [])]
    assert "error: The task first failed at distance 2: AssertionError" in caplog.text
    assert "The extra test at distance 2 is left out" in caplog.text


def test_a_late_error_keeps_the_runs_that_ended(caplog):
    def near(distance, rng):
        assert distance < 9, "too far"
        return first_bit(distance, rng)

    assert [row["distance"] for row in trip(near, distances=[2, 9], steps=2)] == [2]
    assert "too far" in caplog.text


def test_a_mixing_layer_gives_every_cell_the_width_of_a_head():
    options = {"distances": 2, "steps": 1, "progress": False}
    rows = [*elman.trip(cell="gru", **options), *elman.trip(cell="gru,gla", **options)]
    assert [(row["hidden"], row["layers"]) for row in rows] == [(32, 1), (64, 1), (64, 1)]
