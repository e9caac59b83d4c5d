"""Every task on a device that is not the CPU, and under autocast, with no GPU at hand."""

import pytest
import torch
from other_device import other_device
from tiny_tasks import tiny

import elman
from elman.tasks import TASKS
from elman.training import trainer

CASES = [
    *((task, {"cell": "rnn"}) for task in TASKS),
    ("text", {"cell": "transformer", "layers": 1, "tokens": "word", "dropout": 0.1, "average": 0.5}),
]


def short(task, folder, more):
    data, options = tiny(task, folder)
    if task == "translate":  # the stand-in is slow, and a search takes a call for each token
        data = [(str(n), str(n)[::-1]) for n in range(90, 110)]
    return elman.train(task, data, steps=2, output=folder / "m.elman", **options | more).training


def test_the_stand_in_refuses_what_a_gpu_would():
    with other_device():
        there = torch.tensor([1.0, 2.0]).to("meta")
        assert (there * 2).cpu().tolist() == [2, 4]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()


@pytest.mark.parametrize(("task", "more"), CASES)
def test_a_task_trains_checkpoints_and_saves_on_another_device(task, more, tmp_path, capsys):
    with other_device():
        assert short(task, tmp_path, more)["ended"] == "finished"
    assert "on meta" in capsys.readouterr().err


@pytest.mark.parametrize(("task", "more"), CASES)
def test_a_task_trains_under_autocast(task, more, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "precision", lambda *_, **__: torch.autocast("cpu", torch.bfloat16))
    assert short(task, tmp_path, more | {"device": "cpu"})["ended"] == "finished"
