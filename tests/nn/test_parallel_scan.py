"""The scan in torch operations. It runs where no kernel does, as here in float64."""

import pytest
import torch
from comparing import check
from linear_cells import LINEAR
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._python_dispatch import TorchDispatchMode

import elman
from elman.nn import Recurrent, dispatch


@pytest.fixture
def scans(monkeypatch):
    made, run = [], dispatch.run_scan
    monkeypatch.setattr(dispatch, "run_scan", lambda given: made.append(1) or run(given))
    return made


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("steps", [1, 2, 7, 16, 37])
def test_matches_the_loop(scans, name, steps):
    layer = Recurrent(LINEAR[name], 3, 4, 2, bidirectional=True, dtype=torch.float64)
    x, lengths = torch.randn(4, steps, 3), torch.tensor([steps // 2, steps, 0, 1])
    check(layer, x, tolerance=1e-11)
    x[torch.arange(steps) >= lengths[:, None]] = torch.nan
    check(layer, x, lengths=lengths, resets=torch.rand(4, steps) < 0.2, read=True, tolerance=1e-11)
    assert len(scans) == 8


def test_packed_input_and_zoneout(scans):
    layer = Recurrent(LINEAR["diagonal"], 3, 4, bidirectional=True, zoneout=0.4, dtype=torch.float64)
    x = pack_padded_sequence(torch.randn(9, 3, 3, dtype=torch.float64), [4, 9, 1], enforce_sorted=False)

    def results(backend):
        torch.manual_seed(1)
        with elman.backend(backend):
            y, state = layer(x)
        return y.data, state

    torch.testing.assert_close(results("auto"), results("reference"))
    assert len(scans) == 2


def test_slopes_of_minus_one_keep_parity_exactly(scans):
    layer = Recurrent(elman.cell(lambda x, h: (1 - 2 * x) * h + x), 1, 1)
    bits = torch.randint(2, (3, 5000, 1)).double()
    assert torch.equal(layer(bits)[0], bits.cumsum(1) % 2)
    assert scans


def test_nan_lasts_until_a_reset(scans):
    x, resets = torch.randn(1, 20, 2, dtype=torch.float64), torch.arange(20)[None] == 11
    x[0, 3] = torch.nan
    y = Recurrent(LINEAR["mingru"], 2, 2, dtype=torch.float64)(x, resets=resets)[0]
    assert y[0].isnan().all(1).tolist() == [3 <= t < 11 for t in range(20)]
    assert scans


def test_each_doubling_of_time_adds_the_same_few_operations():
    class Counted(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += 1
            return function(*args, **kwargs or {})

    def operations(steps):
        with Counted() as counted:
            layer(torch.zeros(1, steps, 2, dtype=torch.float64))[0].sum().backward()
        layer.zero_grad()
        return counted.count

    layer = Recurrent(LINEAR["mingru"], 2, 2, dtype=torch.float64)
    a, b, c = map(operations, (1024, 2048, 4096))
    assert 0 < b - a == c - b < 100


def test_explain_says_why():
    def explained(name):
        return Recurrent(elman.cells.BUILT_IN[name], 2, 2, dtype=torch.float64).explain()

    assert "a scan in torch operations" in explained("minlstm")
    assert "can be scanned" in explained("minlstm")
    assert "cannot be scanned over time, because the state h passes through relu" in explained("indrnn")
    with elman.backend("reference"):
        assert "a loop of torch operations" in explained("minlstm")
