"""Cells with matrix states, through the Triton loop nests."""

import pytest
import torch
from comparing import check

from elman.cells import MIXING_LAYERS
from elman.compiler.plan import CHECKPOINT_STEPS
from elman.compiler.triton import nests
from elman.nn import Recurrent

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on lanes that are masked anyway


@pytest.fixture(autouse=True)
def _kernels_run(triton_launches):
    yield
    assert triton_launches


@pytest.mark.parametrize("name", sorted(MIXING_LAYERS.keys() - {"lru"}))  # whose states are vectors
def test_mixing_layers(device, name):
    check(Recurrent(MIXING_LAYERS[name], 3, 4, device=device), torch.randn(1, 2, 3), tolerance=1e-4)


@pytest.mark.slow
def test_checkpoints_padding_resets_and_both_directions(device):
    steps = CHECKPOINT_STEPS + 2
    x, lengths = torch.randn(3, steps, 2), [1, 0, steps]
    x[0, 1:] = x[1] = torch.nan
    layer = Recurrent(MIXING_LAYERS["gla"], 2, 4, bidirectional=True, device=device)
    check(layer, x, lengths=lengths, resets=torch.rand(3, steps) < 0.1, tolerance=1e-4)


def test_a_value_larger_than_a_tile(device, monkeypatch):
    monkeypatch.setattr(nests, "_TILE", 8)
    check(Recurrent(MIXING_LAYERS["gla"], 2, 10, device=device), torch.randn(1, 2, 2), tolerance=1e-4)
