import numpy as np
import pytest
import torch

from elman.models import head, language
from elman.models.config import BackboneConfig


def test_the_loss_in_parts_is_the_loss_of_all_real_targets(monkeypatch):
    monkeypatch.setattr(head, "_LOGITS_AT_ONCE", {"cpu": 1})
    monkeypatch.setattr(head, "_MIN_ROWS", 4)  # four of the fourteen places at a time
    model = language.LanguageModels("gru", np.arange(5), torch.device("cpu")).build(BackboneConfig(8, 1))
    inputs, targets = np.random.default_rng(0).integers(5, size=(2, 2, 7))
    targets[1, 3:] = model.PADDING
    scores = model.head(model(torch.tensor(inputs))[0]).log_softmax(-1)
    expected = -sum(scores[b, t, targets[b, t]].item() for b, t in np.argwhere(targets >= 0))
    assert model.total_loss(inputs, targets, None)[0].item() == pytest.approx(expected, rel=1e-5)
