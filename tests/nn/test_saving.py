"""Whole torch modules, saved as one model, against torch running them."""

import copy
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as fn
from torch.nn.utils import parametrizations, prune
from whole_networks import CAUSAL, LOOKING_AHEAD, Net, random_network

import elman
from elman.cells import mingru
from elman.models.restore import NetworkModule
from elman.nn.saving import trace
from elman.runtime import Runtime


def saved(module, tmp_path, example=None):
    elman.save(module, tmp_path / "net.elman", example=example)
    return elman.load(tmp_path / "net.elman")


def assert_like_module(model, net):
    x, lengths = net.inputs(3, 19), [19, 11, 14]
    assert_allclose(model.predict(x), net.eval()(x).detach(), atol=2e-5)
    padded, module = model.predict(x, lengths=lengths), model.module()
    assert_allclose(module(x, lengths).detach(), padded, atol=2e-5)
    alone = net(x[1:2, :11]).detach()[0]
    assert_allclose(padded[1][tuple(map(slice, alone.shape))], alone, atol=2e-5)
    return x


@pytest.mark.parametrize("name", CAUSAL)
def test_a_causal_module_predicts_and_streams(name, tmp_path):
    torch.manual_seed(0)
    net = CAUSAL[name]()
    model = saved(net, tmp_path, net.inputs(1, 4))
    assert net.training
    x, stream = assert_like_module(model, net), model.stream()
    ys = np.concatenate([stream.feed(x[0, :9]), [stream.step(one.numpy()) for one in x[0, 9:]]])
    for steps in (12, 19):
        expected = net(x[:1, :steps]).detach()[0]
        if model.bundle.network.pooled:
            assert_allclose(ys[steps - 1], expected.flatten(), atol=2e-5)
        else:
            assert_allclose(
                ys[:steps], expected.movedim(expected.shape.index(steps), 0).reshape(steps, -1), atol=2e-5
            )


@pytest.mark.parametrize("cause", LOOKING_AHEAD)
def test_a_module_that_looks_ahead_predicts_and_says_why_it_cannot_stream(cause, tmp_path):
    torch.manual_seed(0)
    net = LOOKING_AHEAD[cause]()
    model = saved(net, tmp_path, net.inputs(2, 8))
    assert_like_module(model, net)
    with pytest.raises(elman.ElmanError, match=f"cannot stream, because of .*{cause.split(':')[0]}"):
        model.stream()


@pytest.mark.parametrize("seed", range(6))
def test_random_modules(seed, tmp_path):
    torch.manual_seed(seed)
    net = random_network(random.Random(seed))
    assert_like_module(saved(net, tmp_path, net.inputs(2, 5)), net)


def in_place_through_a_view(x):
    y = x * 2
    y[..., 0] += 1
    return y


REFUSED = {
    "branches on the data": lambda m, x: x if x.sum((1, 2)).equal(x[:, 0, 0]) else -x,
    "across the batch": lambda m, x: x - x.mean(0),
    "use elman.nn.Scan": lambda m, x: torch.stack([x[:, t] for t in range(x.shape[1])], 1),
    "every step": lambda m, x: (x @ x.transpose(1, 2)).softmax(-1) @ x,
    "such as positions": lambda m, x: x + torch.arange(x.shape[1])[:, None].sin(),
    "stride over time": lambda m, x: fn.max_pool1d(x.transpose(1, 2), 2).mean(2),
    "no operator sort": lambda m, x: x.sort(-1).values,
    "random numbers": lambda m, x: fn.dropout(x, 0.5),
    "batch_first=True": lambda m, x: m.rnn(x)[0],
    "changed in place": lambda m, x: in_place_through_a_view(x),
    "a fixed number of steps": lambda m, x: x[..., -256:, :].mean(1),
    "into Python": lambda m, x: torch.tensor(x.tolist()),
    "any number of steps": lambda m, x: m.head(x.flatten(1)),
    "packs": lambda m, x: nn.utils.rnn.pack_padded_sequence(x, [x.shape[1]] * len(x), True).data,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_traced_is_refused_with_its_line(cause, tmp_path):
    net = Net(REFUSED[cause], rnn=nn.GRU(3, 4), head=nn.Linear(15, 2))
    with pytest.raises(elman.ElmanError, match=rf"(?s)^(?=.*{cause})(?=.*test_saving.py, line \d+)"):
        saved(net, tmp_path, net.inputs(2, 5))
    assert not list(tmp_path.iterdir())


def test_a_number_frozen_from_the_shape_is_caught_at_a_second_shape(tmp_path):
    net = Net(lambda m, x: x.sum(1) / x.shape[1] ** 0.5)
    with pytest.raises(elman.ElmanError, match="number of steps"):
        saved(net, tmp_path, net.inputs(2, 5))
    assert not list(tmp_path.iterdir())


def test_a_number_that_happens_to_be_the_traced_length_stays_a_number(tmp_path):
    net = Net(lambda m, x: (x - 37.0) * (5 / 185))
    model = saved(net, tmp_path, net.inputs(1, 4))
    assert_allclose(model.stream().feed(np.zeros((2, 3))), -1, atol=1e-6)


def test_a_list_of_modules_needs_no_example(tmp_path):
    torch.manual_seed(0)
    embedding, first, second = nn.Embedding(7, 3), nn.GRU(3, 5), elman.nn.Recurrent(mingru, 5, 4)
    head = nn.Sequential(nn.GELU(), nn.Dropout(), nn.Linear(4, 6, bias=False), nn.LogSoftmax(-1)).eval()
    tokens = torch.randint(7, (2, 9))
    expected = head(second(first(embedding(tokens.T))[0].transpose(0, 1))[0]).detach()
    model = saved([embedding, first, second, head], tmp_path)
    assert_allclose(model.predict(tokens), expected, atol=1e-5)
    assert model.bundle.network.log_softmax
    assert set(model.stream().state) == {"model", "0.h", "1.h"}


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (nn.Module(), "example=x"),
        ([], "example=x"),
        ("gru", "got str"),
        ([nn.GRU(3, 5), nn.Linear(4, 2)], "fails on an input"),
        ([nn.Embedding(7, 3, max_norm=1), nn.GRU(3, 5)], "changes a parameter"),
    ],
)
def test_what_a_model_file_cannot_hold(chain, message, tmp_path):
    with pytest.raises(elman.ElmanError, match=message):
        saved(chain, tmp_path)


def test_computed_weights_are_saved_as_they_are_now(tmp_path):
    lstm = parametrizations.weight_norm(nn.LSTM(3, 5, batch_first=True), "weight_hh_l0")
    pruned = prune.l1_unstructured(nn.Linear(5, 5), "weight", 0.5)
    head, x = parametrizations.spectral_norm(nn.Linear(5, 2)), torch.randn(2, 6, 3)
    lstm(x)
    lstm.parametrizations.weight_hh_l0.original0.data *= 3
    pruned.weight_orig.data *= 2
    before = copy.deepcopy(head.state_dict())
    model = saved([lstm, pruned, head], tmp_path)
    torch.testing.assert_close(head.state_dict(), before, rtol=0, atol=0)
    assert head.parametrizations.training
    assert_allclose(model.predict(x), head.eval()(pruned(lstm(x)[0])).detach(), atol=1e-5)


@pytest.mark.parametrize("name", ["tied embedding", "mean and max pooling", "a TCN"])
def test_a_model_gives_a_module_that_trains_and_is_saved_again(name, tmp_path):
    net = CAUSAL[name]()
    x = net.inputs(2, 9)
    model = saved(net, tmp_path, x)
    module = model.module()
    count = sum(weight.numel() for weight in module.parameters())
    assert count == model.info()["parameters"]
    before = module(x).detach()
    module(x).square().sum().backward()
    torch.optim.SGD(module.parameters(), 0.01).step()
    assert not torch.allclose(module(x), before)
    again = saved(module, tmp_path, x)
    assert_allclose(again.predict(x), module(x).detach(), atol=2e-5)
    assert again.info()["parameters"] == count


@pytest.mark.parametrize("pooled", [False, True])
def test_rows_stream_through_frames(pooled, tmp_path):
    net = Net(lambda m, x: m.rnn(x)[0].mean(1) if pooled else m.rnn(x)[0], rnn=nn.GRU(8, 3, batch_first=True))
    runtime, x = Runtime(trace(net, torch.randn(1, 2, 8), frame=4)), torch.randn(2, 23, 2)
    frames = x[:, :20].reshape(2, 5, 8)
    expected = torch.stack([net(frames[:, : t + 1]) for t in range(5)], 1) if pooled else net(frames)
    assert_allclose(runtime.run(x), (expected[:, -1] if pooled else expected).detach(), atol=1e-5)
    assert_allclose(saved(NetworkModule(runtime.network), tmp_path, x).predict(x), runtime.run(x), atol=1e-6)
    held = fn.pad(expected.detach(), (0, 0, 1, 0))[:, (np.arange(23) + 1) // 4]
    streams = runtime.streams(2)
    assert_allclose(streams.feed(x[:, :10], lengths=[10, 5])[1, :5], held[1, :5], atol=1e-5)
    streams = streams.copy()
    assert_allclose(streams.step(torch.stack([x[0, 10], x[1, 5]])), [held[0, 10], held[1, 5]], atol=1e-5)
    rest = streams.feed(torch.stack([x[0, 11:], x[1, 6:18]]))
    assert_allclose(rest, torch.stack([held[0, 11:], held[1, 6:18]]), atol=1e-5)
