import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from fuzzers.sealing import opened, seal
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import (
    CELLS,
    bare,
    baseline,
    mixed_network,
    normal,
    recurrent,
    run_compiled,
    run_float64,
    text_network,
)

from elman import ElmanError
from elman.models.config import BaselineBackbone
from elman.runtime.architectures import TransformerDesign
from elman.runtime.model_file import Bundle, read, write
from elman.runtime.network import BaselineLayer, Network
from elman.runtime.network import linear as linear_layer

VERSION_1 = Path(__file__).parent / "version1"
TEXT = Bundle("text", text_network(3, CELLS["gru"]), ("", "\n", "é😀"), {"tokens": "char"})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.elman"


@pytest.mark.parametrize(
    "network",
    [*(bare(cell, sides=(False, True)) for cell in CELLS.values()), mixed_network("softmax")],
    ids=[*CELLS, "mixed"],
)
def test_a_network_comes_back_the_same(network, path):
    write(path, Bundle("layer", network))
    back = read(path).network
    assert [one.graph.nodes for one in back.cells] == [one.graph.nodes for one in network.cells]
    assert_array_equal(run_float64(back, normal(2, 4, 3)), run_float64(network, normal(2, 4, 3)))


def test_everything_else_comes_back_too(path):
    turned = normal(4, 3).T
    arrays = {
        "turned": turned,
        "one": np.array(7),
        "none": np.zeros((0, 2), bool),
        "big": np.arange(3, dtype=">i4"),
    }
    settings = {"tokens": "word", "nested": [{"a": None}, 1e-3]}
    network = Network((linear_layer(turned, normal(3)),), embedding=normal(4, 3).T)
    write(path, Bundle("text", network, TEXT.vocabulary, settings, arrays))
    back = read(path)
    assert (back.task, back.vocabulary, back.settings) == ("text", TEXT.vocabulary, settings)
    assert_array_equal(back.network.layers[0].steps[0].weights["weight"], turned)
    assert back.arrays.keys() == arrays.keys()
    for name, array in arrays.items():
        assert back.arrays[name].shape == array.shape
        assert_array_equal(back.arrays[name], array)


def test_the_private_part_is_never_written(path):
    settings, arrays = (
        {"private": {"ids": ["patient-7"]}, "shown": 1},
        {"private.counts": normal(3), "mean": normal(3)},
    )
    write(path, Bundle("layer", TEXT.network, None, settings, arrays))
    assert (read(path).settings, [*read(path).arrays]) == ({"shown": 1}, ["mean"])
    assert b"patient-7" not in path.read_bytes()


def test_a_tied_embedding_is_stored_and_counted_once(path):
    table = normal(3, 6)
    network = Network((recurrent(CELLS["gru"], 6, 6), linear_layer(table, normal(3))), table)
    write(path, Bundle("layer", network))
    description, arrays = opened(path)
    assert sum(array.size for array in arrays.values()) == network.parameter_count
    assert read(path).network.tied
    seal(path, description, arrays | {"networks.main.layers.1.0.weight": table + 1})
    with pytest.raises(ElmanError, match="have no array"):
        read(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": 0}, "window must be from 1 to 65,536"),
        ({"window": 1 << 40}, "window must be from 1 to 65,536"),
        ({"window": True}, "needs 'window'"),
        ({"layers": 10**9}, "layers must be from 1 to 256"),
        ({"layers": 2}, "lacks the weights"),
        ({"heads": 4}, "must have the shape"),
        ({"heads": 8, "head_size": 1}, "must be even"),
        ({"positions": "alibi"}, "Positions are one of"),
        ({"positions": "learned"}, "places.weight"),
        ({"bidirectional": None}, "needs 'bidirectional'"),
        ({"experts": 8}, "unknown option 'experts'"),
    ],
)
def test_a_transformer_is_checked_like_the_rest(change, message, path):
    write(path, Bundle("layer", Network((baseline(BaselineBackbone("transformer"), 3, 8),))))
    description, arrays = opened(path)
    description["networks"]["main"]["layers"][0] |= change
    seal(path, description, arrays)
    with pytest.raises(ElmanError, match=message):
        read(path)


def test_a_small_file_cannot_ask_for_a_huge_cache():
    sizes = {"input_size": 1, "hidden_size": 1, "layers": 1, "inner_size": 1, "heads": 64, "head_size": 64}
    design = TransformerDesign(**sizes, window=65_536, bidirectional=False, positions="rotary")
    layer = BaselineLayer(design, {name: normal(*shape) for name, shape in design.shapes.items()})
    with pytest.raises(ElmanError, match="windows may hold"):
        Network((layer,))


def test_equal_models_are_equal_files(path, tmp_path):
    write(path, TEXT)
    assert opened(path)[0]["format"] == 2
    write(tmp_path / "again.elman", read(path))
    assert path.read_bytes() == (tmp_path / "again.elman").read_bytes()


@pytest.mark.parametrize("name", ["text", "layer"])
def test_version_1_files_still_run(name):
    """These files stand for those that users hold. Never write them again."""
    expected = json.loads((VERSION_1 / f"{name}.json").read_text(encoding="utf-8"))
    bundle = read(VERSION_1 / f"{name}.elman")
    assert (bundle.task, list(bundle.vocabulary or ())) == (name, expected["vocabulary"])
    assert_allclose(run_compiled(bundle.network, expected["inputs"]), expected["outputs"], atol=1e-5)


def test_reading_imports_nothing_heavy():
    code = "import sys, elman.runtime.model_file as f; f.read(sys.argv[1]); print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code, VERSION_1 / "text.elman"], capture_output=True, check=True
    )
    assert not {"torch", "onnx", "llvmlite"} & set(result.stdout.decode().split())


def test_a_cut_or_altered_file_is_damaged(path):
    write(path, TEXT)
    data = path.read_bytes()
    header = 8 + int.from_bytes(data[:8], "little")
    places = [*range(48), *range(48, len(data), 23), header - 9, len(data) // 2, len(data) - 1]
    flips = [data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in places]
    for damaged in [*(data[:at] for at in places), *flips, data + b"\0", data.replace(b"char", b"word")]:
        path.write_bytes(damaged)
        with pytest.raises(ElmanError, match="damaged file"):
            read(path)


@pytest.mark.parametrize(
    "data", [b"to be or not to be\n", b"\x80\x04" * 50, safetensors.numpy.save({"w": normal(3)})]
)
def test_other_files_are_not_models(data, path):
    path.write_bytes(data)
    with pytest.raises(ElmanError, match="is not an elman model"):
        read(path)


def test_a_checkpoint_is_not_called_damaged():
    checkpoint = Path(__file__).parents[1] / "training/version1/text.elman.checkpoint"
    with pytest.raises(ElmanError, match=r"checkpoint of a run.*--resume"):
        read(checkpoint)


def test_paths_that_are_not_files(tmp_path):
    for target in (tmp_path, tmp_path / "absent" / "model.elman"):
        with pytest.raises(ElmanError, match="Cannot read"):
            read(target)
        with pytest.raises(ElmanError, match="Cannot write"):
            write(target, TEXT)
    assert not list(tmp_path.iterdir())


def test_a_death_halfway_leaves_the_earlier_file(path):
    write(path, TEXT)
    code = (
        "import os, sys; from elman.runtime.model_file import *; os.fsync = lambda _: os._exit(9); "
        "write(sys.argv[1], read(sys.argv[2]))"
    )
    assert subprocess.run([sys.executable, "-c", code, path, VERSION_1 / "layer.elman"]).returncode == 9
    assert read(path).vocabulary == TEXT.vocabulary


def test_a_failed_write_leaves_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write(path, TEXT)
    monkeypatch.setattr(os, "fsync", full)
    for settings, message in (({}, "No space left"), ({"when": object()}, "only JSON")):
        with pytest.raises(ElmanError, match=message):
            write(path, Bundle("layer", TEXT.network, settings=settings))
    assert list(path.parent.iterdir()) == [path]
    assert read(path).task == "text"


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on a file's size")
def test_a_disk_that_fills_halfway_leaves_the_earlier_file(path):
    import resource

    write(path, TEXT)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(ElmanError, match=r"Cannot write .*too large"):
            write(path, Bundle("layer", TEXT.network, arrays={"large": np.zeros(1 << 20)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]
    assert read(path).task == "text"


@pytest.mark.skipif(os.name != "posix", reason="permissions and links are POSIX's")
def test_permissions_and_links_are_those_of_an_ordinary_write(path, tmp_path):
    (tmp_path / "plain").touch()
    write(path, TEXT)
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o600)
    (tmp_path / "latest").symlink_to(path)
    write(tmp_path / "latest", Bundle("layer", TEXT.network))
    assert (read(path).task, path.stat().st_mode & 0o777) == ("layer", 0o600)


def test_weights_of_three_layers_in_one_are_listed(path):
    write(path, Bundle("layer", Network(tuple(recurrent(CELLS["rnn"], 3, 3, seed=k) for k in range(3)))))
    description, arrays = opened(path)
    del description["networks"]["main"]["layers"][1:]
    seal(path, description, arrays)
    with pytest.raises(ElmanError, match=r"unused weights .*layers\.1\.0\.h_bias.*layers\.2\.0\.h_weight1"):
        read(path)


def first(description):
    return description["networks"]["main"]["layers"][0]["steps"][0]


BIAS = "networks.main.layers.0.0.r_bias"
FAULTS = {
    "format 3, from a newer elman": lambda d, a: d.update(format=3),
    "lacks the weights 'networks.main.layers.0.0.r_bias'": lambda d, a: a.pop(BIAS),
    r"shape \[6\], but has \[5\]": lambda d, a: a.update({BIAS: normal(5)}),
    "float32 array, but is float64": lambda d, a: a.update({BIAS: np.zeros(6)}),
    "unknown option 'skip'": lambda d, a: first(d).update(skip=True),
    "needs 'hidden_size'": lambda d, a: first(d).update(hidden_size=6.0),
    "one input, x": lambda d, a: first(d)["graph"]["nodes"].append(["input", [], "reset", "0", [], []]),
    "one output, y": lambda d, a: first(d)["graph"]["outputs"].append(["extra", 0]),
    "short line of text": lambda d, a: first(d).update(name="\x1b[2J"),
    "earlier layers": lambda d, a: d["networks"]["main"]["layers"][1].update(reads=[3]),
    "takes 6 values, but is given 10": lambda d, a: d["networks"]["main"]["layers"][1].update(reads=[1, 2]),
    "cannot have the shape": lambda d, a: d["networks"]["main"].update(output_shape=[-1, -1, 3]),
    "cannot be made of 3 rows": lambda d, a: d["networks"]["main"].update(frame=3),
    "the embedding has 3 rows": lambda d, a: d["vocabulary"].pop(),
    "each of them once": lambda d, a: d.update(vocabulary=["a", "b", "a"]),
    "needs a vocabulary": lambda d, a: d.update(vocabulary=None),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_true_checksum_earns_no_trust(message, path):
    write(path, TEXT)
    description, arrays = opened(path)
    FAULTS[message](description, arrays)
    seal(path, description, arrays)
    with pytest.raises(ElmanError, match=message):
        read(path)


def test_keys_from_later_versions_are_passed_over(path):
    write(path, TEXT)
    description, arrays = opened(path)
    seal(path, description | {"licence": "MIT"}, arrays)
    assert read(path).vocabulary == TEXT.vocabulary
