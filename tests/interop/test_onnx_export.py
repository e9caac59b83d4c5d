import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx_models import run
from random_cells import random_cell
from random_networks import (
    CELLS,
    MIXING,
    bare,
    direction,
    mixed_network,
    normal,
    recurrent,
    run_float64,
    text_network,
)

import elman
from elman.compiler.shapes import ARITY
from elman.interop import export
from elman.interop.onnx import builder, layers
from elman.interop.onnx.importer import from_onnx
from elman.ops import linear, log, sigmoid, softplus, tanh, vector
from elman.runtime.model_file import Bundle
from elman.runtime.network import ACTIVATIONS, Layer, Network

STANDARD = {"rnn": "RNN", "relu_rnn": "RNN", "gru": "GRU", "lstm": "LSTM", "peephole": "LSTM"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def operators(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return [node.op_type for node in model.graph.node if node.op_type in ("RNN", "GRU", "LSTM", "Scan")]


def assert_exports(network, path, expected):
    """The file has these operators, agrees at shapes that its own check never saw, and imports again."""
    export(Bundle("layer", network), path)
    assert operators(path) == expected
    for shape in ((1, 1, 3), (5, 23, 3)):
        xs = normal(*shape)
        assert_allclose(run(path, x=xs)["y"], run_float64(network, xs), atol=1e-5, rtol=1e-5)
    assert_allclose(
        run_float64(from_onnx(path).bundle.network, xs), run_float64(network, xs), atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize("name", CELLS)
def test_every_cell_exports(name, path):
    assert_exports(bare(CELLS[name]), path, [STANDARD.get(name, "Scan")])


@pytest.mark.parametrize("name", MIXING)
def test_shaped_cells(name, path):
    assert_exports(bare(MIXING[name], 3, 3), path, ["Scan"])


def test_a_matrix_cell_with_two_heads_in_both_directions(path):
    assert_exports(bare(elman.cells.deltanet, 3, 128, sides=(False, True)), path, ["Scan"])


def test_the_cells_that_are_exported_hold_every_primitive():
    """So that an exporter which lacks a new one fails here, or in the tests of each cell."""
    graphs = [cell.sized(3, 3) for cell in (CELLS | MIXING).values()]
    live = [one.nodes[at] for one in graphs for at in one.sources([*one.updates.values(), one.outputs["y"]])]
    assert {node.op for node in live} == ARITY.keys()


@pytest.mark.parametrize("seed", range(8))
def test_random_cells(seed, path):
    export(Bundle("layer", network := bare(random_cell(seed))), path)
    assert_allclose(run(path, x=normal(2, 5, 3))["y"], run_float64(network, normal(2, 5, 3)), atol=1e-5)


@pytest.mark.parametrize("sides", [(True,), (False, True)])
@pytest.mark.parametrize("name", ["relu_rnn", "gru", "peephole", "mgu", "projected_lstm"])
def test_directions(name, sides, path):
    assert_exports(bare(CELLS[name], sides=sides), path, [STANDARD.get(name, "Scan")])


def test_two_different_directions_share_a_scan(path):
    layer = Layer((direction(CELLS["gru"], 3, 4), direction(CELLS["lstm"], 3, 6, reverse=True)))
    assert_exports(Network((layer,)), path, ["Scan"])


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_scaler_and_linear_layers(activation, path):
    assert_exports(mixed_network(activation), path, ["GRU", "Scan"])
    entries = {prop.key: json.loads(prop.value) for prop in onnx.load(path).metadata_props}
    assert entries["elman.scaler"] == {"mean": [10, -3, 0], "scale": [4, 0.5, 2]}


@elman.cell
def reordered_lstm(x, out, memory):
    show = sigmoid(linear("show", out, x))
    news = tanh(linear("a", x, bias=False) + linear("b", out) / 2)
    memory = news * sigmoid(-linear("write", x, out)) + memory * sigmoid(linear("keep", x, out) + 1)
    return tanh(memory) * show, memory


@elman.cell
def gru_as_in_the_paper(x, h):
    r, z = sigmoid(linear("r", x, h)), sigmoid(linear("z", x, h))
    return (1 - z) * h + z * tanh(linear("n", x, h * r))


@elman.cell
def gru_with_one_product(x, h):
    n = tanh(linear("nh", h) * sigmoid(linear("r", x, h)) + linear("nx", x, bias=False))
    return n + sigmoid(linear("z", h)) * (h - n)


@elman.cell
def lstm(x, h, c):
    """Only its name is an LSTM's: the output gate looks at the old memory."""
    i, f = sigmoid(linear("i", x, h)), sigmoid(linear("f", x, h))
    new = f * c + i * tanh(linear("g", x, h))
    return sigmoid(linear("o", x, h) + vector("p") * c) * tanh(new), new


@elman.cell
def lstm_that_multiplies_its_memory(x, h, c):
    c = sigmoid(linear("f", x, c)) * c + sigmoid(linear("i", x, h)) * tanh(linear("g", x, h))
    return sigmoid(linear("o", x, h)) * tanh(c), c


@elman.cell
def gru_that_resets_its_input(x, h):
    r, z = sigmoid(linear("r", x, h)), sigmoid(linear("z", x, h))
    return (1 - z) * tanh(r * linear("n", x, h)) + z * h


@elman.cell
def leaky_rnn(x, h):
    return 0.9 * tanh(linear("h", x, h))


@pytest.mark.parametrize(
    ("cell", "operator"),
    [
        (reordered_lstm, "LSTM"),
        (gru_as_in_the_paper, "GRU"),
        (gru_with_one_product, "GRU"),
        (lstm, "Scan"),
        (lstm_that_multiplies_its_memory, "Scan"),
        (gru_that_resets_its_input, "Scan"),
        (leaky_rnn, "Scan"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_operators_are_chosen_by_structure(cell, operator, path):
    assert_exports(bare(cell), path, [operator])


def test_a_gru_keeps_its_recurrent_bias_apart(path):
    network = bare(CELLS["gru"])
    network.cells[0].weights["nh_bias"][:] = 0.7
    assert_exports(network, path, ["GRU"])


@pytest.mark.parametrize("name", ["lstm", "slstm"])
def test_a_text_model_streams_and_comes_back_whole(name, path):
    vocabulary = ("", "a", "\n", "é", '"')
    network = text_network(5, CELLS[name])
    export(Bundle("text", network, vocabulary, {"tokens": "char"}), path)
    tokens = np.random.default_rng(0).integers(5, size=(2, 9))
    state, ys = {}, []
    for t in range(9):
        results = run(path, x=tokens[:, t : t + 1], **state)
        ys.append(results.pop("y"))
        state = {key.replace("next", "state"): value for key, value in results.items()}
    assert {"state0_h", "state0_c", "state1_h", "state1_c"} <= state.keys()
    assert_allclose(np.concatenate(ys, 1), run_float64(network, tokens), atol=1e-5)

    back = from_onnx(path).bundle
    assert (back.task, back.vocabulary, back.settings) == ("text", vocabulary, {"tokens": "char"})
    assert [(one.name, one.graph) for one in back.network.cells] == [
        (name, one.graph) for one in network.cells
    ]
    assert_allclose(run_float64(back.network, tokens), run_float64(network, tokens), atol=1e-6)


@pytest.mark.parametrize("name", ["lstm", "mgu"])
def test_each_direction_has_its_own_state(name, path):
    export(Bundle("layer", bare(CELLS[name], sides=(False, True))), path)
    xs = normal(2, 6, 3)
    whole = run(path, x=xs)
    late = run(path, x=xs[:, 3:])
    carried = {key.replace("next", "state"): value for key, value in late.items() if key.startswith("next0r")}
    assert_allclose(run(path, x=xs[:, :3], **carried)["y"], whole["y"][:, :3], atol=1e-6)
    assert_allclose(whole["next0_h"], whole["y"][:, -1, :5])
    assert_allclose(whole["next0r_h"], whole["y"][:, 0, 5:])


def test_a_wrong_export_is_caught_and_not_written(path, monkeypatch):
    true_match = layers.match

    def swapped_gates(direction):
        standard = true_match(direction)
        standard.inputs["R"] = np.roll(standard.inputs["R"], 5, axis=0)
        return standard

    monkeypatch.setattr(layers, "match", swapped_gates)
    with pytest.raises(elman.ElmanError, match=r"nothing was written.*differ"):
        export(Bundle("layer", bare(CELLS["lstm"])), path)
    assert not path.exists()


TAILS = {
    "ratio": lambda x, h: 0.5 * h + sigmoid(x) / (sigmoid(x) + sigmoid(0.9 * x)),
    "log of a sigmoid": lambda x, h: 0.5 * h + log(sigmoid(x)),
    "log of a softplus": lambda x, h: 0.5 * h + log(softplus(x)),
    "log of a small tanh": lambda x, h: 0.5 * h + log(tanh(sigmoid(x))),
}


@pytest.mark.parametrize("name", TAILS)
def test_activations_are_exact_in_their_tails(name, path):
    export(Bundle("layer", network := bare(elman.cell(TAILS[name]), 3, 3)), path)
    xs = np.float32([[[-30, 30, -17], [30, -30, -60], [-30, -30, 0]]])
    assert_allclose(run(path, x=xs)["y"], run_float64(network, xs), rtol=1e-5, atol=1e-5)


def test_an_export_that_is_wrong_only_for_large_inputs_is_caught(path, monkeypatch):
    add = builder.Draft.add

    def saturating(draft, op, *inputs, **attributes):
        if op == "Exp":
            inputs = [add(draft, "Min", *inputs, draft.constant("limit", np.array(16, np.float32)))]
        return add(draft, op, *inputs, **attributes)

    monkeypatch.setattr(builder.Draft, "add", saturating)
    with pytest.raises(elman.ElmanError, match=r"nothing was written.*magnitude 30"):
        export(Bundle("layer", bare(elman.cell(TAILS["log of a sigmoid"]), 3, 3)), path)


@pytest.mark.parametrize("suffix", [".onnx", ".c"])
def test_an_export_holds_no_training_data(suffix, path):
    """This file's settings hold the id of each series, with its last time and target."""
    model = elman.load(Path(__file__).parents[1] / "tasks/version1/regress.elman")
    assert "north" in json.dumps(model.bundle.settings)
    settings = model.bundle.settings | {"later": "planted-4821"}
    export(replace(model.bundle, settings=settings), path.with_suffix(suffix), facts=model.info())
    written = path.with_suffix(suffix).read_bytes()
    assert b"price" in written
    assert not [text for text in (b"north", b"south", b"19749", b"planted-4821") if text in written]


def test_an_export_of_format_1_imports():
    """It has a scaler, a GRU and a Scan."""
    path, xs = Path(__file__).with_name("onnx_files") / "format1.onnx", normal(2, 7, 3)
    network = from_onnx(path).bundle.network
    assert [cell.name for cell in network.cells] == ["gru", "mgu"]
    assert_allclose(run_float64(network, xs), run(path, x=xs)["y"], atol=1e-5)


def test_an_edited_scan_is_not_taken_on_trust(path):
    export(Bundle("layer", Network((recurrent(CELLS["mgu"], 3, 5),))), path)
    model = onnx.load(path)
    (scan,) = (node for node in model.graph.node if node.op_type == "Scan")
    next(node for node in scan.attribute[0].g.node if node.op_type == "Tanh").op_type = "Softplus"
    onnx.save(model, path)
    with pytest.raises(elman.ElmanError, match="differ"):
        from_onnx(path)


def test_a_regression_model_without_its_arrays_is_still_exported(path):
    bundle = elman.load(Path(__file__).parents[1] / "tasks/version1/regress.elman").bundle
    elman.Model(replace(bundle, arrays={})).export(path)
    assert elman.import_onnx(path).bundle.network.input_size == bundle.network.input_size


def test_a_regression_model_comes_back_as_its_network(path):
    model = elman.load(Path(__file__).parents[1] / "tasks/version1/regress.elman")
    model.export(path)
    entries = {prop.key: json.loads(prop.value) for prop in onnx.load(path).metadata_props}
    assert len(entries["elman.inputs"]) == model.bundle.network.input_size
    (notice,) = from_onnx(path).notices
    assert "not a table" in notice
    back, xs = elman.import_onnx(path), normal(1, 6, model.bundle.network.input_size)
    assert back.info()["task"] == "layer"
    assert "layer" in back._repr_html_()
    assert_allclose(back.stream().feed(xs[0]), run_float64(model.bundle.network, xs)[0], atol=1e-4)
