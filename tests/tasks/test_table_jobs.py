"""What the training loop needs of a job, to share its batches among processes and to resume it."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from tiny_tasks import tiny

from elman.tasks import find_task
from elman.training.ranks import Ranks, among


def job_for(task, tmp_path):
    random = np.random.default_rng(0)
    options = {"hidden": 8, "steps": 5, "batch": 5, "dropout": 0}
    if task == "tag":
        data = tmp_path / "words.conll"
        sentences = (random.choice(["a X", "bb Y", "cab X", "d Z"], n) for n in random.integers(1, 7, 40))
        data.write_text("\n\n".join(map("\n".join, sentences)))
    elif task == "classify":
        data = [(" ".join(random.choice(["red", "fox", "ran"], n % 5 + 3)), "ab"[n % 2]) for n in range(44)]
    else:
        data = pd.DataFrame({"x": random.normal(size=200), "y": random.normal(size=200)})
        data.loc[random.random(200) < 0.3, "y"] = np.nan
        options |= {"horizon": 4, "steps": 5000} if task == "forecast" else {"window": 8}
    module = find_task(task)
    torch.manual_seed(0)
    return module.prepare(data, module.training_options(**options), np.inf)


def losses(job, steps, rank=0, count=1):
    """Each step's loss and gradient, end to end."""
    state, results = None, []
    weights = list(job.network.parameters())
    with among(Ranks(rank, count)):
        for step in steps:
            loss, state = job.loss(step, state)
            state = state and {name: value.detach() for name, value in state.items()}
            slopes = torch.autograd.grad(loss, weights) if loss.requires_grad else [0 * w for w in weights]
            results += [loss.detach()[None], *(slope.detach().flatten() for slope in slopes)]
    return torch.cat(results)


@pytest.mark.parametrize("task", ["classify", "tag", "regress", "forecast"])
def test_the_shares_add_up_to_the_batch_and_a_step_needs_none_before_it(task, tmp_path):
    job = job_for(task, tmp_path)
    whole = losses(job, [0, 1])
    for count in (2, 7):  # seven leave some shares empty
        shares = [losses(job, [0, 1], rank, count) for rank in range(count)]
        assert not torch.allclose(shares[0], whole)
        torch.testing.assert_close(sum(shares), whole, rtol=1e-3, atol=1e-5)
    losses(job, range(2, 11))
    resumed = job_for(task, tmp_path)
    resumed.network.load_state_dict(job.network.state_dict())
    torch.testing.assert_close(losses(resumed, [11]), losses(job, [11]), rtol=0, atol=0)


def test_a_regress_job_starts_afresh_from_a_state_of_other_rows(tmp_path):
    path, options = tiny("regress", tmp_path)
    task = find_task("regress")
    job = task.prepare(path, task.training_options(**options, steps=2, dropout=0), math.inf)
    fresh, state = job.loss(1, None)
    assert job.loss(1, state)[0] != fresh
    assert job.loss(1, {name: one[:, :2] for name, one in state.items()})[0] == fresh
