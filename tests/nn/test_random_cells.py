import pytest
import torch
from layer_checks import assert_matches_reference
from random_cells import random_cell

from elman.nn import Recurrent


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 30))]
)
def test_both_back_ends_agree(seed):
    D, H = [(3, 19), (8, 8), (17, 1), (1, 32)][seed % 4]
    layer = Recurrent(random_cell(seed), D, H, bidirectional=seed % 3 == 0)
    options = {"lengths": [5, 0, 2, 5, 1, 4, 3], "resets": torch.rand(7, 5) < 0.2} if seed % 2 else {}
    assert_matches_reference(layer, torch.randn(7, 5, D), 1e-4, names=None if seed % 5 < 2 else [], **options)


@pytest.mark.parametrize("seed", range(100, 106))
def test_a_team_of_threads_agrees(seed, monkeypatch):
    from elman.compiler.kernel import Kernel, Partition

    monkeypatch.setattr(Kernel, "split", lambda *_: Partition(threads=3, groups=2, team=True))
    lengths = torch.randint(0, 31, (23,))
    assert_matches_reference(
        Recurrent(random_cell(seed), 5, 27), torch.randn(23, 30, 5), 1e-3, lengths=lengths
    )
