"""With a GPU these tests run on it. Without one, the same kernels run on the CPU under Triton's interpreter."""

from collections import Counter

import pytest
import torch

from elman.nn.gpu import loops


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return "cuda"


@pytest.fixture
def ways(monkeypatch):
    """Counts the time loops that ran, by kind."""
    counts, choose = Counter(), loops.Pass.way

    def way(*arguments):
        counts[chosen := choose(*arguments)] += 1
        return chosen

    monkeypatch.setattr(loops.Pass, "way", way)
    return counts
