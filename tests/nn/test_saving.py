"""A list of torch modules, saved as one model, against torch running them."""

import copy

import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import parametrizations, prune

import elman
from elman.cells import mingru
from elman.nn.saving import to_stack


def test_an_embedding_two_recurrent_layers_and_a_head(tmp_path):
    torch.manual_seed(0)
    embedding, first, second = (
        nn.Embedding(7, 3),
        nn.GRU(3, 5, batch_first=True),
        elman.nn.Recurrent(mingru, 5, 4),
    )
    head = nn.Sequential(
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(4, 6, bias=False),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.Linear(6, 2),
        nn.LogSoftmax(-1),
    ).eval()
    tokens = torch.randint(7, (2, 9))
    expected = head(second(first(embedding(tokens))[0])[0]).detach()
    elman.save([embedding, first, second, head], tmp_path / "net.elman")
    assert_allclose(elman.load(tmp_path / "net.elman").predict(tokens), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (nn.Module(), r"got Module.*\[net.rnn, net.head\]"),
        ([nn.GRU(3, 5), nn.GELU()], "got GELU"),
        ([nn.GRU(3, 5), nn.LogSoftmax(-1), nn.Linear(5, 2)], "got LogSoftmax"),
        ([nn.GRU(3, 5), nn.Softmax(1)], "dim=-1"),
        ([nn.GRU(3, 5), nn.Linear(4, 2)], "gives 5 values; layer 1 takes 4"),
        ([nn.GRU(3, 5), prune.identity(nn.Linear(5, 2), "weight")], "set by a hook"),
        ([nn.Embedding(7, 3, max_norm=1), nn.GRU(3, 5)], "max_norm"),
        ([], "1 to 256 layers"),
    ],
)
def test_what_a_model_file_cannot_hold(chain, message):
    with pytest.raises(elman.ElmanError, match=message):
        to_stack(chain)


def test_parametrised_layers_are_saved_with_their_present_weights(tmp_path):
    lstm = parametrizations.weight_norm(nn.LSTM(3, 5, batch_first=True), "weight_hh_l0")
    head, x = parametrizations.spectral_norm(nn.Linear(5, 2)), torch.randn(2, 6, 3)
    lstm(x)
    lstm.parametrizations.weight_hh_l0.original0.data *= 3
    before = copy.deepcopy(head.state_dict())
    elman.save([lstm, head], tmp_path / "net.elman")
    torch.testing.assert_close(head.state_dict(), before, rtol=0, atol=0)
    assert head.parametrizations.training
    expected = head.eval()(lstm(x)[0]).detach()
    assert_allclose(elman.load(tmp_path / "net.elman").predict(x), expected, atol=1e-5)
