"""The transformer and the feed-forward backbone, against torch.nn and their equations."""

import math

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from elman.errors import ElmanError, ShapeError
from elman.models import feedforward, transformer
from elman.models.backbone import build_backbone, build_baseline, count_weights
from elman.models.config import BackboneConfig, BaselineBackbone

W = 4
BASELINES = [BaselineBackbone("transformer", kind, W) for kind in ("rotary", "sinusoidal", "learned")]
BASELINES += [
    BaselineBackbone("feedforward", None, W),
    BaselineBackbone("transformer", None, 1),
    BaselineBackbone("feedforward", None, 1),
]
each_baseline = pytest.mark.parametrize("baseline", BASELINES, ids=repr)
close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(transformer, "_QUERIES_AT_ONCE", 5)
    torch.manual_seed(0)


def build(baseline, bidirectional=False, hidden=8):
    module = build_baseline(baseline.design(3, BackboneConfig(hidden, 2), bidirectional)).double()
    for weight in module.parameters():  # or layer norms would do nothing to be checked
        weight.data += 0.3 * torch.randn_like(weight)
    return module


def inputs(B, T):
    return torch.randn(B, T, 3, dtype=torch.float64)


def visible(T, bidirectional):
    back = torch.arange(T)[:, None] - torch.arange(T)
    return (back < W) & (back > -W if bidirectional else back >= 0)


@pytest.mark.parametrize("T", [3, 13])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("positions", ["sinusoidal", "learned"])
def test_the_transformer_is_torchs(positions, bidirectional, T):
    ours, x = build(BaselineBackbone("transformer", positions, W), bidirectional), inputs(2, T)
    waves = [
        [f(t / 10_000 ** (i / 8)) for i in range(0, 8, 2) for f in (math.sin, math.cos)] for t in range(W)
    ]
    table = ours.places.weight if positions == "learned" else torch.tensor(waves, dtype=torch.float64)
    y = ours.entry(x) + table[torch.arange(T) % W]
    for block in ours.blocks:
        layer = nn.TransformerEncoderLayer(8, 2, 32, 0.0, batch_first=True, norm_first=True).double()
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = block.qkv.weight, block.qkv.bias
        layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.mix, block.expand, block.contract
        layer.norm1, layer.norm2 = block.attention_norm, block.inner_norm
        y = layer(y, ~visible(T, bidirectional))
    close(ours(x)[0], ours.norm(y))


@pytest.mark.parametrize("bidirectional", [False, True])
def test_rotary_scores_depend_on_distance_as_the_paper_says(bidirectional):
    ours, x, T = build(BaselineBackbone("transformer", "rotary", W), bidirectional), inputs(1, 11), 11

    def turn(distance):
        angles = (distance * 10_000 ** (-i / 4) for i in (0, 2))
        blocks = [[[math.cos(a), -math.sin(a)], [math.sin(a), math.cos(a)]] for a in angles]
        return torch.block_diag(*torch.tensor(blocks, dtype=torch.float64))

    turns = torch.stack([torch.stack([turn(n - m) for n in range(T)]) for m in range(T)])
    y = ours.entry(x[0])
    for block in ours.blocks:
        q, k, v = block.qkv(block.attention_norm(y)).view(T, 3, 2, 4).unbind(1)
        scores = torch.einsum("mhi,mnij,nhj->hmn", q, turns, k) / 2
        shares = scores.masked_fill(~visible(T, bidirectional), -math.inf).softmax(-1)
        y = y + block.mix(torch.einsum("hmn,nhi->mhi", shares, v).flatten(1))
        y = y + block.contract(block.expand(block.inner_norm(y)).relu())
    close(ours(x)[0][0], ours.norm(y))


@pytest.mark.parametrize("short", [0, 10**9])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_feedforward_has_a_matrix_for_each_place(bidirectional, short, monkeypatch):
    monkeypatch.setattr(feedforward, "_SHORT", short)
    ours, x = build(BaselineBackbone("feedforward", None, W), bidirectional), inputs(1, 9)
    for t, y in enumerate(ours(x)[0][0]):
        seen = visible(9, bidirectional)[t].nonzero()[:, 0]
        h = (ours.wide.bias + sum(ours.wide.weight[..., s - t + W - 1] @ x[0, s] for s in seen)).relu()
        close(y, h + ours.deep[0](h).relu())


@pytest.mark.parametrize("positions", ["rotary", "sinusoidal", "learned"])
@pytest.mark.parametrize(("bidirectional", "wanted"), [(False, [19, 18]), (True, [19, 21])])
def test_half_the_heads_start_on_a_neighbour(bidirectional, wanted, positions, monkeypatch):
    shares = []

    def attend(q, k, v, *_, **__):
        shares.append((q[:, :, 20:21] @ k.mT / 32**0.5).softmax(-1).mean(0)[:, 0])
        return q

    monkeypatch.setattr(transformer, "scaled_dot_product_attention", attend)
    monkeypatch.setattr(transformer, "_QUERIES_AT_ONCE", 40)
    build_baseline(
        BaselineBackbone("transformer", positions).design(3, BackboneConfig(128, 1), bidirectional)
    )(torch.randn(16, 40, 3))
    assert shares[0][:2].argmax(1).tolist() == wanted
    assert shares[0][2:].max() < 0.05


def test_attention_runs_fused_in_both_passes():
    ours = build(BASELINES[0]).float()
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # raises if it cannot serve
        first, state = ours(inputs(2, 3).float())
        (first.sum() + ours(inputs(2, 9).float(), state, [9, 2])[0].sum()).backward()
    assert ours.entry.weight.grad.any()


@each_baseline
@pytest.mark.parametrize("chunks", [[1] * 23, [5, 1, 0, 17], [2, 9, 12]])
def test_chunks_agree_with_the_whole_and_the_state_stays_bounded(baseline, chunks):
    ours, x = build(baseline), inputs(2, 23)
    state, parts = None, []
    for part in x.split(chunks, 1):
        y, state = ours(part, state)
        parts.append(y)
    whole, last = ours(x)
    close(torch.cat(parts, 1), whole)
    close(state, last)
    assert {name: (len(one), one.shape[2]) for name, one in state.items()} == ours.design.state_shapes


@each_baseline
@pytest.mark.parametrize("before", [0, 2, 9])
def test_each_padded_row_is_that_row_alone(baseline, before):
    ours, lengths = build(baseline), [2, 7, 0, 1]
    earlier, x, later = inputs(4, before), inputs(4, 7), inputs(4, 5)
    for row, length in enumerate(lengths):
        x[row, length:] = math.nan
    y, state = ours(x.requires_grad_(), ours(earlier)[1], torch.tensor(lengths))
    order = [3, 0, 0, 2]  # as beam search picks rows
    after = ours(later, {name: value[:, order] for name, value in state.items()})[0]
    for at, row in enumerate(order):
        alone = ours(torch.cat([earlier[row], x[row, : lengths[row]], later[at]])[None])[0][0, before:]
        close(torch.cat([y[row, : lengths[row]], after[at]]), alone)
        assert not y[row, lengths[row] :].any()
    (y.sum() + after.sum()).backward()
    assert all(weight.grad.isfinite().all() for weight in ours.parameters())
    assert not x.grad[x.isnan()].any()


@each_baseline
def test_reading_both_ways_never_meets_padding(baseline):
    ours, x, lengths = build(baseline, bidirectional=True), inputs(3, 12), [12, 0, 6]
    x[1:, 6:] = math.nan
    y = ours(x, lengths=lengths)[0]
    close(y[2, :6], ours(x[2:, :6])[0][0])
    assert not y[1].any()
    assert not y[2, 6:].any()


@each_baseline
def test_a_reset_starts_a_new_sequence(baseline):
    ours, x = build(baseline), inputs(2, 16)
    resets = torch.zeros(2, 9, dtype=torch.int64)
    resets[0, 0] = resets[0, 7] = resets[1, 8] = 1  # the last is in padding
    y, state = ours(x[:, 3:12], ours(x[:, :3])[1], [9, 8], resets)
    after = ours(x[:, 12:], state)[0]
    close(y[0, :7], ours(x[:1, 3:10])[0][0])
    close(torch.cat([y[0, 7:], after[0]]), ours(x[:1, 10:])[0][0])
    close(after[1], ours(torch.cat([x[1:, :11], x[1:, 12:]], 1))[0][0, 11:])


@each_baseline
def test_gradients_match_finite_differences_through_the_state(baseline):
    ours = build(baseline)
    x = inputs(1, 7).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: ours(x[:, 3:], ours(x[:, :3])[1])[0], x, fast_mode=True)


@each_baseline
@pytest.mark.parametrize("hidden", [1, 19, 100])
def test_any_width_builds_with_the_weights_that_were_counted(baseline, hidden):
    ours = build_backbone(baseline, 3, BackboneConfig(hidden, 3))
    assert count_weights(baseline, 3, BackboneConfig(hidden, 3)) == sum(
        one.numel() for one in ours.parameters()
    )
    assert ours(torch.randn(1, 1, 3))[0].shape == (1, 1, hidden)


@each_baseline
def test_mixed_precision_carries_a_state_and_trains(baseline):
    ours, x = build(baseline).float(), inputs(2, 9).float()
    with torch.autocast("cpu", torch.bfloat16):
        y = ours(x[:, 4:], ours(x[:, :4])[1])[0].float()
    y.sum().backward()
    close(y, ours(x)[0][:, 4:], atol=0.15, rtol=0.05)


def test_a_cache_that_could_not_be_saved_is_refused_before_training():
    with pytest.raises(ElmanError, match="shorter --window"):
        build_backbone(BaselineBackbone("transformer", None, 65_536), 3, BackboneConfig(1024, 4))


@pytest.mark.parametrize("baseline", BASELINES[2:4], ids=repr)
def test_mistakes_are_named(baseline):
    ours, x = build(baseline), inputs(2, 5)
    with pytest.raises(ShapeError, match="row 1 has length 6"):
        ours(x, lengths=[5, 6])
    with pytest.raises(ShapeError, match=r"\[B, T, 3\]"):
        ours(x[..., :2])
    with pytest.raises(ShapeError, match="state that this"):
        ours(x, ours(x[:1])[1])
    with pytest.raises(ElmanError, match="whole sequences"):
        build(baseline, bidirectional=True)(x, ours(x)[1])
