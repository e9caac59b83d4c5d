import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from commands import command
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import CELLS, MIXING, bare, dense, normal, run_float64, text_network

import elman
from elman.compiler import int8, kernel
from elman.compiler.graph import Builder
from elman.compiler.llvm.jit import host
from elman.runtime import container, model_file
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer, Network, Step, linear
from elman.runtime.quantize import quantize, typical_inputs
from elman.tasks import as_model


def model_of(network):
    return as_model(Bundle("layer", network))


def runs_in_int8(model):
    return [part.kernel.routines is kernel._int8_routines(host()) for part in model.runtime.engine.parts]


@pytest.mark.parametrize("name", ["lstm", "projected_lstm", "mgu", "deltanet", "shaped"])
def test_any_cell_runs_in_int8_as_its_rounded_weights_would(name):
    large = model_of(bare((CELLS | MIXING)[name], 3, 3 if name in MIXING else 19))
    small, xs = large.quantize(), normal(5, 9, 3)
    assert (runs_in_int8(large), runs_in_int8(small)) == ([False], [True])
    exact, ys = run_float64(large.bundle.network, xs), small.predict(xs)
    assert_allclose(ys, run_float64(small.bundle.network, xs), atol=1e-4 * max(1, np.abs(exact).max()))
    assert 1e-4 < np.linalg.norm(ys - exact) / np.linalg.norm(exact) < 0.03
    stream = small.stream()
    assert_allclose([stream.step(x) for x in xs[0]], ys[0], atol=1e-6)


def test_the_error_does_not_grow_and_the_file_is_small_and_exact(tmp_path):
    large, xs = model_of(bare(CELLS["gru"], 128, 128)), normal(5000, 128)
    large.save(tmp_path / "large.elman")
    large.quantize().save(tmp_path / "small.elman")
    assert (tmp_path / "small.elman").stat().st_size < 0.3 * (tmp_path / "large.elman").stat().st_size
    small = elman.load(tmp_path / "small.elman")
    assert (small.info()["weights"], large.info().get("weights")) == ("int8", None)
    assert runs_in_int8(small) == [True]
    old, new = large.stream().feed(xs), small.stream().feed(xs)
    assert np.linalg.norm(new[-1] - old[-1]) < 0.03 * np.linalg.norm(old[-1])
    assert_array_equal(small.quantize().stream().feed(xs[:50]), large.quantize().stream().feed(xs[:50]))
    with pytest.raises(elman.ElmanError, match="another model's"):
        small.stream().state = large.stream().state


def test_a_tied_embedding_stays_tied():
    embedding = normal(9, 6)
    small = quantize(Network((linear(embedding, normal(9)),), embedding))
    assert small.tied
    assert int8.are_rounded(small.embedding)


def test_matrices_that_a_step_works_out_are_rounded_and_fixed_ones_are_not():
    builder = Builder()
    x, w, basis = builder.leaf("input", "x", (4,)), *(builder.leaf("weight", one, (4, 4)) for one in "wb")
    graph = builder.finish({}, {"y": (x @ basis) @ (w * w)})
    network = Network(
        (Layer((Step("own", graph, {"w": normal(4, 4), "b": normal(4, 4, seed=1)}, constants=("b",)),)),)
    )
    (step,) = quantize(network).steps()
    assert {name in step.constants: int8.are_rounded(w) for name, w in step.weights.items()} == {
        True: False,
        False: True,
    }
    xs = normal(1, 3, 4)
    assert_allclose(model_of(network).quantize().predict(xs), run_float64(network, xs), atol=0.2)


def test_weights_that_are_not_finite_are_refused():
    with pytest.raises(elman.ElmanError, match="infinite or NaN"):
        quantize(Network((linear(np.float32([[1, np.nan]]), normal(1)),)))


@pytest.mark.parametrize("scales", [np.ones((3, 2), np.float32), np.ones((3, 1)), None])
def test_a_file_with_wrong_scales_is_refused(scales, tmp_path):
    path = tmp_path / "small.elman"
    model_of(Network((dense(4, 3),))).quantize().save(path)
    description, arrays = container.read(path, model_file._MODEL)
    (name,) = (name for name in arrays if name.endswith(":scales"))
    del arrays[name]
    container.write(path, model_file._MODEL, description, arrays | ({} if scales is None else {name: scales}))
    with pytest.raises(elman.ElmanError, match="float32"):
        elman.load(path)


@pytest.mark.parametrize("cell", ["gru", "lstm", "mgu"])
def test_onnx_holds_int8_and_imports_again(cell, tmp_path):
    import onnx
    import onnxruntime

    network = bare(CELLS[cell], 8, 16)
    small = model_of(replace(network, layers=(*network.layers, dense(16, 5)))).quantize()
    small.export(tmp_path / "small.onnx")
    tensors = [
        onnx.numpy_helper.to_array(one) for one in onnx.load(tmp_path / "small.onnx").graph.initializer
    ]
    matrices = sum(
        w.size for step in small.bundle.network.steps() for w in step.weights.values() if w.ndim == 2
    )
    assert sum(one.size for one in tensors if one.dtype == np.int8) == matrices
    session, xs = onnxruntime.InferenceSession(tmp_path / "small.onnx"), normal(2, 7, 8)
    states = {one.name: np.zeros((2, 16), np.float32) for one in session.get_inputs()[1:]}
    assert_allclose(session.run(["y"], {"x": xs, **states})[0], small.predict(xs), atol=1e-4)
    assert_allclose(elman.import_onnx(tmp_path / "small.onnx").predict(xs), small.predict(xs), atol=1e-4)


def test_random_inputs_follow_a_scaler():
    builder = Builder()
    x, mean, scale = (
        builder.leaf(op, name, (2,)) for op, name in (("input", "x"), ("weight", "m"), ("weight", "s"))
    )
    graph = builder.finish({}, {"y": builder.add("tanh", (x - mean) / scale)})
    step = Step("scaler", graph, {"m": np.float32([1000, -3]), "s": np.float32([5, 0.01])})
    xs = typical_inputs(Network((Layer((step,)),))).reshape(-1, 2)
    assert_allclose([xs.mean(0), xs.std(0)], [[1000, -3], [5, 0.01]], rtol=0.1)


def test_the_command_reports_the_change_in_the_outputs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    large, xs = model_of(bare(CELLS["lstm"], 3, 19)), normal(40, 3)
    large.save("large.elman")
    np.savetxt("rows.csv", xs, delimiter=",")
    assert (
        "On random inputs, the outputs change by 0."
        in command(capsys, "quantize", "large.elman", "-o", "a.elman").out
    )
    result = json.loads(command(capsys, "quantize", "large.elman", "rows.csv", "-o", "a.elman", "--json").out)
    old, new = large.predict(xs), elman.load("a.elman").predict(xs)
    assert result["output_change"] == pytest.approx(
        np.linalg.norm(new - old) / np.linalg.norm(old - old.mean(0)), 1e-3
    )
    assert result["bytes"] == (tmp_path / "a.elman").stat().st_size
    assert "overwrite" in command(capsys, "quantize", "large.elman", "-o", "large.elman", status=2).err
    assert "int8" in [one.dtype for one in safetensors.numpy.load_file("a.elman").values()]


def test_the_command_reports_the_change_in_the_scores(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_model(Bundle("text", text_network(4), ("\ufffd", *"ab "), {"tokens": "char"})).save("large.elman")
    (tmp_path / "test.txt").write_text("abba baab " * 20)
    lines = command(capsys, "quantize", "large.elman", "test.txt", "-o", "small.elman").out.splitlines()
    old, new = (elman.load(path).evaluate("test.txt")["loss"] for path in ("large.elman", "small.elman"))
    assert old != new
    assert [line.split()[:2] for line in lines[2:]] == [
        ["float32", f"{old:.4f}"],
        ["int8", f"{new:.4f}"],
        ["change", f"{new - old:+.2g}"],
    ]
