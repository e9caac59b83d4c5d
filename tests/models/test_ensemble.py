import pytest
import torch
from torch import nn

from elman import ElmanError
from elman.models.ensemble import build_ensemble, members
from elman.training.options import EnsembleOptions


def test_members_start_apart_and_are_averaged():
    network, x = build_ensemble(lambda: nn.Linear(3, 2), 3), torch.randn(4, 5, 3)
    outputs = torch.stack([member(x) for member in members(network)])
    assert len(outputs) == 3
    assert not torch.allclose(outputs[0], outputs[1])
    torch.testing.assert_close(network(x), outputs.mean(0))


def test_one_member_keeps_the_names_of_its_weights():
    network = build_ensemble(lambda: nn.Linear(3, 2), 1)
    assert members(network) == [network]
    assert list(network.state_dict()) == ["weight", "bias"]


def test_the_option_is_checked():
    with pytest.raises(ElmanError, match="--ensemble must be a whole number from 1"):
        EnsembleOptions(ensemble=0)
