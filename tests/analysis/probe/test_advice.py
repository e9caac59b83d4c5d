"""The history that the probe advises, the input that it follows, and the sizes that it gives."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from known_cells import bare, delay_line, noise

import elman
from elman.analysis.probe.columns import measure_columns
from elman.analysis.probe.item import candidates, most_important
from elman.analysis.probe.sampling import Sampler
from elman.analysis.probe.use import measure_use
from elman.data.ragged import Ragged
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network
from elman.runtime.network import linear as linear_layer
from elman.tasks import as_model
from elman.tasks.subject import Subject


def lagged_sum(terms, width=3):
    """Layers that compute the sum of weight * column[t - lag], for `terms` as {(column, lag): weight}."""
    line, _ = delay_line(max(lag for _, lag in terms), width)
    head = np.zeros((1, line.output_size), "f4")
    for (column, lag), weight in terms.items():
        head[0, lag * width + column] = weight
    return line, linear_layer(head, np.zeros(1, "f4"))


class NoisyTarget(Subject):
    """The best possible model of a lagged sum plus Gaussian noise."""

    loss_name = "squared error"

    def __init__(self, terms, deviation, rows):
        x = noise(rows, 3)
        super().__init__(Network(lagged_sum(terms)), Ragged(x, np.array([rows])))
        y = sum(weight * np.roll(x[:, column], lag) for (column, lag), weight in terms.items())
        self.targets = torch.tensor(y + deviation * np.random.default_rng(2).standard_normal(rows))
        self.scored = self.scored[10:]

    def loss(self, y, batch):
        return (self.head(batch.at_query(y))[:, 0] - self.targets[batch.scored]).square()


@torch.no_grad()
def use_of(subject, window=None):
    return measure_use(Sampler(subject, 0, window, 1024), 2)


def test_a_trained_model_rests_on_its_longest_lag_and_is_followed_on_its_strongest_input():
    table = pd.DataFrame(noise(12_000, 3), columns=["noise", "a", "b"])
    table["y"] = 5 * table["a"].shift(1, fill_value=0) + table["b"].shift(6, fill_value=0)
    options = {
        "hidden": 32,
        "steps": 700,
        "batch": 16,
        "window": 16,
        "learning_rate": 0.02,
        "progress": False,
    }
    model = elman.train("regress", table, target="y", **options)
    new = table[-1200:] + 1e-3
    result = model.probe(new, window=48)
    assert result["use"]["context"] in (7, 8)
    assert result["item"]["item"] == "a"
    assert result["item"]["effect"][1] == pytest.approx(5 / 26**0.5, rel=0.1)
    assert f"by {result['item']['peak']:.2g} standard deviations 1 row later" in result["verdict"]

    def error_with(history):
        windows = np.lib.stride_tricks.sliding_window_view(new[["noise", "a", "b"]], history, 0)[-1000:]
        y = model.runtime.run(windows.transpose(0, 2, 1).astype("f4"))[:, -1, 0]
        return np.square(y - new["y"][-1000:]).mean()

    assert error_with(result["history"]) < 1.03 * error_with(100) < error_with(6) / 2
    assert f"Give it at least {result['history']} rows of history" in result["verdict"]


@pytest.mark.parametrize(("weight", "deviation"), [(5, 0.1), (50, 0.1), (5, 5)])
def test_a_weak_distant_input_counts_beside_a_strong_near_one(weight, deviation):
    use = use_of(NoisyTarget({(1, 1): weight, (2, 6): 1}, deviation, 3000), window=32)
    assert (use["context"], use["needed"]) == (7, 7)


@pytest.mark.parametrize("rows", [40, 60, 80])
def test_too_little_data_to_prove_an_input_needless_does_not_shorten_the_advice(rows):
    assert use_of(NoisyTarget({(1, 1): 5, (2, 6): 1}, 3, rows))["needed"] == 7


def test_a_lag_beyond_the_first_window_is_found():
    subject = as_model(bare(*lagged_sum({(0, 1): 5, (0, 150): 1}, width=1))).subject(noise(700, 1))
    assert 151 <= use_of(subject)["needed"] <= 166


def test_a_window_that_is_too_short_is_not_advised_as_enough():
    result = as_model(bare(*lagged_sum({(1, 1): 5, (2, 6): 1}))).probe(noise(400, 3), window=4)
    assert (result["use"]["context"], result["history"]) == (4, 4)
    assert result["use"]["gain_beyond_window"] == pytest.approx(1 / 26, rel=0.3)
    assert "and more if you have it" in result["verdict"]


def test_each_effect_has_its_size():
    model = as_model(bare(*lagged_sum({(0, 9): 0.001, (1, 1): 4, (1, 3): 3})))
    verdict = model.probe(noise(300, 3) / noise(300, 3).std(0), window=64)["verdict"]
    assert "Raising 'column 2' by a standard deviation at step 33 moves the output by 0.8" in verdict
    assert "standard deviations 1 step later, and still by 0.6" in verdict
    verdict = model.probe(noise(300, 3), window=16, item="1")["verdict"]
    assert "hardly moves the output: by 0.0002" in verdict


@torch.no_grad()
def test_the_default_token_is_one_that_the_predictions_depend_on():
    """The model ignores the small letters, which are the rarest tokens."""
    line, head = delay_line(2, 2)
    embedding = np.array([[0, 0], [0, 0], [0, 0], [3, 0], [0, 3]], "f4")
    logits = linear_layer(embedding, np.zeros(5, "f4"), "log_softmax")
    network = Network((line, head, logits), embedding)
    text = "".join(np.random.default_rng(0).choice(list("abXY"), 600, p=[0.1, 0.1, 0.4, 0.4]))
    model = as_model(Bundle("text", network, ("?", "a", "b", "X", "Y"), {"tokens": "char"}))
    sampler = Sampler(model.subject(io.StringIO(text)), 0, None, 64)
    choices = candidates(sampler, None, None, None)
    assert choices[0].item in "ab"
    assert most_important(sampler, choices, 3, None).item in "XY"


@torch.no_grad()
def test_columns_are_ranked_by_importance_with_their_reach():
    subject = NoisyTarget({(1, 1): 5.0, (2, 6): 2.0}, 0.1, 4000)
    subject.columns = {name: [at] for at, name in enumerate(["noise", "a", "b"])}
    a, b, unused = measure_columns(Sampler(subject, 0, None, 1024), 16)
    assert [(one["name"], one["reach"]) for one in (a, b, unused)] == [("a", 1), ("b", 6), ("noise", None)]
    # Swapping a term of weight w for an independent one adds 2 w^2 to the squared error.
    assert [a["importance"], b["importance"], unused["share"]] == pytest.approx([50, 8, 0], rel=0.15)
