"""Streams that take strings, and `Model.predict`."""

import copy

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import bare, normal, run_float64, text_network

import elman
from elman.cells import gru
from elman.errors import ElmanError
from elman.runtime.model_file import Bundle
from elman.tasks import as_model


@pytest.fixture(scope="module")
def words():
    return as_model(Bundle("text", text_network(4), ("<unk>", "to", "be", "\n"), {"tokens": "word"}))


def test_text_is_cut_as_in_training_and_unknown_words_are_named_once(words, caplog):
    stream = words.stream()
    expected = run_float64(words.bundle.network, [[1, 2, 3, 0, 0, 1, 0]])[0]
    assert_allclose(stream.feed("to  be\r\nor"), expected[:4], atol=1e-5)
    copy.copy(stream).step("to")
    assert_allclose(stream.step("or"), expected[4], atol=1e-5)
    assert_allclose(stream.feed(iter(["to", "<unk>"])), expected[5:], atol=1e-5)
    assert len(caplog.messages) == 1
    assert "'or'" in caplog.text


def test_texts_of_unequal_length_advance_together(words):
    streams = words.streams(2)
    first = streams.feed(["to be to", ["be"]])
    assert_array_equal(first[1, 1:], 0)
    streams.reset(0)
    expected = [words.stream().feed(text)[-1] for text in ("be", "be to")]
    assert_allclose(streams.step(["be", "to"]), expected, atol=1e-6)


@pytest.mark.parametrize("bad", ["to be", "", 1, None, b"to", ["to"]])
def test_a_step_takes_one_token(words, bad):
    with pytest.raises(ElmanError, match="one word"):
        words.stream().step(bad)
    with pytest.raises(ElmanError, match="one word"):
        words.streams(2).step(["to", bad])


@pytest.mark.parametrize("bad", ["to", ["to"], 2, [1, 2]])
def test_streams_take_one_text_each(words, bad):
    with pytest.raises(ElmanError, match="Expected a"):
        words.streams(2).feed(bad)


def test_predict_reads_a_file_and_names_a_bad_line(tmp_path):
    model, path = as_model(Bundle("layer", bare(gru, 2, 3))), tmp_path / "rows.csv"
    path.write_text("a;b\n1,5;2\n\n3;-4,25\n")
    assert_array_equal(model.predict(path), model.predict([[1.5, 2], [3, -4.25]]))
    path.write_text("a;b\n1,5;2\n\n3;oops\n")
    with pytest.raises(ElmanError, match=r"rows.csv, line 4: .*'oops'"):
        model.predict(path)
    with pytest.raises(ElmanError, match=r"\[T, 2\], but got \[4, 3\]"):
        model.predict(normal(4, 3))


def test_a_dataframe_is_read_as_its_file_is(tmp_path):
    model, rows = as_model(Bundle("layer", bare(gru, 2, 3))), [[1.5, 2], [3, -4]]
    frame = pd.DataFrame(rows, columns=["a", "b"])
    timed = frame.assign(day=pd.date_range("2024-03-01", periods=2))
    timed.to_csv(tmp_path / "rows.csv", index=False)
    for table in (frame, frame.convert_dtypes(), timed, tmp_path / "rows.csv"):
        assert_array_equal(model.predict(table), model.predict(rows))


def test_only_a_module_is_saved(tmp_path):
    with pytest.raises(ElmanError, match="a torch module"):
        elman.save("layer.elman", tmp_path / "layer.elman")
