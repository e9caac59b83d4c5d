"""On a CPU the same call reaches torch's own loop, which checks everything here but cuDNN itself."""

import pytest
import torch
from comparing import check
from torch.nn.utils.rnn import pack_padded_sequence

import elman
from elman.cells import BUILT_IN, projected_lstm
from elman.nn import Recurrent
from elman.nn.gpu import cudnn

pytestmark = pytest.mark.filterwarnings("error:RNN module weights", "ignore:LSTM with projections")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def calls(monkeypatch):
    """The layers that were handed over."""
    made, run = [], cudnn.run_cudnn
    monkeypatch.setattr(cudnn, "run_cudnn", lambda layer, *rest: made.append(layer) or run(layer, *rest))
    if DEVICE == "cpu":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr(cudnn, "_accepts", lambda x: True)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield made


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: elman.nn.LSTM(3, 5, 2, bidirectional=True, **options),
        lambda **options: elman.nn.LSTM(
            3, 5, 2, proj_size=2, bidirectional=True, batch_first=True, **options
        ),
        lambda **options: elman.nn.GRU(3, 5, 2, bias=False, **options),
        lambda **options: elman.nn.RNN(3, 5, nonlinearity="relu", **options),
        lambda **options: elman.nn.GRU(3, 5, 2, dropout=0.5, **options).eval(),
        lambda **options: Recurrent(BUILT_IN["lstm"], 3, 5, 2, True, **options),
        lambda **options: Recurrent(BUILT_IN["gru"], 3, 5, 2, **options),
        lambda **options: Recurrent(BUILT_IN["rnn"], 3, 5, **options),
        lambda **options: Recurrent(projected_lstm(2), 3, 5, **options),
    ],
)
def test_torchs_layers_are_handed_over(calls, make):
    layer = make(device=DEVICE)
    for weight in layer.parameters():
        torch.nn.init.uniform_(weight, -0.5, 0.5)
    check(layer, torch.randn(4, 6, 3))
    assert calls == [layer]


def test_packed_and_single_inputs_match_torch(calls):
    theirs, ours = (module.LSTM(3, 4, bidirectional=True, device=DEVICE) for module in (torch.nn, elman.nn))
    ours.load_state_dict(theirs.state_dict())
    x, state = torch.randn(5, 3, 3, device=DEVICE), tuple(torch.randn(2, 2, 3, 4, device=DEVICE))
    packed = pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False)
    torch.testing.assert_close(ours(packed, state), theirs(packed, state))
    with elman.backend("compiled"):  # or a short sequence on a CPU would go to torch's kernel
        torch.testing.assert_close(ours(x[:, 0]), theirs(x[:, 0]))
    assert len(calls) == 2


def test_anything_more_is_not_handed_over(calls):
    x, plain = torch.randn(2, 3, 4, device=DEVICE), Recurrent(BUILT_IN["lstm"], 4, 4, device=DEVICE)
    plain(x, lengths=[3, 1])
    plain(x, resets=x[..., 0] > 0)
    plain.read(x)
    torch.func.vmap(plain)(x[None])
    with elman.backend("reference"):
        plain(x)
    Recurrent(BUILT_IN["peephole"], 4, 4, device=DEVICE)(x)
    for option in ("zoneout", "recurrent_dropout"):
        Recurrent(BUILT_IN["lstm"], 4, 4, device=DEVICE, **{option: 0.5})(x)
    assert not calls
    plain(x)
    assert calls
