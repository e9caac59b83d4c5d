import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from images import COLOURS, draw, save_encoder, tiny_resnet

from elman.data.captions import read_images
from elman.data.encoder_files import EncoderRecord, find_encoder
from elman.data.options import ReadOptions
from elman.errors import ElmanError
from elman.models.image_encoder import ImageEncoder
from elman.tasks.caption.features import FeatureCache, Features


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return find_encoder(save_encoder(tmp_path_factory.mktemp("encoder"), tiny_resnet()))


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setenv("ELMAN_CACHE", str(tmp_path / "cache"))
    return [draw(tmp_path / f"{n}.png", colour, n) for n, colour in enumerate([*COLOURS] * 2)]


@pytest.fixture
def encoded(monkeypatch):
    """How many images each call of an encoder was given."""
    counts, call = [], ImageEncoder.__call__
    monkeypatch.setattr(ImageEncoder, "__call__", lambda self, x: counts.append(len(x)) or call(self, x))
    return counts


def grids(files, paths, max_unreadable=0):
    features = Features(files, torch.device("cpu"))
    return features[[key for key in features.add(read_images(paths, ReadOptions()), max_unreadable) if key]]


def test_features_follow_the_content_and_not_the_name(files, paths, encoded, tmp_path):
    first = grids(files, paths)
    assert torch.equal(grids(files, [shutil.copy(paths[2], tmp_path / "copy.png")]), first[2:3])
    assert sum(encoded) == 8
    draw(paths[0], "blue", 9)
    assert (grids(files, paths) != first).flatten(1).any(1).tolist() == [True] + [False] * 7
    assert sum(encoded) == 9


def test_another_encoder_has_its_own_features(files, paths, tmp_path):
    other = find_encoder(save_encoder(tmp_path / "other", tiny_resnet(), image_mean=0))
    assert not torch.allclose(grids(files, paths), grids(other, paths))


def test_damaged_entries_are_computed_again(files, paths, encoded, tmp_path):
    first = grids(files, paths)
    cut, flipped, swapped, other, *_ = (tmp_path / "cache").rglob("*.f16")
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\xff")
    shutil.copy(other, swapped)
    torch.testing.assert_close(grids(files, paths), first, atol=1e-3, rtol=2e-3)
    assert sum(encoded) == 8 + 3


def test_a_stopped_run_goes_on_from_where_it_was(files, paths, encoded, monkeypatch):
    call = ImageEncoder.__call__

    def stopping(self, pixels):
        if encoded:
            raise KeyboardInterrupt
        return call(self, pixels)

    with monkeypatch.context() as patch:
        patch.setattr(ImageEncoder, "__call__", stopping)
        with pytest.raises(KeyboardInterrupt):
            grids(files, paths)
    assert len(grids(files, paths)) == 8
    assert encoded == [4, 4]


def test_a_cache_that_cannot_be_written_costs_only_memory(files, paths, monkeypatch, caplog):
    first = grids(files, paths)
    monkeypatch.setenv("ELMAN_CACHE", str(paths[0] / "below a file"))
    assert torch.equal(grids(files, paths), first)
    assert caplog.text.count("Cannot write features") == 1


def test_unreadable_images_are_named_and_too_many_stop_the_run(files, paths, caplog):
    first = grids(files, paths)
    paths[1].write_text("<html>Not found</html>")
    paths[5].unlink()
    assert torch.equal(grids(files, paths, max_unreadable=2), first[[0, 2, 3, 4, 6, 7]])
    assert f"{paths[1]} is not an image" in caplog.text
    assert f"no image at {paths[5]}" in caplog.text
    with pytest.raises(ElmanError, match=r"(?s)2 of 8 images.*5\.png.*1\.png"):
        grids(files, paths, max_unreadable=1)


def test_each_copy_of_a_damaged_file_is_named(files, paths):
    for path in paths[:2]:
        path.write_bytes(b"")
    with pytest.raises(ElmanError, match=r"(?s)0\.png is not.*1\.png is not"):
        grids(files, paths[:2], max_unreadable=1)


def test_a_reader_never_meets_half_of_what_another_writes():
    grid = np.random.default_rng(0).random((16, 2048)).astype(np.float16)

    def write_and_read(_):
        cache = FeatureCache(EncoderRecord("shared"), 16)
        cache.put("abcd", grid)
        return np.array_equal(cache.get("abcd"), grid)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(200)))
