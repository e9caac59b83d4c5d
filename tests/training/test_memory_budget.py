import pytest
import torch
from tiny_tasks import tiny

import elman
from elman.errors import ElmanError
from elman.training import memory_budget
from elman.training.run import Run


@pytest.mark.parametrize(
    "too_large",
    [
        {"hidden": 512},
        {"hidden": 16_384, "layers": 64},
        {"hidden": 128, "batch": 4096, "window": 64},
        {"cell": "transformer", "hidden": 32, "batch": 128, "window": 64},
    ],
    ids=["weights", "terabytes", "batch", "rival"],
)
def test_a_job_that_cannot_fit_is_refused_before_its_first_step(too_large, tmp_path, monkeypatch):
    data, options = tiny("regress", tmp_path)
    monkeypatch.setattr(memory_budget, "memory_here", lambda: 2**24)
    assert elman.train("regress", data, steps=1, progress=False, **options).training["steps"] == 1
    monkeypatch.delattr(Run, "update")
    with pytest.raises(ElmanError, match=r"cannot fit .* --hidden"):
        elman.train("regress", data, steps=1, progress=False, **options | too_large)


def test_attention_is_counted_by_the_square_of_the_length(monkeypatch):
    pairs = [("ab" * 200 + str(n), "ba" * 200) for n in range(33)]  # the scores take 80 MB, and all else 2
    monkeypatch.setattr(memory_budget, "memory_here", lambda: 2**26)
    monkeypatch.delattr(Run, "update")
    with pytest.raises(ElmanError, match="cannot fit"):
        elman.train("translate", pairs, tokens="char", hidden=8, batch=32, steps=1, progress=False)


def test_layers_are_counted_together_within_a_pass_but_not_from_one_pass_to_the_next(monkeypatch):
    x = torch.zeros(32, 128, 16)  # each layer keeps its input, and holds an output and a gradient besides
    monkeypatch.setattr(memory_budget, "memory_here", lambda: int(4.5 * x.nbytes))
    with memory_budget.within_memory(torch.device("cpu")):
        layers = [elman.nn.Recurrent(elman.cells.rnn, 16, 16) for _ in range(3)]
        for layer in layers[:2] * 3:
            layer(x)
        with pytest.raises(ElmanError, match="cannot fit"):
            layers[2](x)


def test_a_failed_allocation_is_a_message_and_the_count_ends_with_the_run(monkeypatch):
    monkeypatch.setattr(memory_budget, "memory_here", lambda: 1000)
    with (
        pytest.raises(ElmanError, match="ran out of memory"),
        memory_budget.within_memory(torch.device("cpu")),
    ):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), memory_budget.within_memory(torch.device("cpu")):
        torch.ones(2) + torch.ones(3)
    assert torch.nn.Linear(100, 100).weight.nbytes > 1000
