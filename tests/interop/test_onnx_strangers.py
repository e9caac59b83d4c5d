"""A small ONNX file must not read the user's files, fill the memory or run for ever."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_models import make_model, one_node, saved
from random_networks import CELLS, bare

from elman import ElmanError
from elman.interop.onnx import fold
from elman.interop.onnx.exporter import build
from elman.interop.onnx.importer import from_onnx
from elman.runtime.model_file import Bundle


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("notes.txt", "neither named as weights"),
        ("letters/notes", "neither named as weights"),
        (".keys/a.bin", "is hidden"),
        ("a.onnx.data", None),
        ("weights/a.bin", None),
    ],
)
def test_only_files_of_weights_are_read(name, refusal, tmp_path):
    model = one_node("GRU")
    tensor = model.graph.initializer[0]
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(tensor.raw_data + b"and more")
    onnx.external_data_helper.set_external_data(tensor, name, 0, len(tensor.raw_data))
    tensor.ClearField("raw_data")
    (path := tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    if refusal is None:
        assert from_onnx(path).difference < 1e-5
    else:
        with pytest.raises(ElmanError, match=refusal):
            from_onnx(path)


def calling(count, calls, last):
    """A GRU after `count` functions, of which each calls the next so many times."""
    model, opsets = one_node("GRU"), [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    for at in range(count):
        op, domain = last if at == count - 1 else (f"F{at + 1}", "own")
        nodes = [make_node(op, [f"v{k}"], [f"v{k + 1}"], domain=domain) for k in range(calls)]
        model.functions.append(helper.make_function("own", f"F{at}", ["v0"], [f"v{calls}"], nodes, opsets))
    model.opset_import.append(opsets[1])
    model.graph.node.insert(0, make_node("F0", ["X"], ["same"], domain="own"))
    model.graph.node[1].input[0] = "same"
    return model


def test_functions_are_counted_before_they_are_written_out(tmp_path):
    assert from_onnx(saved(calling(3, 2, ("Identity", "")), tmp_path)).difference < 1e-5
    with pytest.raises(ElmanError, match="more than 100,000 nodes"):
        from_onnx(saved(calling(40, 2, ("Identity", "")), tmp_path))
    with pytest.raises(ElmanError, match="without end"):
        from_onnx(saved(calling(2, 1, ("F0", "own")), tmp_path))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (
            make_node("Loop", ["vast", ""], ["extra"], body=helper.make_graph([], "loop", [], [])),
            "a loop or not a standard operator",
        ),
        (make_node("Tan", ["layer0/x0"], ["extra"]), "does not have this operator"),
        (make_node("Expand", ["one", "vast"], ["extra"]), "takes more than 268,435,456 numbers"),
    ],
    ids=["loop", "tan", "expand"],
)
def test_the_body_of_a_scan_is_bounded_before_onnxruntime_runs_it(node, message, tmp_path):
    model = build(Bundle("layer", bare(CELLS["mgu"])))
    (body,) = [a.g for one in model.graph.node for a in one.attribute if a.name == "body"]
    constants = {"vast": np.array([2**40]), "one": np.ones(1, np.float32)}
    body.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    body.node.insert(0, node)
    body.node[-1].input[0] = "extra"
    with pytest.raises(ElmanError, match=message):
        from_onnx(saved(model, tmp_path))


def test_a_vast_sparse_tensor_is_refused(tmp_path):
    model = one_node("GRU")
    values, places = (
        helper.make_tensor("s", kind, [1], [1]) for kind in (TensorProto.FLOAT, TensorProto.INT64)
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2**20, 2**20]))
    with pytest.raises(ElmanError, match="sparse tensor"):
        from_onnx(saved(model, tmp_path))


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize(
    "idle",
    [
        make_node("Loop", ["", ""], ["idle"], body=helper.make_graph([], "loop", [], [])),
        make_node("Gelu", ["X"], ["idle"], domain="com.microsoft"),
    ],
    ids=["loop", "foreign"],
)
def test_no_branch_hides_a_node_that_onnxruntime_would_run(idle, taken, tmp_path):
    def branch(name, *nodes):
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([*nodes, make_node("Identity", ["X"], [name])], name, [], [output])

    model = one_node("GRU")
    model.graph.node[0].input[0] = "x"
    branches = {"then_branch": branch("a", idle), "else_branch": branch("b")}
    model.graph.node.insert(0, make_node("If", ["taken"], ["x"], **branches))
    model.graph.initializer.append(numpy_helper.from_array(np.array(taken), "taken"))
    with pytest.raises(ElmanError, match="'idle', which is a loop or not a standard operator"):
        from_onnx(saved(model, tmp_path))


def test_the_turns_of_a_loop_count_even_if_its_body_is_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(fold, "MAX_ELEMENTS", 1 << 21)
    turn, go, h = (helper.make_empty_tensor_value_info(name) for name in ("turn", "go", "h"))
    loop = make_node(
        "Loop", ["steps", "", "X"], ["Y"], body=helper.make_graph([], "b", [turn, go, h], [go, h])
    )
    with pytest.raises(ElmanError, match="takes more than 2,097,152 numbers"):
        from_onnx(saved(make_model([loop], {"X": [1, 100_000, 1]}, ["Y"], {"steps": 100_000}), tmp_path))
