import math
import signal
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import elman
from elman.errors import ElmanError
from elman.training.job import Budget, TrainingPlan
from elman.training.loop import fit


class Climb:
    """A job that is no task's. Training pulls one weight from 0 towards 10, and validation likes it at `best`."""

    def __init__(self, best=10.0, events=None, steps=100, deadline=math.inf):
        self.network = torch.nn.ParameterDict({"weight": torch.zeros(1)})
        self.plan = TrainingPlan(Budget(steps, deadline), 0.05, 0.0, 10, "rows", 2, 50)
        self.best, self.events = best, events or {}
        self.states, self.path, self.checked = [], [], []

    @property
    def weight(self):
        return self.network["weight"].item()

    def describe(self):
        return ["Climbing."]

    def loss(self, step, state):
        assert self.network.training
        self.states.append(state)
        self.path.append(self.weight)
        loss = (10 - self.network["weight"]).sum()
        return self.events.get(step, lambda loss: loss)(loss), {"h": loss * 0 + step}

    def validate(self):
        assert not self.network.training
        self.checked.append(abs(self.weight - self.best))
        return self.checked[-1]

    def sample(self):
        return "[bold]\x1b[2J"


def test_the_best_weights_are_kept_not_the_last():
    job = Climb(best=2.5)
    outcome = fit(job, False)
    assert (outcome["ended"], outcome["steps"], outcome["epochs"], len(job.checked)) == (
        "finished",
        100,
        4,
        10,
    )
    assert outcome["valid_loss"] == min(job.checked) == abs(job.weight - 2.5) < job.checked[-1]
    assert job.path[outcome["best_step"]] == job.weight


def test_state_is_carried_without_its_graph():
    job = Climb()
    fit(job, False)
    assert job.states[0] is None
    assert [state["h"].item() for state in job.states[1:]] == list(range(99))
    assert not any(state["h"].requires_grad for state in job.states[1:])


def test_the_rate_warms_up_and_falls_to_zero_and_gradients_are_clipped():
    job = Climb(events={50: lambda loss: loss.detach() + 1e6 * (loss - loss.detach())})
    fit(job, False)
    moves = torch.tensor(job.path).diff()  # under a steady gradient, Adam moves by the rate
    assert moves[0] < moves[1] < moves[2]
    torch.testing.assert_close(moves[3:], moves[3] * torch.arange(97, 1, -1) / 97, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("deadline", "steps", "least"), [(1000, 10**6, 600), (math.inf, 100, 100)])
def test_slow_validation_leaves_most_of_the_time_to_training(monkeypatch, deadline, steps, least):
    job = Climb(best=1e6, steps=steps, deadline=deadline)
    monkeypatch.setattr(time, "monotonic", lambda: len(job.path) + 80.0 * len(job.checked))
    outcome = fit(job, False)
    assert outcome["best_step"] == outcome["steps"] >= least
    assert time.monotonic() <= deadline + 2
    assert (len(job.checked) == 10) == (deadline == math.inf)


def test_the_schedule_fits_the_clock(monkeypatch):
    job = Climb(steps=10**9, deadline=50.0)
    monkeypatch.setattr(time, "monotonic", lambda: float(len(job.path)))  # a step takes a second
    assert 50 <= fit(job, False)["steps"] <= 51
    assert job.path[-1] - job.path[-2] < 0.1 * (job.path[5] - job.path[4])


def test_a_deadline_already_past_still_takes_a_step_and_says_so(caplog):
    job = Climb(deadline=0.0)
    assert fit(job, False)["steps"] == 1
    assert job.weight > 0
    assert "--minutes" in caplog.text


@pytest.mark.parametrize(
    "blow_up",
    [lambda loss: loss * math.nan, lambda loss: (loss - loss.detach()).sqrt()],
    ids=["loss", "gradient"],
)
def test_divergence_is_reported_and_the_last_good_weights_stay(blow_up, caplog):
    job = Climb(events={35: blow_up})
    outcome = fit(job, False)
    assert (outcome["ended"], outcome["best_step"], job.weight) == ("diverged", 35, job.path[35])
    assert "diverged at step 36" in caplog.text
    assert "--learning-rate" in caplog.text


def test_weights_that_blow_up_but_stay_finite_have_diverged_and_are_not_kept():
    def wreck(loss):
        job.network["weight"].data.fill_(-1e6)
        return loss

    job = Climb(events={35: wreck})
    job.validate = lambda: 1e3 if job.weight > 0 else 1e2
    outcome = fit(job, False)
    assert (outcome["ended"], outcome["steps"], outcome["best_step"]) == ("diverged", 36, 10)


def test_an_outlier_in_a_batch_or_a_poor_score_on_validation_is_no_divergence():
    outcome = fit(Climb(best=1e6, events={1: lambda loss: loss * 1e6}), False)
    assert (outcome["ended"], outcome["steps"]) == ("finished", 100)


def test_a_target_that_grows_past_its_training_range_still_gives_a_model():
    table = pd.DataFrame({"x": np.arange(400) % 7, "y": np.exp(np.arange(400) / 50)})
    training = elman.train("regress", table, target="y", hidden=8, steps=5, progress=False).training
    assert training["ended"] == "finished"
    assert training["valid_loss"] > 10


def test_a_state_that_blows_up_over_many_batches_has_diverged():
    cell = elman.cell(lambda x, h: 1.02 * h + elman.ops.linear("a", x))
    table = pd.DataFrame({"x": np.sin(np.arange(3000) / 9)}).assign(y=lambda rows: rows.x.cumsum())
    options = {"hidden": 16, "layers": 1, "window": 8, "batch": 8, "steps": 60, "progress": False}
    with pytest.raises(ElmanError, match="before there were any good weights"):
        elman.train("regress", table, target="y", cell=cell, **options)


def test_divergence_with_nothing_to_keep_is_an_error():
    with pytest.raises(ElmanError, match="diverged at step 1, before there were any good weights"):
        fit(Climb(events={0: lambda loss: loss * math.nan}), False)


def test_a_second_ctrl_c_stops_at_once_and_the_handler_is_given_back():
    def press(loss):
        signal.raise_signal(signal.SIGINT)
        return loss

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert fit(Climb(events={4: press}), False)["best_step"] == 5
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        with pytest.raises(KeyboardInterrupt):
            fit(Climb(events={4: lambda loss: press(press(loss))}), False)
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_goes_to_standard_error_and_a_sample_stays_text(terminal, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    fit(Climb(), True)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(part in err for part in ("Climbing.", "loss", "rows/s", "left", "[bold]"))
    assert "\x1b[2J" not in err
    assert ("\x1b" in err) == terminal


def test_averaged_weights_are_checked_and_kept_and_training_goes_on_from_the_latest():
    plain, job = Climb(), Climb()
    job.plan = replace(job.plan, average=1.0)
    fit(plain, False)
    fit(job, False)
    assert job.path == plain.path
    assert job.weight == pytest.approx(np.mean([*plain.path[1:], plain.weight]), abs=1e-5)


def test_a_check_that_is_good_enough_ends_the_run(caplog):
    job = Climb()
    job.plan = replace(job.plan, good_enough=9.0)
    outcome = fit(job, False)
    assert job.checked[-1] <= 9 < job.checked[-2]
    assert (outcome["ended"], outcome["steps"], caplog.text) == ("finished", 10 * len(job.checked), "")
