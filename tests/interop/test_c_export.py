import ctypes
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from c_devices import has_wasi_libc, run_on
from c_models import Compiled, compile_in, pointer
from numpy.testing import assert_allclose
from random_cells import random_cell
from random_networks import (
    CELLS,
    MIXING,
    bare,
    dense,
    mixed_network,
    normal,
    recurrent,
    run_compiled,
    run_float64,
    text_network,
)
from whole_networks import CAUSAL

import elman
from elman.compiler.graph import Builder
from elman.interop import export
from elman.interop.c.source import to_c
from elman.ops import linear, maximum, minimum, relu, tanh, where
from elman.runtime.model_file import Bundle
from elman.runtime.network import ACTIVATIONS, Layer, Network, Step
from elman.tasks import as_model


def assert_agrees(network, xs, folder, flags="-O0 -DNET_LANES=4", compiler="cc"):
    """The default flags compile fastest."""
    compiled = Compiled(as_model(Bundle("layer", network)), folder, *flags.split(), compiler=compiler)
    ys = compiled.run(xs)
    assert_allclose(compiled.process(xs), ys, atol=1e-5, rtol=1e-5)
    for oracle in (run_compiled, run_float64):
        assert_allclose(ys, oracle(network, xs), atol=1e-5, rtol=1e-5)
    return ys


@pytest.mark.parametrize("name", CELLS)
def test_every_cell(name, tmp_path):
    assert np.isfinite(assert_agrees(bare(CELLS[name], 3, 19), normal(2, 12, 3), tmp_path)).all()


@pytest.mark.parametrize("name", MIXING)
def test_shaped_cells(name, tmp_path):
    assert np.isfinite(
        assert_agrees(bare(MIXING[name], 3, 3), normal(2, 7, 3), tmp_path, "-DNET_LANES=4")
    ).all()


def test_a_matrix_cell_with_two_heads(tmp_path):
    assert_agrees(bare(elman.cells.deltanet, 3, 128), normal(1, 6, 3), tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_random_cells(seed, tmp_path):
    assert_agrees(bare(random_cell(seed)), normal(2, 5, 3), tmp_path)


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_scaler_and_linear_layers(activation, tmp_path):
    assert_agrees(mixed_network(activation), normal(2, 12, 3), tmp_path)


@pytest.mark.parametrize("network", [bare(CELLS["lnlstm"], 1, 1), Network((dense(1, 2, "softmax"),))])
def test_the_smallest_models(network, tmp_path):
    assert_agrees(network, normal(1, 3, 1), tmp_path)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("cc", ""), ("cc", "-O3 -march=native"), ("cc", "-Ofast"), ("cc", "-O0 -DNET_LANES=1"), ("clang", "")],
)
def test_every_build_and_every_kind_of_tile(compiler, flags, tmp_path):
    if compiler != "cc" and not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    network = Network((recurrent(CELLS["gru"], 5, 61), dense(61, 21, "log_softmax")))
    # Linking with -Ofast would change this process's floating-point mode.
    flags = flags.replace(
        "-Ofast", "-O3 -fassociative-math -freciprocal-math -fno-signed-zeros -fno-trapping-math"
    )
    assert_agrees(network, normal(1, 39, 5), tmp_path, flags, compiler)


def test_the_inline_activations_are_accurate_in_their_tails(tmp_path):
    builder = Builder()
    x = builder.leaf("input", "x", (7,))
    y = builder.concat([builder.add(op, x) for op in ("exp", "sigmoid", "tanh", "softplus")])
    network = Network((Layer((Step("own", builder.finish({}, {"y": y}), {}),)),))
    xs = (np.float32([[1], [-1]]) * np.geomspace(1e-9, 86, 700, dtype=np.float32)).reshape(1, -1, 7)
    compiled = Compiled(as_model(Bundle("layer", network)), tmp_path)
    assert_allclose(compiled.process(xs), run_float64(network, xs), rtol=1e-6)
    ends = compiled.run(np.float32([[[np.inf, -np.inf, np.nan, 0, 0, 0, 0]]])).reshape(4, 7)[:, :3]
    expected = [[np.inf, 0, np.nan], [1, 0, np.nan], [1, -1, np.nan], [np.inf, 0, np.nan]]
    assert_allclose(ends, expected, atol=1e-37)


def test_int8_with_an_embedding_and_rows_longer_than_a_block(tmp_path):
    layers = (recurrent(CELLS["lstm"], 530, 7), dense(7, 9, "log_softmax"))
    small = as_model(Bundle("layer", Network(layers, normal(9, 530)))).quantize()
    compiled, tokens = Compiled(small, tmp_path), np.random.default_rng(0).integers(9, size=(2, 21))
    for ys in (compiled.run(tokens), compiled.process(tokens)):
        assert_allclose(ys, small.predict(tokens), atol=2e-5)
    sizes = re.findall(r"static const signed char \w+\[(\d+)\]", (tmp_path / "net.c").read_text())
    assert sum(map(int, sizes)) == 9 * 530 + 28 * 537 + 63
    before = compiled.state.copy()
    assert compiled.library.net_process(pointer(compiled.state), pointer(np.int32([0, 9])), None, 2) == -1
    np.testing.assert_array_equal(compiled.state, before)


def test_frames_skip_connections_and_pooling_take_raw_rows(tmp_path):
    @elman.cell
    def running_maximum(x, h):
        return maximum(x, h)

    joined = replace(recurrent(running_maximum, 11, 11), reads=(1, 2))
    network = Network(
        (recurrent(CELLS["gru"], 6, 5), joined, dense(11, 4, "softmax")), output_shape=(4,), frame=3
    )
    model, xs = as_model(Bundle("layer", network)), normal(2, 14, 2)
    frames = run_float64(network, xs[:, :12].reshape(2, 4, 6))
    expected = np.pad(frames.repeat(3, 1), ((0, 0), (2, 0), (0, 0)))
    compiled, y = Compiled(model, tmp_path, "-DNET_LANES=4"), np.zeros(4, np.float32)
    for ys in (compiled.run(xs), compiled.process(xs), model.streams(2).feed(xs)):
        assert_allclose(ys, expected, atol=1e-5)
    compiled.library.net_reset(pointer(compiled.state))
    for frame in xs[0, :12].reshape(4, 6):
        compiled.library.net_frame(pointer(compiled.state), pointer(frame), pointer(y))
    assert_allclose(y, model.predict(xs[0]), atol=1e-5)


@pytest.mark.parametrize("name", ["a TCN", "mean and max pooling", "a mask from the tokens"])
def test_a_traced_module(name, tmp_path):
    net = CAUSAL[name]().eval()
    x = net.inputs(1, 19)
    elman.save(net, tmp_path / "net.elman", example=x)
    ys = Compiled(elman.load(tmp_path / "net.elman"), tmp_path, "-DNET_LANES=4").process(x.numpy())
    expected = net(x).detach()
    assert_allclose(
        ys[:, -1] if expected.ndim == 2 else ys.swapaxes(1, expected.shape.index(19)), expected, atol=1e-5
    )


def test_a_block_can_be_processed_in_place(tmp_path):
    network, xs = Network((dense(5, 5, "tanh"),)), normal(1, 37, 5)
    compiled, block = Compiled(as_model(Bundle("layer", network)), tmp_path), xs.copy()
    compiled.library.net_process(pointer(compiled.state), pointer(block), pointer(block), 37)
    assert_allclose(block, run_float64(network, xs), atol=1e-5)


@pytest.mark.parametrize(
    ("device", "needs"),
    [("Cortex-M4F", "arm-none-eabi-gcc qemu-system-arm"), ("WebAssembly SIMD", "clang wasm-ld node")],
)
def test_other_devices(device, needs, tmp_path):
    if not all(map(shutil.which, needs.split())):
        pytest.skip(f"needs {needs}")
    if device.startswith("WebAssembly") and not has_wasi_libc():
        pytest.skip("needs wasi-libc")
    assert run_on(device, as_model(Bundle("layer", bare(CELLS["gru"]))), tmp_path)[0] < 1e-5


def test_gates_saturate_and_nan_is_not_hidden(tmp_path):
    xs = normal(3, 4, 3) * np.float32([90, 1e4, 1e30])[:, None, None]
    xs[1, 2, 0] = np.nan
    ys = assert_agrees(bare(CELLS["lstm"]), xs, tmp_path, "")
    assert np.isnan(ys[1, 2:]).all()
    assert np.isfinite(ys[[0, 2]]).all()


def test_numbers_that_are_not_finite(tmp_path):
    @elman.cell
    def extremes(x, h):
        a = minimum(maximum(linear("a", x, h), -np.inf), 1e300) + 1e-44 + 1e-60
        return where(a > 1e9, np.nan, tanh(relu(a)))

    network = bare(extremes)
    network.cells[0].weights["a_bias"][:3] = [np.inf, -np.inf, np.nan]
    ys = assert_agrees(network, normal(1, 1, 3), tmp_path)
    assert np.isnan(ys[0, 0]).tolist() == [True, False, True, False, False]


def test_a_deep_expression_is_cut_into_statements(tmp_path):
    @elman.cell
    def deep(x, h):
        value = linear("a", x, h)
        for _ in range(600):
            value = 0.5 - value
        return tanh(value)

    assert_agrees(bare(deep), normal(1, 3, 3), tmp_path)


def test_subwords_that_are_bytes_print_as_bytes():
    tokens = ("a", "<0xC3>", "<0xA9>")
    sources = {
        kind: to_c(Bundle("text", text_network(3), tokens, {"tokens": kind}), "net")
        for kind in ("bpe", "word")
    }
    assert r'{"\303", 1}' in sources["bpe"]
    assert '{"<0xC3>", 6}' in sources["word"]


def test_tokens_stay_text(tmp_path):
    vocabulary = (
        "",
        "??/",
        "??)",
        "*/",
        '"',
        "\\",
        "\n",
        "é1",
        "\0a",
        "😀",
        "%s",
        "@_x $_Y",
        "\x7f7",
        "é" * 3000,
    )
    network = text_network(len(vocabulary))
    compiled = Compiled(as_model(Bundle("text", network, vocabulary)), tmp_path, "-O0")
    library = compiled.library
    library.net_text.restype = ctypes.c_void_p
    for at, token in enumerate(vocabulary):
        length = ctypes.c_int()
        text = library.net_text(at, ctypes.byref(length))
        assert ctypes.string_at(text, length.value + 1) == token.encode() + b"\0"
        assert library.net_token(token.encode(), length) == at
    assert library.net_token(b"none", 4) == -1
    assert library.net_text(len(vocabulary), None) is None

    tokens = np.random.default_rng(0).integers(len(vocabulary), size=(2, 9))
    assert_allclose(compiled.run(tokens), run_compiled(network, tokens), atol=1e-5)
    before = compiled.state.copy()
    assert [library.net_step(pointer(compiled.state), token, None) for token in (-1, len(vocabulary))] == [
        -1,
        -1,
    ]
    np.testing.assert_array_equal(compiled.state, before)


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_three_models_link_into_one_program(compiler, standard, tmp_path):
    networks = {
        "first": bare(CELLS["gru"]),
        "second": bare(CELLS["odd_states"]),
        "third": bare(CELLS["lstm"]),
    }
    export(Bundle("layer", networks["first"]), tmp_path / "first.c")
    export(Bundle("layer", networks["second"]), tmp_path / "2 (copy).h", prefix="second")
    export(Bundle("layer", networks["third"]), tmp_path / "third.c")
    export(Bundle("text", text_network(2), ("a", "b")), tmp_path / "unused.h")
    calls = [
        f'{{ {name}_state s; {name}_reset(&s); {name}_step(&s, x, y); printf("%.7f ", (double)y[4]); }}'
        for name in networks
    ]
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#define FIRST_DECLARATIONS_ONLY\n#include "first.c"\n#include "2 (copy).h"\n'
        '#include "2 (copy).h"\n#include "third.c"\n#include "unused.h"\n'
        f"int main(void) {{ float x[FIRST_INPUTS] = {{1, 2, 3}}, y[5]; {' '.join(calls)} return 0; }}\n"
    )
    (tmp_path / "other.c").write_text('#include "2 (copy).h"\n')
    compile_in(tmp_path, "-c", "first.c", "other.c")
    compile_in(tmp_path, "main.c", "first.o", "other.o", "-o", "main", compiler=compiler, standard=standard)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.split()
    expected = [run_float64(network, np.float32([[[1, 2, 3]]]))[0, 0, 4] for network in networks.values()]
    assert_allclose([float(number) for number in printed], expected, atol=1e-5)


def test_the_comment_names_the_file_and_the_columns(tmp_path):
    facts = {"inputs": ["flow (%)", "wind=NE", "*/ @ ??/"], "targets": ["pm2.5"], "sample_rate": 8000}
    export(Bundle("layer", bare(CELLS["gru"], 3, 1)), tmp_path / "soft-sensor.c", facts=facts)
    compile_in(tmp_path, "-c", "soft-sensor.c")
    comment = (tmp_path / "soft-sensor.c").read_text().split("*/")[0]
    for line in ("x[0]  flow (%)", "x[1]  wind=NE", "y[0]  pm2.5", "8,000 Hz", '#include "soft-sensor.c"'):
        assert line in comment
    export(Bundle("layer", bare(CELLS["gru"], 3, 1)), tmp_path / "text.c", facts={"inputs": ["review"]})
    assert "review" not in (tmp_path / "text.c").read_text()


def test_the_source_reads_like_the_cell(tmp_path):
    cell = elman.Cell("*/ gru ??/", CELLS["gru"].source)
    Compiled(as_model(Bundle("layer", bare(cell))), tmp_path, "-O0")
    source = (tmp_path / "net.c").read_text()
    assert "new_h[j] = (1.0f - v_z) * v_n + v_z * state->layer0_h[j];" in source
    assert re.findall("^#include (.*)", source, re.MULTILINE) == ["<math.h>"]
    assert not re.search(r"alloc\(", source)


@pytest.mark.parametrize(
    ("name", "options", "sides", "message"),
    [
        ("net.c", {}, (False, True), "inputs that have not arrived"),
        ("net.c", {}, (True,), "inputs that have not arrived"),
        ("net.c", {"prefix": "my-net"}, (False,), "A prefix is a letter"),
        ("net.onnx", {"prefix": "net"}, (False,), "Leave it out"),
        ("net.tflite", {}, (False,), r"\.onnx, \.c or \.h"),
    ],
)
def test_refusals(name, options, sides, message, tmp_path):
    with pytest.raises(elman.ElmanError, match=message):
        export(Bundle("layer", bare(CELLS["gru"], sides=sides)), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
