"""Every probe, on layers whose memory is known exactly."""

import io
import math

import numpy as np
import pytest
import torch
from known_cells import bare, delay_line, layer, leaky, linear_cell, memoryless, noise, rotation

import elman
from elman.analysis.probe.gradient import measure_gradient
from elman.analysis.probe.sampling import Sampler
from elman.errors import ElmanError
from elman.models.backbone import build_backbone
from elman.models.config import BackboneConfig, BaselineBackbone
from elman.nn.saved_layers import to_layers
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network, identity
from elman.runtime.network import linear as linear_layer
from elman.tasks import as_model


def probe(bundle, data, **options):
    return as_model(bundle).probe(data, **options)


def gradient_of(bundle, data):
    with torch.no_grad():
        return measure_gradient(Sampler(as_model(bundle).subject(data), 0, None, 4096))


def by_distance(curve, name):
    return dict(zip(curve["distances"], curve[name], strict=True))


def walk(rows, symbols):
    """Each token is the one before or the next, so the current one tells much of the past."""
    return np.random.default_rng(0).integers(0, 2, rows).cumsum() % symbols


@pytest.mark.parametrize(("gamma", "context"), [(0.95, 90), (0.99, 459), (0.02, 2)])
def test_a_scaled_rotation_fades_at_its_scale(gamma, context):
    result = gradient_of(bare(rotation(gamma)), noise(1200))
    assert (result["effective_context"], result["decay"]) == (context, "exponential")
    assert result["gamma"] == pytest.approx(gamma, rel=1e-5)
    assert result["gradient"]["bound"]["rate"] == pytest.approx(gamma, rel=1e-5)
    assert np.isfinite(result["gradient"]["norm"]).all()  # 0.02 ** 64 is far below float32


def test_a_rotation_holds_each_input_by_its_share_of_the_variance():
    gamma, result = 0.7, probe(bare(rotation(0.7)), noise(12_000), item="2", at=100)
    for k in (1, 2, 3):
        share = (1 - gamma**2) * gamma ** (2 * k - 2)
        assert by_distance(result["recall"], "share")[k] == pytest.approx(share, abs=0.02)
        assert by_distance(result["recall"], "bits")[k] == pytest.approx(-math.log2(1 - share) / 2, abs=0.02)
    for point in result["use"]["kept"][:3]:
        assert point["loss"] == pytest.approx(gamma ** (2 * point["last"]), rel=0.1)
    for point in result["use"]["shuffled"][:3]:  # what is lost is replaced by as much that is wrong
        assert point["loss"] == pytest.approx(2 * gamma ** (2 * point["last"]), rel=0.1)
    assert "may hold more" not in result["verdict"]
    effect = np.array(result["item"]["effect"])
    np.testing.assert_allclose(effect[:12] / effect[0], gamma ** np.arange(12), rtol=1e-3)
    assert (result["item"]["item"], result["item"]["at"], result["item"]["lasts"]) == ("column 2", 100, 12)


def test_columns_that_fare_alike_are_not_ranked():
    """Each is left with 9.75% at one step back, next to the threshold."""
    assert "lost first" not in probe(bare(rotation(0.95, 8)), noise(2000, 8), window=16)["verdict"]


def test_three_rows_are_not_taken_for_no_memory():
    assert gradient_of(bare(rotation(0.95)), noise(3))["effective_context"] == 90


def test_a_memory_longer_than_the_data_outlasts_the_window():
    result = probe(bare(rotation(0.99)), noise(200))
    assert (result["outlasts_window"], result["effective_context"]) == (True, 459)
    assert "outlasts the window" in result["verdict"]
    assert result["verdict"].startswith("Single inputs seem too compressed to survive")
    assert "It may hold more: the read-out had only" in result["verdict"]
    result = probe(bare(rotation(1.0)), noise(300), window=40)
    assert (result["window"], result["effective_context"], result["explodes"]) == (40, None, False)
    assert "not fading" in result["verdict"]


@pytest.mark.parametrize("gamma", [1.02, 1.3, 8.0])
def test_growth_is_called_an_explosion_also_past_the_largest_float(gamma):
    result = probe(bare(rotation(gamma)), noise(400))
    assert (result["explodes"], result["effective_context"]) == (True, None)
    assert result["gamma"] == pytest.approx(gamma, rel=1e-4)
    assert result["verdict"].startswith("The gradient explodes")


def test_two_rates_are_not_one_exponential():
    both = layer(linear_cell, 2, 2, a_weight0=np.eye(2), a_weight1=np.diag([0.3, 0.97]))
    result = gradient_of(
        bare(both, linear_layer(np.array([[1, 0.1]], "f4"), np.zeros(1, "f4"))), noise(600, 2)
    )
    assert (result["decay"], result["exponential"]) == ("slow tail", False)
    assert result["effective_context"] == math.ceil(math.log(0.01 * math.hypot(1, 0.1) / 0.1, 0.97))


def test_a_delay_line_holds_all_until_its_end_and_nothing_after():
    result = probe(bare(*delay_line(10)), noise(2000, 1))
    assert (result["effective_context"], result["decay"]) == (11, "cliff")
    assert result["gradient"]["norm"][:13] == pytest.approx([1] * 11 + [0] * 2)
    assert result["use"]["context"] == 11
    bits = by_distance(result["recall"], "bits")
    assert all(value > 8 if k <= 10 else value == 0 for k, value in bits.items())
    assert (result["recall"]["held"], max(bits) > 10) == (10, True)
    assert np.flatnonzero(result["item"]["effect"]).tolist() == [10]
    assert result["verdict"].startswith("The state holds the previous 10 steps well.")
    top = result["units"]["maps"][0]["values"][result["units"]["units"].index(0)]
    assert top == pytest.approx(result["units"]["series"]["column 1"], abs=1e-3)


def test_the_verdict_names_the_column_that_is_dropped():
    verdict = probe(bare(*delay_line(5, 2, columns=[1, 0])), noise(1500, 2))["verdict"]
    assert "What survives longest: column 1, 5 steps back (100% recovered)." in verdict
    assert "What is lost first: column 2, at once (0% recovered)." in verdict


def test_tokens_are_recovered_in_bits_beyond_what_the_current_one_tells():
    line = bare(*delay_line(3, 8), embedding=np.eye(8, dtype="f4"))
    result = probe(line, np.random.default_rng(0).integers(0, 8, 6000), item="3 5", to="1")
    assert [*by_distance(result["recall"], "bits").values()][:5] == pytest.approx([3, 3, 3, 0, 0], abs=0.03)
    assert (result["item"]["item"], result["item"]["to"], result["item"]["lasts"]) == ("3 5", "1", 3)
    bits = by_distance(probe(line, walk(6000, 8), window=8)["recall"], "bits")
    assert (bits[1], bits[2]) == pytest.approx(
        (1, 1.5), abs=0.05
    )  # the entropy of one coin, and of two added


def test_kinds_of_token_are_told_apart():
    """Only the capitals are handed on. Of a small letter, all that is left is that it was none."""
    names, table = tuple("abcdefghABCD"), np.eye(12, dtype="f4")
    network = Network((*delay_line(4, 12, columns=[0] * 8 + [1] * 4), identity(12, "log_softmax")), table)
    text = io.StringIO("".join(np.random.default_rng(0).choice(names, 6000)))
    kinds = probe(Bundle("text", network, names, {"tokens": "char"}), text, window=8)["recall"]["kinds"]
    assert by_distance(kinds["capitals"], "bits")[4] == pytest.approx(math.log2(12), abs=0.1)
    assert by_distance(kinds["small letters"], "bits")[4] == pytest.approx(math.log2(12 / 8), abs=0.1)
    assert (kinds["capitals"]["held"], kinds["small letters"]["held"]) == (4, 0)


@pytest.mark.parametrize("tokens", [False, True])
def test_a_memoryless_cell_gets_no_credit_for_data_that_is_easy_to_guess(tokens):
    table = np.random.default_rng(0).standard_normal((8, 2)).astype("f4") if tokens else None
    data = walk(3000, 8) if tokens else np.sin(noise(3000, 2).cumsum(0) / 3)
    result = probe(bare(memoryless(), embedding=table), data)
    assert (result["effective_context"], result["gamma"], result["decay"]) == (0, 0, "none")
    assert set(result["recall"]["bits"]) == {0}
    assert {point["loss"] for point in result["use"]["kept"] + result["use"]["shuffled"]} == {0}
    assert np.flatnonzero(result["item"]["effect"]).tolist() == [0]
    assert result["gates"] == {"forget": [], "saturation": []}
    assert result["verdict"].startswith("This model has no memory")


def test_a_users_unnamed_gate_has_its_half_lives_and_saturation():
    kept = np.array([0.05, 0.5, 0.95, 0.99])
    cell = layer(leaky, 4, 4, keep_weight0=np.zeros((4, 4)), keep_bias=np.log(kept / (1 - kept)))
    result = probe(bare(cell), noise(300), window=16)
    ((forget,), (gate,)) = result["gates"].values()
    assert forget["half_lives"] == pytest.approx(np.log(0.5) / np.log(kept), rel=1e-4)
    assert (gate["gate"], gate["shut"], gate["open"]) == ("keep", 0.25, 0.5)
    assert result["gradient"]["bound"] is None
    units = result["units"]
    assert units["units"] == [3, 2, 1, 0]
    assert [row[0] for row in units["maps"][1]["values"]] == pytest.approx(kept[::-1], abs=1e-3)


def test_the_elman_bound_holds_and_is_loose_for_a_saturating_cell():
    torch.manual_seed(0)
    module = torch.nn.RNN(4, 12)
    gradient = gradient_of(bare(*to_layers(module)), 3 * noise(300))["gradient"]
    bound = gradient["bound"]
    assert bound["rate"] == pytest.approx(torch.linalg.matrix_norm(module.weight_hh_l0, 2).item(), rel=1e-5)
    assert 0 < bound["mean_slope"] < bound["slope"] == 1
    assert all(norm <= bound["rate"] ** k for k, norm in enumerate(gradient["high"][1:], 1))


def test_every_state_of_every_layer_gets_the_gradient_that_torch_gives(tmp_path):
    torch.manual_seed(0)
    lstm, head, table = torch.nn.LSTM(3, 5, 2), torch.nn.Linear(5, 3), torch.randn(3, 3)
    last = linear_layer(head.weight.detach().numpy(), head.bias.detach().numpy(), "log_softmax")
    network = Network((*to_layers(lstm), last), table.numpy())
    (tmp_path / "a.txt").write_text("abbabaabba")
    subject = as_model(Bundle("text", network, ("?", "a", "b"), {"tokens": "char"})).subject(
        tmp_path / "a.txt"
    )
    subject.scored = subject.scored[-1:]
    with torch.no_grad():
        ours = measure_gradient(Sampler(subject, 0, None, 4096))["gradient"]

    weights, states, seen = dict(lstm.double().named_parameters()), [[torch.zeros(5).double()] * 2] * 2, []
    for token in [1, 2, 2, 1, 2, 1, 1, 2, 2]:
        x = table[token].double()
        for at, (h, c) in enumerate(states):
            w = [weights[f"{name}_l{at}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
            i, f, g, o = (w[0] @ x + w[1] @ h + w[2] + w[3]).chunk(4)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            states[at] = [x := o.sigmoid() * c.tanh(), c.clone()]  # the c that is handed on
        seen += [*states[0], *states[1]]
    grads = torch.autograd.grad(-head.double()(x).log_softmax(0)[1], seen, materialize_grads=True)
    norms = torch.stack(grads).norm(dim=1).view(9, 4).flip(0)
    norms /= norms[0].norm()
    assert list(ours["by_state"]) == ["layer 1 h", "layer 1 c", "layer 2 h", "layer 2 c"]
    np.testing.assert_allclose(np.transpose([*ours["by_state"].values()]), norms, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(ours["norm"], norms.norm(dim=1), rtol=1e-3)


@pytest.mark.parametrize("name", ["feedforward", "transformer"])
def test_a_baseline_backbone_reaches_to_the_end_of_its_window(name):
    torch.manual_seed(0)
    backbone = build_backbone(BaselineBackbone(name, window=5), 2, BackboneConfig(16, 1))
    result = probe(bare(*to_layers(backbone)), noise(1000, 2), window=16)
    assert (result["effective_context"], result["item"]["lasts"]) == (5, 4)
    assert all((point["loss"] > 1e-6) == (point["last"] < 5) for point in result["use"]["kept"])
    assert (result["gradient"]["of"], result["recall"]["of"]) == ("input", "output")
    assert 1 <= result["recall"]["survives"] <= 4


@pytest.mark.parametrize("window", [2, 5])
def test_a_window_holds_as_many_steps_as_a_baseline_backbones(window, tmp_path):
    torch.manual_seed(0)
    backbone = as_model(
        bare(
            *to_layers(
                build_backbone(BaselineBackbone("feedforward", window=window), 2, BackboneConfig(16, 1))
            )
        )
    )
    result = backbone.probe(noise(300, 2), window=window, report=tmp_path / "a.html" if window == 2 else None)
    assert result["window"] == result["use"]["window"] == result["use"]["context"] == window
    assert f"use all of the last {window} steps" in result["verdict"]


def test_the_caller_s_modes_and_generator_are_left_alone():
    model, before = as_model(bare(rotation(0.5))), torch.get_rng_state()
    with torch.inference_mode():
        result = elman.probe(model, noise(150))
    assert torch.equal(before, torch.get_rng_state())
    assert result == model.probe(noise(150)[None])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (noise(1), {}, "several steps"),
        (noise(50, 3), {}, r"shape \[T, 4\]"),
        (noise(50) * np.nan, {}, "finite numbers"),
        (noise(50), {"window": 1}, "--window must be"),
        (noise(50), {"at": 50}, "from 1 to 49"),
        (noise(50), {"item": "price"}, "one of the inputs"),
        (noise(50), {"to": "3"}, "--to is for models of text"),
        (noise(50), {"encoder": "x"}, "does not apply"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(ElmanError, match=message):
        probe(bare(rotation(0.5)), data, **options)


def test_what_regular_data_gives_away_is_not_called_memory():
    torch.manual_seed(0)
    gru, wave = (
        bare(*to_layers(torch.nn.GRU(1, 8))),
        np.sin(np.arange(3000) / 8)[:, None] + 0.02 * noise(3000, 1),
    )
    result = probe(gru, wave)
    assert result["recall"]["survives"] > 3 * result["effective_context"]
    assert (
        f"holds the previous {max(result['effective_context'], result['use']['context'])} steps"
        in result["verdict"]
    )
    assert "regular enough to infer" in result["verdict"]
    assert probe(gru, np.ones((300, 1)))["verdict"].startswith("The data is too short or too uniform")


def test_a_stable_chain_that_first_grows_does_not_explode():
    chain = layer(linear_cell, 2, 2, a_weight0=np.eye(2), a_weight1=np.array([[0.99, 1], [0, 0.99]]))
    result = gradient_of(bare(chain), noise(4000, 2).reshape(100, 40, 2))
    assert result["gradient"]["norm"][-1] > 10
    assert (result["explodes"], result["outlasts_window"]) == (False, True)


def test_a_bare_layer_takes_a_table_with_dates_names_and_decimal_commas(tmp_path):
    rows = np.abs(noise(60, 2)).clip(1, 9).round(3)
    lines = [f'2024-01-01 00:{at:02},"{a:.3f}","{b:.3f}"'.replace(".", ",") for at, (a, b) in enumerate(rows)]
    (tmp_path / "a.csv").write_text("\n".join(["time,load,heat", *lines]))
    model = as_model(bare(rotation(0.5, 2)))
    np.testing.assert_allclose(model.predict(tmp_path / "a.csv", decimal=","), model.predict(rows), atol=1e-5)
    for item in ("heat", "2"):
        assert model.probe(tmp_path / "a.csv", item=item, decimal=",")["item"]["item"] == "heat"
