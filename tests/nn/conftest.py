import pytest
import torch

import elman


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def compiled():
    """Raises wherever the reference loop would stand in."""
    with elman.backend("compiled"):
        yield


@pytest.fixture(params=["compiled", "reference"])
def each_backend(request):
    with elman.backend(request.param):
        yield
