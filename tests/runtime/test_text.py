"""Streams that take strings, and `Model.predict`."""

import copy

import numpy as np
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


CHARACTERS = as_model(Bundle("text", text_network(5), ("?", "a", "b", "c", "\n"), {"tokens": "char"}))


def test_lines_are_encoded_scored_and_embedded():
    assert CHARACTERS.encode("cab!") == [3, 1, 2, 0]
    assert CHARACTERS.decode(np.array([3, 1, 4])) == "ca\n"
    lines, network = ["abca", "", "b\n"] * 12, CHARACTERS.bundle.network
    for line, score in zip(lines, CHARACTERS.score(lines), strict=True):
        tokens = CHARACTERS.encode(f"\n{line.strip()}\n")
        assert score == pytest.approx(
            run_float64(network, [tokens[:-1]])[0, range(len(tokens) - 1), tokens[1:]].sum()
        )
    vectors = CHARACTERS.embed(lines)
    assert_allclose(vectors[0], run_float64(network.split()[0], [[1, 2, 3, 1]])[0].mean(0), atol=1e-6)
    assert vectors.shape == (36, 6)
    with pytest.raises(ElmanError, match="from 0 to 4"):
        CHARACTERS.decode([5])


def test_generation_stops_before_a_text():
    whole = CHARACTERS.generate("a", 300, temperature=3, seed=0)
    stops = [whole[40:44], whole[90:93]]
    assert (
        CHARACTERS.generate("a", 300, temperature=3, seed=0, stop=stops)
        == whole[: min(map(whole.index, stops))]
    )
    assert CHARACTERS.generate("a", 300, temperature=3, seed=0, stop=whole[-1] + "never") == whole


def test_generation_goes_on_from_a_state():
    stream, expected = CHARACTERS.stream(), CHARACTERS.generate("abcab", 40, seed=1)
    stream.feed("abc")
    assert CHARACTERS.generate("ab", 40, seed=1, state=stream) == expected
    stream.feed("ab")
    assert CHARACTERS.generate(length=40, seed=1, state=stream.state) == expected
