import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elman.data import subwords
from elman.data.tokenizers import Selection
from elman.data.vocabulary import UNKNOWN, Vocabulary, whole_blocks
from elman.errors import ElmanError

TEXT = "the lower café,  the lowest <unk> <0xC3>\n\tnewer 12345 हिन्दी newest\n" * 30
AWKWARD = st.lists(st.sampled_from([*TEXT.split(" ")[:9], " ", " " * 33, "\n", "\r", "\0", "x" * 70, "☃"]))


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.learn(TEXT, "bpe")


@given(st.text() | AWKWARD.map("".join), st.integers(1, 9))
@settings(derandomize=True, max_examples=150, deadline=None)
def test_any_text_comes_back_and_its_tokens_do_not_depend_on_how_it_arrives(vocabulary, text, size):
    numbers = vocabulary.encode(text)
    assert UNKNOWN not in numbers
    assert "".join(vocabulary.decode(numbers)) == text
    blocks = whole_blocks((text[at : at + size] for at in range(0, len(text), size)), vocabulary.tokenizer)
    assert np.concatenate([vocabulary.encode(block) for block in blocks]).tolist() == numbers.tolist()


def test_common_words_are_whole_and_new_characters_are_bytes(vocabulary):
    split = vocabulary.tokenizer.split
    assert split("the lowest café, हिन्दी\n") == ["the", " lowest", " café", ",", " हिन्दी", "\n"]
    assert split("ü") == ["<0xC3>", "<0xBC>"]
    assert vocabulary.unseen("a\udce9b") == {"\udce9": 1}
    assert "".join(vocabulary.decode(vocabulary.number(["<0xC3>", "the", "<0xE2>"]))) == "\ufffdthe\ufffd"


def test_the_size_is_kept_and_learning_repeats():
    text = " ".join(chr(0x4E00 + n) * 2 for n in range(400))
    first, second = (Vocabulary.learn(text, "bpe", Selection(300)) for _ in range(2))
    assert len(first) <= 300
    assert first.tokens == second.tokens
    with pytest.raises(ElmanError, match="--vocab must be 257 or more"):
        Vocabulary.learn(TEXT, "bpe", Selection(100))


def test_a_long_text_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(subwords, "_SAMPLE_BYTES", 2000)
    tokens = Vocabulary.learn([" early"] * 3000 + [" late"] * 3000, "bpe").tokens
    assert {" early", " late"} < set(tokens)


@pytest.mark.parametrize("merges", [None, "ab", [["a"]], [["q", "z"]], [["a", 1]], [["", "a"]], [{}]])
def test_merges_from_a_file_are_checked(vocabulary, merges):
    saved = Vocabulary.saved(vocabulary.tokens, vocabulary.tokenizer.settings)
    assert saved.encode(TEXT).tolist() == vocabulary.encode(TEXT).tolist()
    with pytest.raises(ElmanError, match="damaged"):
        Vocabulary.saved(vocabulary.tokens, {"tokens": "bpe", "merges": merges})
