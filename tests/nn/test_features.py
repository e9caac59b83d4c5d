"""What torch.nn lacks, each against the equations typed again."""

import pytest
import torch
from layer_checks import assert_all_close, assert_matches_reference, mgu, with_gradients
from torch.nn.functional import dropout
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import elman
from elman import ElmanError, cells
from elman.nn import Recurrent, native
from elman.nn.dropout import drop

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.mark.parametrize("form", ["batch_first", "time_first", "packed"])
@pytest.mark.usefixtures("each_backend")
def test_resets_cut_a_row_into_independent_parts_in_both_directions(form):
    theirs = torch.nn.LSTM(3, 5, 2, bidirectional=True, batch_first=form != "time_first")
    layer, x, lengths = elman.accelerate(theirs), torch.randn(2, 8, 3, requires_grad=True), [6, 8]
    resets = torch.zeros(2, 8, dtype=torch.bool)
    resets[0, [0, 2, 6]] = resets[1, [3, 4, 7]] = True  # one of them lies in the padding
    parts = [
        [theirs(part) for part in x[row, : sum(sizes)].split(sizes)]
        for row, sizes in enumerate([[2, 4], [3, 1, 3, 1]])
    ]
    expected = torch.nn.utils.rnn.pad_sequence(
        [torch.cat([y for y, _ in row]) for row in parts], batch_first=True
    )

    if form == "packed":
        given, mask = (pack_padded_sequence(tensor, lengths, True, False) for tensor in (x, resets))
        y, (h, _) = layer(given, resets=mask)
        y = pad_packed_sequence(y, True)[0]
    else:
        turn = (lambda tensor: tensor.transpose(0, 1)) if form == "time_first" else (lambda tensor: tensor)
        y, (h, _) = layer(turn(x), lengths=lengths, resets=turn(resets))
        y = turn(y)
    leaves = [x, *layer.parameters()]
    assert_all_close(with_gradients(y, leaves), with_gradients(expected, leaves))
    assert_all_close([h[::2, 0], h[1::2, 0]], [parts[0][-1][1][0][::2], parts[0][0][1][0][1::2]])


def test_a_reset_clears_a_given_state_even_of_nan():
    layer, x = Recurrent(cells.gru, 3, 5), torch.randn(1, 2, 3)
    assert_all_close(layer(x, torch.full((1, 1, 5), torch.nan), resets=[[1, 0]]), layer(x))


def mgu_by_hand(w, x, mask=1, keep=None):
    h, outputs = torch.zeros(len(x), len(w["f_bias"])), []
    for t in range(x.shape[1]):
        f = torch.sigmoid(x[:, t] @ w["f_weight0"].T + (h * mask) @ w["f_weight1"].T + w["f_bias"])
        n = torch.tanh(x[:, t] @ w["n_weight0"].T + (f * h * mask) @ w["n_weight1"].T + w["n_bias"])
        new = (1 - f) * h + f * n
        h = new if keep is None else keep[:, t] * h + (1 - keep[:, t]) * new
        outputs.append(h)
    return torch.stack(outputs, 1)


@pytest.mark.parametrize("option", ["recurrent_dropout", "weight_drop", "zoneout"])
def test_regularisers(option):
    layer, x = Recurrent(mgu, 3, 19, **{option: 0.3}), torch.randn(4, 6, 3)
    w, leaves = layer.cell_weights(), list(layer.parameters())
    torch.manual_seed(1)
    found = with_gradients(layer(x)[0], leaves)
    torch.manual_seed(1)
    if option == "recurrent_dropout":
        expected = mgu_by_hand(w, x, mask=dropout(torch.ones(4, 19), 0.3))
    elif option == "weight_drop":
        masks = {name: drop(torch.ones(19, 19), 0.3, torch.int16) for name in ("f_weight1", "n_weight1")}
        expected = mgu_by_hand(w | {name: w[name] * mask for name, mask in masks.items()}, x)
    else:
        expected = mgu_by_hand(w, x, keep=torch.empty(4, 6, 19).bernoulli_(0.3))
    assert_all_close(found, with_gradients(expected, leaves))
    keep = torch.full((4, 6, 1), 0.3) if option == "zoneout" else None
    assert_all_close(layer.eval()(x)[0], mgu_by_hand(layer.cell_weights(), x, keep=keep))


def test_every_feature_at_once():
    rates = dict.fromkeys(("dropout", "recurrent_dropout", "weight_drop", "zoneout"), 0.2)
    layer = elman.nn.LSTM(3, 9, 2, bidirectional=True, proj_size=4, **rates)
    x, resets = torch.randn(7, 3, 3, requires_grad=True), torch.rand(7, 3) < 0.3
    results = []
    for name in ("compiled", "reference"):
        torch.manual_seed(1)
        with elman.backend(name):
            results.append(with_gradients(layer.read(x, None, [7, 0, 3], resets), [x, *layer.parameters()]))
    assert_all_close(*results)


@pytest.mark.parametrize("option", ["recurrent_dropout", "weight_drop"])
def test_a_regulariser_that_would_do_nothing_is_refused(option):
    with pytest.raises(ElmanError, match=option):
        Recurrent(cells.mingru, 3, 5, **{option: 0.1})


def test_read_out_gives_every_step_and_is_differentiable():
    layer, x = elman.nn.LSTM(3, 5, batch_first=True), torch.randn(2, 4, 3)
    step = torch.nn.LSTMCell(3, 5)
    step.weight_ih, step.weight_hh, step.bias_ih, step.bias_hh = layer.parameters()
    h = c = torch.zeros(2, 5)
    forgets, stored = [], []
    for t in range(4):
        forgets.append(
            (x[:, t] @ step.weight_ih.T + h @ step.weight_hh.T + step.bias_ih + step.bias_hh)[
                :, 5:10
            ].sigmoid()
        )
        h, c = step(x[:, t], (h, c))
        stored.append(c)
    values, leaves = layer.read(x, names=["f", "c"])[2], list(layer.parameters())
    expected = [torch.stack(steps, 1)[None] for steps in (forgets, stored)]
    assert_all_close(with_gradients(values, leaves), with_gradients(expected, leaves))
    assert set(layer.read(x)[2]) == set("hcifgo")
    with pytest.raises(ElmanError, match=r"no 'z' to read out\. It has: i, f"):
        layer.read(x, names=["z"])


def test_summary_joins_each_directions_true_last_output():
    layer, lengths = elman.nn.LSTM(3, 5, 2, bidirectional=True, batch_first=True), [2, 6, 4]
    y, state = layer(torch.randn(3, 6, 3), lengths=lengths)
    expected = torch.stack([torch.cat([y[row, n - 1, :5], y[row, 0, 5:]]) for row, n in enumerate(lengths)])
    assert torch.equal(layer.summary(state), expected)


@pytest.mark.parametrize("cell", [cells.lstm, cells.gru, cells.mingru, cells.minlstm, cells.peephole, mgu])
def test_a_forget_bias_makes_any_gated_cell_keep_its_state(cell):
    layer, start = Recurrent(cell, 3, 32), {name: torch.full((1, 1, 32), 0.3) for name in cell.states}
    kept = [
        layer.initialize("forget_bias", value=value)(torch.zeros(1, 20, 3), start)[1][cell.states[-1]]
        .mean()
        .item()
        for value in (0, 8)
    ]
    assert abs(kept[0]) < 0.05 < 0.2 < kept[1]


def test_chrono_spreads_time_constants_up_to_the_lag():
    layer = elman.nn.LSTM(3, 400).initialize("chrono", longest_lag=100)
    i, f, _, _ = (layer.bias_ih_l0 + layer.bias_hh_l0).chunk(4)
    lags = 1 / (1 - f.sigmoid())
    assert 2 <= lags.min() < 5 < 45 < lags.mean() < 57 < 95 < lags.max() <= 100.01
    assert torch.equal(i, -f)


def test_orthogonal_and_identity_set_each_recurrent_matrix():
    layer = elman.nn.GRU(3, 6, bidirectional=True)
    before = layer.weight_ih_l0.clone()
    for block in layer.initialize("orthogonal").weight_hh_l0_reverse.chunk(3):
        assert_all_close(block @ block.T, torch.eye(6))
    assert torch.equal(layer.initialize("identity", gain=0.5).weight_hh_l0, 0.5 * torch.eye(6).repeat(3, 1))
    assert torch.equal(layer.weight_ih_l0, before)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("xavier", {}, "among forget_bias, chrono"),
        ("chrono", {}, "longest_lag"),
        ("chrono", {"longest_lag": 1}, "from 2 up"),
        ("forget_bias", {}, "rnn has none"),
    ],
)
def test_an_initialisation_that_cannot_apply_says_why(name, options, message):
    with pytest.raises(ElmanError, match=message):
        Recurrent(cells.rnn, 3, 5).initialize(name, **options)


def saved_floats(layer, x):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: sizes.append(tensor.numel()) or tensor, lambda t: t
    ):
        layer(x)
    return sum(sizes)


def test_a_long_tape_is_made_again_in_segments(monkeypatch):
    layer, x = Recurrent(cells.lstm, 3, 9, bidirectional=True), torch.randn(5, 210, 3)
    whole = saved_floats(layer, x)
    monkeypatch.setattr(native, "TAPE_LIMIT", 0)
    monkeypatch.setattr(native, "SEGMENT", 10_000)
    assert saved_floats(layer, x) < whole / 10
    assert_matches_reference(layer, x, lengths=[210, 0, 3, 100, 209], resets=torch.rand(5, 210) < 0.05)


@pytest.mark.parametrize(
    "cell", [cells.gru, cells.mingru, cells.minlstm, cells.diagonal], ids=lambda cell: cell.name
)
def test_chrono_gives_the_same_time_constants_whatever_the_gate(cell):
    layer, x = Recurrent(cell, 3, 300, dtype=torch.float64), torch.zeros(1, 1, 3, dtype=torch.float64)
    layer.initialize("chrono", longest_lag=1000)
    for weight in layer.parameters():
        weight.data *= weight.dim() == 1
    with elman.backend("reference"):
        kept = layer(x, x.new_ones(1, 1, 300))[0] - layer(x)[0]
    lags = 1 / (1 - kept)
    assert 1.9 < lags.min() < 30 < 430 < lags.mean() < 570 < 970 < lags.max() < 1010


def test_initialisation_refuses_where_it_would_do_harm_or_nothing():
    with pytest.raises(ElmanError, match="indrnn has none"):
        Recurrent(cells.indrnn, 3, 5).initialize("chrono", longest_lag=100)
    with pytest.raises(ElmanError, match="computed from other weights"):
        torch.nn.utils.parametrizations.weight_norm(elman.nn.GRU(3, 5), "weight_hh_l0").initialize("identity")


def test_a_state_of_any_name_is_reset():
    layer = Recurrent(elman.cell(lambda x, dropout_mask: elman.ops.linear("a", x, dropout_mask)), 3, 5)
    x = torch.randn(2, 4, 3)
    assert_all_close(layer(x, resets=torch.ones(2, 4))[0][:, 2], layer(x[:, 2:])[0][:, 0])


def test_explain_lists_the_matmul_of_a_cell_with_a_state_that_it_never_reads():
    layer = Recurrent(elman.cell(lambda x, h, last: (elman.ops.linear("a", x, h), h)), 3, 5)
    packed = torch.nn.utils.rnn.pack_sequence([torch.zeros(2, 3)])
    assert "At each step: a 5 x 5 matmul, then a fused pass." in layer.explain(packed)


@pytest.mark.parametrize("where", [(1, False), (-1, False), (0, True)])
def test_the_weights_of_a_layer_that_is_not_there_are_refused(where):
    with pytest.raises(elman.ElmanError, match="layer from 0 to 0"):
        elman.nn.GRU(3, 5).cell_weights(*where)
