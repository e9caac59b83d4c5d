import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from torch.nn.functional import cross_entropy

from elman.analysis.probe.readout import Readout, calibrate


def test_calibration_recovers_the_scales_and_shifts_that_drew_the_labels():
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(20_000, 4, generator=generator) * torch.tensor([1, 10, 0.1, 1])
    scale, shift = torch.tensor([2, 0.1, -15, 1]), torch.tensor([0, 1, -1, -4])
    logits = scores * scale + shift
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    found, offset = calibrate(scores, labels, torch.zeros(4))
    assert found.tolist() == pytest.approx(scale.tolist(), rel=0.15)
    assert cross_entropy(scores * found + offset, labels) < cross_entropy(logits, labels) + 0.002


def test_a_readout_with_plenty_of_rows_is_least_squares():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 2000, 5)).astype("f4") * np.float32([1, 100, 0.01, 1, 1])
    y = (x @ rng.standard_normal((5, 2)) + rng.standard_normal((3, 2000, 2)) + 7).astype("f4")
    expected = np.square(LinearRegression().fit(x[0], y[0]).predict(x[2]) - y[2]).mean(0)
    errors = Readout(tuple(torch.tensor(x))).squared_errors(tuple(torch.tensor(y)))
    assert errors.mean(0).tolist() == pytest.approx(expected, rel=0.01)
