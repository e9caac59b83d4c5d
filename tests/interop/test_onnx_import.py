import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_models import batch_first, make_model, one_node, run, saved, weights
from random_networks import normal, run_compiled

from elman import ElmanError
from elman.cells import BUILT_IN
from elman.interop.onnx.importer import from_onnx

XS = normal(2, 9, 3, seed=5)
TIME_FIRST = XS.transpose(1, 0, 2)


def assert_imports(model, folder, node=None):
    imported = from_onnx(saved(model, folder), node)
    expected = batch_first(run(model, X=TIME_FIRST)["Y"])
    assert_allclose(run_compiled(imported.bundle.network, XS), expected, atol=1e-5, rtol=1e-5)
    return imported


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "options", "name"),
    [
        ("RNN", {}, "rnn"),
        ("GRU", {"linear_before_reset": 1}, "gru"),
        ("GRU", {}, "onnx_gru"),
        ("LSTM", {}, "lstm"),
        ("LSTM", {"input_forget": 1}, "onnx_lstm"),
        ("RNN", {"clip": 0.4}, "onnx_rnn"),
        ("GRU", {"clip": 0.4, "linear_before_reset": 1}, "onnx_gru"),
        ("LSTM", {"clip": 0.4}, "onnx_lstm"),
    ],
)
def test_operators_and_directions(op, options, name, direction, tmp_path):
    imported = assert_imports(one_node(op, direction=direction, **options), tmp_path)
    cell = imported.bundle.network.cells[0]
    assert cell.name == name
    assert name not in BUILT_IN or cell.graph == BUILT_IN[name].sized(3, 5)


@pytest.mark.parametrize("linear_before_reset", [0, 1])
def test_a_gru_with_a_recurrent_bias(linear_before_reset, tmp_path):
    bias = np.float32([[0] * 15 + [0.7] * 15])
    assert_imports(one_node("GRU", {"B": bias}, linear_before_reset=linear_before_reset), tmp_path)


@pytest.mark.parametrize("options", [{}, {"clip": 0.5}, {"input_forget": 1}])
def test_peepholes(options, tmp_path):
    assert_imports(one_node("LSTM", {"P": normal(2, 15)}, direction="bidirectional", **options), tmp_path)


@pytest.mark.parametrize(
    ("op", "names", "alphas", "betas"),
    [
        ("RNN", "Relu Sigmoid", [], []),
        ("RNN", "LeakyRelu ScaledTanh", [0.1, 0.8], [0.0, 1.3]),
        ("GRU", "HardSigmoid Softsign Sigmoid Elu", [], []),
        ("GRU", "Sigmoid LeakyRelu HardSigmoid ScaledTanh", [0.1, 0.25, 0.8], [0.4, 1.3]),
        ("LSTM", "HardSigmoid Tanh Relu Sigmoid Softplus Softsign", [], []),
        ("LSTM", "Sigmoid ThresholdedRelu Affine Sigmoid Elu Tanh", [0.3, 0.5, 0.7], [0.1]),
    ],
)
def test_activations(op, names, alphas, betas, tmp_path):
    options = {"activations": names.split(), "activation_alpha": alphas, "activation_beta": betas}
    assert_imports(
        one_node(op, direction="bidirectional", **{k: v for k, v in options.items() if v}), tmp_path
    )


@pytest.mark.parametrize("node", [None, "rnn"])
@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_a_constant_initial_state_is_kept(op, node, tmp_path):
    starts = {slot: normal(2, 1, 5, seed=k).repeat(2, 1) for k, slot in enumerate(["initial_h", "initial_c"])}
    assert_imports(one_node(op, starts, batch=2, direction="bidirectional"), tmp_path, node)


@pytest.mark.parametrize("node", [None, "rnn"])
def test_batch_first_layout(node, tmp_path):
    rnn = make_node(
        "LSTM", ["X", "W", "R", "B", "", "h"], ["Y", "Y_h"], "rnn", layout=1, direction="bidirectional"
    )
    model = make_model([rnn], {"X": ["b", "t", 3], "h": ["b", 2, 5]}, ["Y", "Y_h"], weights("LSTM", 2))
    rnn = model.graph.node[0]
    rnn.attribute.append(helper.make_attribute("hidden_size", 5))
    expected = batch_first(run(one_node("LSTM", direction="bidirectional"), X=TIME_FIRST)["Y"])
    assert_allclose(
        run_compiled(from_onnx(saved(model, tmp_path), node).bundle.network, XS), expected, atol=1e-5
    )


def test_inputs_without_shapes_and_with_lengths(tmp_path):
    rnn = make_node("GRU", ["X", "W", "R", "B", "lengths", "h"], ["Y"], hidden_size=5)
    inputs = {"X": None, "lengths": (None, TensorProto.INT32), "h": [None, None, None]}
    imported = from_onnx(saved(make_model([rnn], inputs, ["Y"], weights("GRU")), tmp_path))
    expected = batch_first(run(one_node("GRU"), X=TIME_FIRST)["Y"])
    assert_allclose(run_compiled(imported.bundle.network, XS), expected, atol=1e-5)
    assert ["time first" in imported.notices[0], "lengths" in imported.notices[1]] == [True, True]


@pytest.mark.parametrize("shape", [["t", 1, 3], [7, 1, 3], [1, 4, 3], ["t", "b", 3]], ids=str)
def test_time_first_is_noticed_at_any_size(shape, tmp_path):
    (notice,) = from_onnx(saved(around(shape=shape), tmp_path)).notices
    assert "time first" in notice
    turn = make_node("Transpose", ["X"], ["x"], perm=[1, 0, 2])
    assert from_onnx(saved(around([turn], shape=shape), tmp_path)).notices == []


def looped():
    """A GRU inside an If inside a Loop, with weights that are computed from constants two graphs up."""
    arrays = weights("GRU")
    gru = make_node("GRU", ["X", "W", "R", "B", "", "h"], ["y"], "inner", hidden_size=5)

    def graph(nodes, inputs, outputs):
        infos = [[helper.make_empty_tensor_value_info(name) for name in side] for side in (inputs, outputs)]
        return helper.make_graph(nodes, "sub", *infos)

    branches = {
        "then_branch": graph([make_node("Unsqueeze", ["flat", "zero"], ["R"]), gru], [], ["y"]),
        "else_branch": graph([make_node("Identity", ["X"], ["other"])], [], ["other"]),
    }
    body = graph([make_node("If", ["go"], ["out"], **branches)], ["i", "go", "h"], ["go", "h", "out"])
    nodes = [
        make_node("Transpose", ["turned"], ["half"], perm=[0, 2, 1]),
        make_node("Mul", ["half", "two"], ["W"]),
        make_node("Constant", [], ["B"], value=numpy_helper.from_array(arrays["B"])),
        make_node("Loop", ["", "", "h0"], ["h1", "Y"], "loop", body=body),
    ]
    constants = {"turned": arrays["W"].transpose(0, 2, 1) / 2, "two": np.float32(2), "flat": arrays["R"][0]}
    return make_model(nodes, {"X": ["t", "b", 3], "h0": [1, "b", 5]}, ["Y"], constants | {"zero": [0]})


def test_a_node_is_lifted_out_of_subgraphs(tmp_path):
    path = saved(looped(), tmp_path)
    with pytest.raises(ElmanError, match=r"(?s)'loop' \(Loop\).*nodes are 'inner' \(GRU\).*--node"):
        from_onnx(path)
    with pytest.raises(ElmanError, match=r"(?s)no recurrent node called 'loop'.*'inner'"):
        from_onnx(path, "loop")
    imported = from_onnx(path, "inner")
    expected = batch_first(run(one_node("GRU"), X=TIME_FIRST)["Y"])
    assert_allclose(run_compiled(imported.bundle.network, XS), expected, atol=1e-5)
    assert "starts at zero" in imported.notices[0]


def test_a_node_in_double_precision_is_lifted(tmp_path):
    model = one_node("GRU", {name: array.astype(np.float64) for name, array in weights("GRU").items()})
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    expected = batch_first(run(one_node("GRU"), X=TIME_FIRST)["Y"])
    assert_allclose(
        run_compiled(from_onnx(saved(model, tmp_path), "rnn").bundle.network, XS), expected, atol=1e-5
    )


def around(before=(), after=(), shape=("t", "b", 3), outputs=("out",), **constants):
    """`before` makes "x" from the input X, and `after` makes "out" from the GRU's y [T, B, 5]."""
    gru = make_node("GRU", ["x" if before else "X", "W", "R", "B"], ["Y", "Y_h"], "rnn", hidden_size=5)
    nodes = [*before, gru, make_node("Squeeze", ["Y", "one"], ["y" if after else "out"]), *after]
    return make_model(
        nodes, {"X": list(shape)}, outputs, weights("GRU") | {"one": [1], "zero": [0]} | constants
    )


def culprit(op, inputs, output="out", **attributes):
    return make_node(op, inputs, [output], "culprit", **attributes)


BACKWARDS = {"end": [-1], "start": [-(2**62)]}
REFUSED = {
    "an unknown operator": around(after=[culprit("Tan", ["y"]), make_node("Sin", ["out"], ["dead"])]),
    "a mean of the batch": around(after=[culprit("ReduceMean", ["y"], axes=[1])], shape=["t", 4, 3]),
    "every other step": around(
        after=[culprit("Slice", ["y", "zero", "far", "zero", "two"])], far=[2**62], two=[2]
    ),
    "sizes from the data": around(after=[culprit("Reshape", ["y", "y"])]),
    "vast padding": around(after=[culprit("Pad", ["y", "pads"])], pads=[0, 0, 10**9, 0, 0, 0]),
    "a vast window": around(after=[culprit("MaxPool", ["y"], kernel_shape=[10**12])]),
    "a window": around([culprit("Slice", ["X", "start", "end"], "x")], start=[-100], end=[2**62]),
    "a window in a large batch": around(
        [culprit("Slice", ["X", "start", "end", "zero"], "x")], shape=["t", 20, 3], start=[-20], end=[2**62]
    ),
    "a position's own bias": around(after=[culprit("Add", ["y", "p"])], shape=[4, 1, 3], p=normal(4, 1, 5)),
    "another domain": around(after=[culprit("Tanh", ["y"], domain="com.example")]),
    "a terabyte of zeros": around(
        after=[culprit("ConstantOfShape", ["n"], "z"), make_node("Add", ["y", "z"], ["out"])], n=[10**12]
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_node_and_the_way_out(case, tmp_path):
    path = saved(REFUSED[case], tmp_path)
    with pytest.raises(ElmanError, match=r"(?s)first unsupported node is 'culprit'.*nodes are 'rnn' \(GRU\)"):
        from_onnx(path)
    assert from_onnx(path, "rnn").bundle.network.output_size == 5


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (culprit("Gather", ["y", "two"]), "picks out a step by its number"),
        (culprit("Gather", ["y", "late"]), "depends on the number of steps"),
        (
            culprit("Slice", ["y", "end", "start", "zero", "end"]),
            "one step for each step of the input, in order",
        ),
    ],
)
def test_an_output_that_is_tied_to_a_step_or_reversed_is_refused(node, reason, tmp_path):
    with pytest.raises(ElmanError, match=reason):
        from_onnx(saved(around(after=[node], two=[2], late=[15], **BACKWARDS), tmp_path))


@pytest.mark.parametrize("op", ["Add", "Concat", "state"])
def test_a_second_input_is_not_taken_for_a_state(op, tmp_path):
    join = culprit(op, ["y", "other"], **{"axis": 2} if op == "Concat" else {})
    model = around(after=[join]) if op != "state" else around()
    if op == "state":
        model.graph.node.insert(0, culprit("Tanh", ["other"], "h"))
        model.graph.node[1].input.extend(["", "h"])
    shape = [1 if op == "state" else "t", "b", 5]
    model.graph.input.append(helper.make_tensor_value_info("other", TensorProto.FLOAT, shape))
    with pytest.raises(ElmanError, match="reads 'other', and a model has one input"):
        from_onnx(saved(model, tmp_path))


def test_further_outputs_are_left_out_with_a_notice(tmp_path):
    model = around(
        after=[make_node("Tanh", ["y"], ["z"]), culprit("Relu", ["y"])], outputs=["Y_h", "z", "out"]
    )
    imported = from_onnx(saved(model, tmp_path))
    assert imported.notices[-1] == "The imported model gives 'z', and not 'out'."
    assert_allclose(
        run_compiled(imported.bundle.network, XS), run(model, X=TIME_FIRST)["z"].swapaxes(0, 1), atol=1e-5
    )


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_a_float64_node_without_a_hidden_size_imports_whole(op, tmp_path):
    model = one_node(op, {name: array.astype(np.float64) for name, array in weights(op).items()})
    model.graph.input[0].type.tensor_type.elem_type = model.graph.output[0].type.tensor_type.elem_type = (
        TensorProto.DOUBLE
    )
    del model.graph.node[0].attribute[:]
    expected = batch_first(run(one_node(op), X=TIME_FIRST)["Y"])
    assert_allclose(run_compiled(from_onnx(saved(model, tmp_path)).bundle.network, XS), expected, atol=1e-5)


def test_a_gemm_of_three_axes_at_a_new_opset(tmp_path):
    K, b = normal(2, 5), normal(2)
    model = around(after=[culprit("Gemm", ["y", "K", "b"], transB=1, alpha=2.0, beta=0.5)], K=K, b=b)
    model.opset_import[0].version = 29
    expected = 2 * run(around(), X=TIME_FIRST)["out"].swapaxes(0, 1) @ K.T + 0.5 * b
    assert_allclose(run_compiled(from_onnx(saved(model, tmp_path)).bundle.network, XS), expected, atol=1e-5)


def test_operators_that_torch_seldom_writes(tmp_path):
    """On [B, C, T], one after another, and with a skip connection around them."""
    steps = [
        ("Transpose", [], {"perm": [1, 2, 0]}),
        ("Pad", ["pads"], {"mode": "edge"}),
        ("Conv", ["K"], {"auto_pad": "VALID"}),
        ("AveragePool", [], {"kernel_shape": [2], "auto_pad": "SAME_LOWER"}),
        ("InstanceNormalization", ["gain", "gain"], {}),
        ("CumSum", ["two"], {"exclusive": 1, "reverse": 1}),
        ("Tile", ["twice"], {}),
        ("ReduceL2", [], {"axes": [1]}),
        ("Transpose", [], {"perm": [2, 0, 1]}),
        ("Add", ["y"], {}),
    ]
    names = ["y", *(f"v{at}" for at in range(1, len(steps))), "out"]
    nodes = [
        make_node(op, [names[at], *more], [names[at + 1]], **kw) for at, (op, more, kw) in enumerate(steps)
    ]
    constants = {
        "pads": [0, 0, 2, 0, 0, 0],
        "K": normal(4, 5, 3),
        "gain": normal(4),
        "two": 2,
        "twice": [1, 2, 1],
    }
    model = around(after=nodes, **constants)
    network = from_onnx(saved(model, tmp_path)).bundle.network
    assert_allclose(run_compiled(network, XS), run(model, X=TIME_FIRST)["out"].swapaxes(0, 1), atol=1e-4)


def infos(*names, kind=TensorProto.FLOAT, shape=None):
    return [helper.make_tensor_value_info(name, kind, shape) for name in names]


CELL = [
    make_node("MatMul", ["row", "K"], ["a"]),
    make_node("MatMul", ["h", "U"], ["b"]),
    make_node("Add", ["a", "b"], ["c"]),
    make_node("Tanh", ["c"], ["h2"]),
    make_node("Mul", ["h2", "h"], ["o"]),
]
CELL_WEIGHTS = {"K": normal(3, 4), "U": normal(4, 4, scale=0.5), "h0": np.full((2, 4), 0.3, np.float32)}


def keras_loop(index="time", limit=9):
    """As tf2onnx writes a while loop: with a counter of its own, and a condition on it."""
    nodes = [
        make_node("Sub", ["eight", "time"], ["back"]),
        make_node("Gather", ["X", index], ["row"]),
        make_node("Constant", [], ["U"], value=numpy_helper.from_array(CELL_WEIGHTS["U"])),
        *CELL,
        make_node("Add", ["time", "one"], ["later"]),
        make_node("Less", ["later", "limit"], ["again"]),
    ]
    whole, truth = ({"kind": kind, "shape": []} for kind in (TensorProto.INT64, TensorProto.BOOL))
    inputs = infos("i", **whole) + infos("go", **truth) + infos("time", **whole) + infos("h")
    body = helper.make_graph(
        nodes, "body", inputs, infos("again", **truth) + infos("later", **whole) + infos("h2", "o")
    )
    body.initializer.append(numpy_helper.from_array(CELL_WEIGHTS["K"], "K"))
    loop = make_node("Loop", ["most", "true", "zero", "h0"], ["count", "last", "Y"], "loop", body=body)
    numbers = {"most": 2**62, "true": True, "zero": 0, "one": 1, "eight": 8, "limit": limit}
    return make_model([loop], {"X": [9, 2, 3]}, ["Y"], numbers | {"h0": CELL_WEIGHTS["h0"]})


def scan(reverse):
    body = helper.make_graph(CELL, "body", infos("h", "row"), infos("h2", "o", shape=[2, 4]))
    ways = {"scan_input_directions": [reverse], "scan_output_directions": [reverse]}
    node = make_node("Scan", ["h0", "X"], ["last", "Y"], body=body, num_scan_inputs=1, **ways)
    return make_model([node], {"X": ["t", 2, 3]}, ["Y"], CELL_WEIGHTS)


@pytest.mark.parametrize("model", [keras_loop(), scan(0), scan(1)], ids=["loop", "scan", "reverse scan"])
def test_a_loop_over_the_steps_becomes_a_cell(model, tmp_path):
    network = from_onnx(saved(model, tmp_path)).bundle.network
    assert [cell.name for cell in network.cells] == ["onnx_loop"]
    assert_allclose(run_compiled(network, XS), run(model, X=TIME_FIRST)["Y"].swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize("model", [keras_loop(limit=2**62), keras_loop(limit=5), keras_loop("eight")])
def test_any_other_loop_is_refused(model, tmp_path):
    with pytest.raises(ElmanError, match=r"'loop' \(Loop\): it does not do the same at each step"):
        from_onnx(saved(model, tmp_path))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (one_node("GRU", {"sequence_lens": np.int32([2, 1])}, batch=2), "sequence_lens"),
        (one_node("GRU", {"initial_h": normal(1, 2, 5)}, batch=2), "differs between steps or sequences"),
        (
            one_node("GRU", {"R": normal(1, 15, 4)}),
            r"R must have the shape \[1, 15, 5\], but has \[1, 15, 4\]",
        ),
        (one_node("GRU", activations=["Sigmoid", "Gelu"]), "gelu"),
        (one_node("GRU", activations=["Sigmoid", "Affine"]), "lacks its alpha or beta"),
        (one_node("GRU", direction="sideways"), "sideways"),
    ],
)
def test_refusals_of_a_recurrent_node(model, reason, tmp_path):
    with pytest.raises(ElmanError, match=rf"'rnn' \(GRU\): .*{reason}"):
        from_onnx(saved(model, tmp_path))


def test_weights_that_are_inputs_are_refused(tmp_path):
    model = one_node("RNN")
    model.graph.input.append(helper.make_tensor_value_info("W", TensorProto.FLOAT, [1, 5, 3]))
    assert_imports(model, tmp_path)  # old exporters list every weight as an input too
    del model.graph.initializer[0]
    for node, reason in ((None, "weights must be constants"), ("rnn", "W depends on the model's inputs")):
        with pytest.raises(ElmanError, match=reason):
            from_onnx(saved(model, tmp_path), node)


def test_weights_beside_the_model_are_read_and_no_others(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(one_node("GRU"), path, save_as_external_data=True, location="weights", size_threshold=0)
    expected = batch_first(run(one_node("GRU"), X=TIME_FIRST)["Y"])
    assert_allclose(run_compiled(from_onnx(path).bundle.network, XS), expected, atol=1e-5)

    outside = (folder / "weights").rename(tmp_path / "weights")
    with pytest.raises(ElmanError, match=r"'weights'.*Copy it"):
        from_onnx(path)
    (folder / "link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    for location in ("../weights", str(outside), "link"):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ElmanError, match="outside the model's folder"):
            from_onnx(path)


@pytest.mark.parametrize("data", [b"", b"hello\n", one_node("GRU").SerializeToString()[:300]], ids=len)
def test_what_is_not_a_model(data, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(ElmanError, match="not an ONNX model, or it is a damaged file"):
        from_onnx(tmp_path / "model.onnx")
