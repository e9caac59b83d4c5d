import itertools
import re
import sys
import time

import pytest
import torch
from fuzzers.sealing import opened
from tiny_tasks import tiny

import elman
from elman.errors import ElmanError
from elman.tasks.text.job import TextJob
from elman.training import memory_budget
from elman.training.trainer import Trainer


@pytest.mark.parametrize(
    "too_large",
    [
        {"hidden": 512},
        {"hidden": 128, "batch": 4096, "window": 64},
        {"cell": "transformer", "hidden": 32, "batch": 128, "window": 64},
    ],
    ids=["weights", "batch", "transformer"],
)
def test_a_job_that_cannot_fit_is_refused_before_its_first_step(too_large, tmp_path, monkeypatch):
    data, options = tiny("regress", tmp_path)
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: 2**24)
    assert elman.train("regress", data, steps=1, progress=False, **options).training["steps"] == 1
    monkeypatch.delattr(Trainer, "update")
    with pytest.raises(ElmanError, match=r"cannot fit .* --hidden"):
        elman.train("regress", data, steps=1, progress=False, **options | too_large)


def test_attention_is_counted_by_the_square_of_the_length(monkeypatch):
    pairs = [("ab" * 200 + str(n), "ba" * 200) for n in range(33)]  # the scores take 80 MB, and all else 2
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: 2**26)
    monkeypatch.delattr(Trainer, "update")
    with pytest.raises(ElmanError, match="cannot fit"):
        elman.train("translate", pairs, tokens="char", hidden=8, batch=32, steps=1, progress=False)


def test_layers_are_counted_together_within_a_pass_but_not_from_one_pass_to_the_next(monkeypatch):
    x = torch.zeros(32, 128, 16)  # each layer keeps its input, and holds an output and a gradient besides
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: int(4.5 * x.nbytes))
    with memory_budget.within_memory(torch.device("cpu")):
        layers = [elman.nn.Recurrent(elman.cells.rnn, 16, 16) for _ in range(3)]
        for layer in layers[:2] * 3:
            layer(x)
        with pytest.raises(ElmanError, match="cannot fit"):
            layers[2](x)


def test_a_failed_allocation_is_a_message_and_the_count_ends_with_the_run(monkeypatch):
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: 1000)
    with (
        pytest.raises(ElmanError, match="ran out of memory"),
        memory_budget.within_memory(torch.device("cpu")),
    ):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), memory_budget.within_memory(torch.device("cpu")):
        torch.ones(2) + torch.ones(3)
    assert torch.nn.Linear(100, 100).weight.nbytes > 1000


@pytest.mark.parametrize(("task", "directions"), [("text", 1), ("tag", 2)])
def test_the_refusal_gives_the_size_of_the_whole_network(task, directions, tmp_path, monkeypatch):
    data, options = tiny(task, tmp_path)
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: 2**28)
    with pytest.raises(ElmanError, match="cannot fit") as refusal:
        elman.train(task, data, steps=1, progress=False, **options | {"hidden": 4096, "layers": 64})
    reference = torch.nn.LSTM(64, 4096, 64, bidirectional=directions == 2, device="meta")
    # Each weight, its gradient, Adam's two moments, the best so far, and a packed copy.
    wanted = 6 * sum(weight.nbytes for weight in reference.parameters()) / 2**30
    needed = re.search(r"needs ([\d,.]+) GiB", str(refusal.value))[1]
    assert float(needed.replace(",", "")) == pytest.approx(wanted, rel=0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux grants memory that it does not have")
@pytest.mark.parametrize(("where", "call"), [("loss", 4), ("validate", 1), ("validate", 2), ("elsewhere", 4)])
def test_a_job_that_outgrows_its_memory_stops_and_resumes_as_if_unbroken(where, call, tmp_path, monkeypatch):
    import resource

    data, options = tiny("text", tmp_path)
    options |= {"steps": 8, "dropout": 0.3, "progress": False}
    whole = elman.train("text", data, output=tmp_path / "whole.elman", **options).path
    output, limit, free = tmp_path / "m.elman", resource.getrlimit(resource.RLIMIT_DATA), [2**29]
    method = "loss" if where == "elsewhere" else where
    calls, original = itertools.count(1), getattr(TextJob, method)

    def growing(*arguments):
        result = original(*arguments)
        if next(calls) == call:
            if where == "elsewhere":  # another process of the container takes it
                free[0] = 2**20
            else:
                torch.empty(2**30, dtype=torch.uint8)  # untouched, so nothing but the guard refuses it
        return result

    with monkeypatch.context() as patch:
        patch.setattr(memory_budget, "free_memory", lambda: free[0])
        patch.setattr(memory_budget, "_POLL_SECONDS", 0)
        patch.setattr(TextJob, method, growing)
        with pytest.raises(ElmanError, match=r"ran out of memory after step (\d).*--resume") as stop:
            elman.train("text", data, output=output, **options)
    assert resource.getrlimit(resource.RLIMIT_DATA) == limit
    steps = opened(tmp_path / "m.elman.checkpoint", "elman-checkpoint")[0]["run"]["steps"]
    assert steps > 1
    assert f"after step {steps}." in str(stop.value)
    elman.train("text", data, output=output, resume=True, **options)
    assert output.read_bytes() == whole.read_bytes()


def test_data_that_outgrows_the_memory_is_refused_while_it_is_read(monkeypatch):
    free = [2**26]

    def endless(*_):
        free[0] = 2**20
        for _ in range(3000):
            time.sleep(0.01)
        pytest.fail("The reader was never stopped.")

    monkeypatch.setattr(memory_budget, "free_memory", lambda: free[0])
    monkeypatch.setattr(TextJob, "__init__", endless)
    with pytest.raises(ElmanError, match=r"ran out of memory.*less data"):
        elman.train("text", __file__, steps=1)
