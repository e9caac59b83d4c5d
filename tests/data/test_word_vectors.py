import gzip

import numpy as np
import pytest

from elman.data import word_vectors
from elman.data.word_vectors import read_vectors
from elman.errors import ElmanError

VECTORS = {"the": [1, 3], "The": [9, 9], "café": [-1, 1], "rare": [5, 5], "Wanted": [0, 2]}
TEXT = "".join(f"{word} {a} {b} \r\n" for word, (a, b) in VECTORS.items()).encode()
BINARY = b"5 2\n" + b"".join(
    f"{word} ".encode() + np.float32(one).tobytes() + b"\n" for word, one in VECTORS.items()
)


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.txt", TEXT), ("a.vec", b"5 2\n" + TEXT), ("a.txt.gz", gzip.compress(TEXT)), ("a.bin", BINARY)],
    ids=["glove", "fasttext", "gzip", "word2vec"],
)
def test_the_first_words_and_the_wanted_ones_are_read(tmp_path, monkeypatch, name, data):
    monkeypatch.setattr(word_vectors, "COMMON_WORDS", 2)
    (tmp_path / name).write_bytes(data)
    words, vectors = read_vectors(tmp_path / name, {"wanted"})
    assert words == ["the", "café", "wanted"]
    np.testing.assert_allclose(vectors, np.array([[1, 1], [-1, -1], [0, 0]]) * 1.5**0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", b"a 1 2\nb 1\n", "line 2: expected a word and then 2"),
        ("a.txt", b"a 1 2\nb 1 nan\n", "line 2"),
        ("a.txt", b"a sentence of words\n", "line 1"),
        ("a.bin", BINARY[:-5], "cut short"),
        ("a.bin", b"\xba\x16O/", r"give the \.vec file"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_refused(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ElmanError, match=message):
        read_vectors(tmp_path / name, ())
