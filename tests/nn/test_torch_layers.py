"""RNN, LSTM and GRU against torch.nn's."""

import random

import pytest
import torch
from layer_checks import assert_all_close, flat, with_gradients
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import elman
from elman.nn import native, torch_layers

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")
KINDS = ["RNN", "LSTM", "GRU"]


def pair(kind, *args, **options):
    ours, theirs = getattr(elman.nn, kind)(*args, **options), getattr(torch.nn, kind)(*args, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.usefixtures("each_backend")
def test_random_settings_match_torch(seed):
    rng, kind = random.Random(seed), KINDS[seed % 3]
    (D, H), B, T = rng.choice([(3, 7), (16, 24)]), rng.choice([1, 2, 5, 11]), rng.choice([1, 4, 13])
    options = {name: rng.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    options["num_layers"] = rng.choice([1, 1, 3])
    options |= {
        "RNN": {"nonlinearity": rng.choice(["tanh", "relu"])},
        "LSTM": {"proj_size": rng.choice([0, 5])},
    }.get(kind, {})
    form = rng.choice(["padded", "unbatched", "packed"])
    x = torch.randn((T, D) if form == "unbatched" else (B, T, D) if options["batch_first"] else (T, B, D))
    count, batch = options["num_layers"] * (1 + options["bidirectional"]), [] if form == "unbatched" else [B]
    widths = [options["proj_size"] or H, H] if kind == "LSTM" else [H]
    states = [torch.randn(count, *batch, width) for width in widths] if rng.random() < 0.7 else []
    lengths = [rng.randint(1, T) for _ in range(B)]

    results = []
    for layer in pair(kind, D, H, **options):
        given, *start = leaves = [tensor.clone().requires_grad_() for tensor in (x, *states)]
        if form == "packed":
            given = pack_padded_sequence(given, lengths, options["batch_first"], enforce_sorted=False)
        result = layer(given, None if not start else tuple(start) if kind == "LSTM" else start[0])
        assert isinstance(result[0], PackedSequence) == (form == "packed")
        assert isinstance(result[1], tuple) == (kind == "LSTM")
        results.append(with_gradients(result, [*leaves, *layer.parameters()]))
    assert_all_close(*results)


@pytest.mark.parametrize(
    ("B", "T", "D", "H"),
    [(1, 300, 16, 32), (300, 3, 5, 9), (7, 40, 33, 130), (2, 9, 140, 260), (131, 3, 200, 331)],
)
@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.usefixtures("compiled")
def test_every_way_of_sharing_out_the_work(B, T, D, H, threads):
    ours, theirs = pair("LSTM", D, H)
    x = torch.randn(T, B, D, requires_grad=True)
    lengths = torch.randint(1, T + 1, (B,))
    y, state = theirs(pack_padded_sequence(x, lengths, enforce_sorted=False))
    expected = with_gradients((pad_packed_sequence(y, total_length=T)[0], state), [x, *theirs.parameters()])
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(threads)
        result = ours(x, lengths=lengths)
        torch.set_num_threads(threads % 3 + 1)  # the backward pass must cope with another count
        assert_all_close(with_gradients(result, [x, *ours.parameters()]), expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("kind", KINDS)
def test_one_seed_gives_the_same_parameters_and_description(kind):
    options = {"num_layers": 2, "bidirectional": True, "dropout": 0.25} | (
        {"proj_size": 2} if kind == "LSTM" else {}
    )
    layers = []
    for package in (elman.nn, torch.nn):
        torch.manual_seed(3)
        layers.append(getattr(package, kind)(3, 5, **options))
    ours, theirs = layers
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_all_close(ours.all_weights, theirs.all_weights, 0)
    assert (repr(ours), ours.mode) == (repr(theirs), theirs.mode)
    theirs.load_state_dict(ours.state_dict())


def test_positional_arguments_are_in_torchs_order():
    for kind, args in {"RNN": ("relu", False, True, 0.5, True), "LSTM": (False, True, 0.5, True, 2)}.items():
        ours, theirs = pair(kind, 3, 5, 2, *args)
        x = torch.randn(2, 4, 3)
        assert_all_close(ours.eval()(x), theirs.eval()(x))


def test_weights_of_three_layers_do_not_load_into_one():
    with pytest.raises(RuntimeError, match=r"Unexpected key.*weight_ih_l1.*weight_hh_l2"):
        elman.nn.GRU(3, 5).load_state_dict(torch.nn.GRU(3, 5, 3).state_dict())


@pytest.mark.usefixtures("compiled")
def test_dropout_falls_between_layers_in_training():
    ours, theirs = pair("GRU", 3, 5, 2, dropout=0.5)
    x = torch.randn(6, 4, 3)
    results = []
    for layer in (ours, theirs):
        torch.manual_seed(1)
        results.append(layer(x))
    assert_all_close(*results)
    assert not torch.allclose(results[0][0], ours.eval()(x)[0], atol=1e-2)
    with pytest.warns(UserWarning, match="between layers"):
        elman.nn.GRU(3, 5, dropout=0.5)


@pytest.mark.parametrize(
    ("args", "options"),
    [
        ((3, 0), {}),
        ((0, 3), {}),
        ((3, 4.0), {}),
        ((3, 4, 0), {}),
        ((3, 4), {"dropout": 1.5}),
        ((3, 4), {"dropout": True}),
        ((3, 4), {"proj_size": 4}),
        ((3, 4), {"proj_size": -1}),
        ((3, 4), {"bias": "no"}),
    ],
)
def test_settings_that_torch_refuses_are_refused_alike(args, options):
    with pytest.raises((TypeError, ValueError)) as theirs:
        torch.nn.LSTM(*args, **options)
    with pytest.raises(theirs.type):
        elman.nn.LSTM(*args, **options)


@pytest.mark.usefixtures("compiled")
def test_results_are_contiguous_and_may_be_changed_in_place():
    ours, theirs = pair("LSTM", 3, 5)
    x = torch.randn(4, 2, 3)
    y, _ = result = ours(x)
    assert all(tensor.is_contiguous() for tensor in flat(result))
    assert_all_close(
        with_gradients(y.mul_(2), ours.parameters()), with_gradients(theirs(x)[0] * 2, theirs.parameters())
    )


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("wanted", ["x", "h", "weight_hh_l0", "bias_ih_l0"])
def test_one_gradient_alone(wanted):
    x, h = torch.randn(4, 2, 3), torch.randn(1, 2, 5)
    results = []
    for layer in pair("GRU", 3, 5):
        leaves = {"x": x.clone(), "h": h.clone(), **dict(layer.requires_grad_(False).named_parameters())}
        leaves[wanted].requires_grad_()
        results.append(with_gradients(layer(leaves["x"], leaves["h"])[1], [leaves[wanted]]))
    assert_all_close(*results)


@pytest.mark.parametrize("kind", KINDS)
def test_torchs_kernel_takes_the_calls_that_it_does_faster(kind, monkeypatch):
    ours, theirs = pair(kind, 3, 7, batch_first=True)
    calls, real = [], native.forward
    monkeypatch.setattr(native, "forward", lambda *a, **k: calls.append(1) or real(*a, **k))
    short, long = torch.randn(2, 2, 3), torch.randn(2, 200, 3)
    assert "torch's own kernel" in ours.explain(short)
    assert torch.equal(ours(short)[0], theirs(short)[0])
    assert ours(short)[0].is_contiguous()
    with pytest.raises(elman.errors.ShapeError):
        ours(short[..., :2])
    assert not calls
    assert "torch's own kernel" not in ours.explain(long)
    assert_all_close(ours(long), theirs(long))
    assert calls == [1]
    assert torch.equal(ours.double()(long.double())[0], theirs.double()(long.double())[0])


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_one_step_without_gradients_needs_neither_packing_nor_torchs_kernel(kind, batch_first, monkeypatch):
    ours, theirs = pair(kind, 7, 7, 2, batch_first=batch_first)
    xs, axis = torch.randn(4, 4, 7), int(batch_first)
    expected, outputs, state = theirs(xs), [], None
    monkeypatch.delattr(native, "forward")
    monkeypatch.delitem(torch_layers._KERNELS, ours.mode)
    for x in xs.split(1, axis):
        y, state = ours(x, state)
        outputs.append(y)
    assert_all_close((torch.cat(outputs, axis), state), expected)
