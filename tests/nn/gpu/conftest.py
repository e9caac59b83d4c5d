"""With a GPU these tests run on it. Without one, the same kernels run on the CPU under Triton's interpreter."""

from collections import Counter

import pytest
import torch

from elman.nn import bridge, dispatch
from elman.nn.gpu import loops, passes, route


@pytest.fixture
def device(monkeypatch):
    """Where layers run in Triton, with exact float32 products."""
    pytest.importorskip("triton", reason="needs Triton, which has wheels for Linux only")
    if not torch.cuda.is_available():
        monkeypatch.setattr(dispatch, "run_compiled", route.run_on_gpu)
        monkeypatch.setattr(bridge, "native", passes)
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=False):
        yield "cuda" if torch.cuda.is_available() else "cpu"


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
