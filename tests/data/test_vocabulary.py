import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elman.data import vocabulary as module
from elman.data.tokenizers import TOKENIZERS, Selection
from elman.data.vocabulary import Vocabulary, whole_blocks
from elman.errors import ElmanError

CHAR, WORD = TOKENIZERS["char"], TOKENIZERS["word"]


@given(st.text())
@settings(derandomize=True, max_examples=50, deadline=None)
def test_characters_come_back_as_they_went_in(text):
    vocabulary = Vocabulary.of(text, CHAR)
    assert "".join(vocabulary.decode(vocabulary.encode(text))) == text


def test_words_split_at_blanks_and_a_line_end_is_a_token():
    vocabulary = Vocabulary.of(" to be\tor  <unk>\n\nto be to", WORD)
    assert vocabulary.tokens == ("<unk>", "\n", "be", "or", "to")
    numbers = vocabulary.encode("to see <unk>\nbe")
    assert numbers.tolist() == [4, 0, 0, 1, 2]
    assert "".join(vocabulary.decode(numbers, after="or")) == " to <unk> <unk>\nbe"
    assert vocabulary.unseen("to see <unk> see") == {"see": 2}


def test_a_text_of_many_blocks_loses_nothing_between_them():
    text = "alpha beta gamma\n" * 150_000 + "omega"
    vocabulary = Vocabulary.of(text, WORD)
    assert vocabulary.encode(text).tolist() == [2, 3, 4, 1] * 150_000 + [5]


def test_the_rarest_tokens_go_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr(module, "MAX_TOKENS", 3)
    assert Vocabulary.of("abbbcc", CHAR).encode("abc").tolist() == [0, 1, 2]


def test_text_is_never_cut_inside_a_word():
    assert [WORD.boundary("red fox ran", place) for place in (3, 5, 9)] == [3, 7, 11]


def test_a_minimum_count_and_a_size():
    lines = ["b a a", "c b a", "d"]
    assert Vocabulary.of(lines, WORD, Selection(min_count=2)).tokens == ("<unk>", "a", "b")
    assert Vocabulary.of(lines, WORD, Selection(size=4)).tokens == ("<unk>", "a", "b", "c")


def test_characters_of_a_long_text_are_counted_as_those_of_a_short_one():
    line = "zebra ☃\U0001f600 abba\n"
    assert Vocabulary.of(line * 1000, CHAR).tokens == Vocabulary.of(line, CHAR).tokens


def test_counting_forgets_only_rare_words(monkeypatch):
    monkeypatch.setattr(module, "_MAX_COUNTED", 20)
    tokens = Vocabulary.of([f"the the of name{n}" for n in range(1000)], WORD).tokens
    assert tokens[-2:] == ("of", "the")
    assert len(tokens) <= 21


@given(st.lists(st.text("ab \n\t\x1c\u2028", max_size=5)))
@settings(derandomize=True, max_examples=100, deadline=None)
def test_words_do_not_depend_on_how_the_text_arrives(pieces):
    words = [word for block in whole_blocks(pieces, WORD) for word in WORD.split(block)]
    assert words == re.findall(r"\S+|\n", "".join(pieces))


def test_a_word_without_end_is_refused():
    with pytest.raises(ElmanError, match=r"word of over 4,194,304 characters.*--tokens char"):
        Vocabulary.of("x" * 5_000_000, WORD)


@pytest.mark.parametrize(("kind", "size"), [("char", None), ("word", None), ("word", 30), ("bpe", 300)])
def test_the_order_of_the_text_leaves_no_trace(kind, size):
    lines = [f" w{n % 70}x {chr(0x4E00 + n // 2)}\n" for n in range(100)]
    one, other = (Vocabulary.learn("".join(some), kind, Selection(size)) for some in (lines, lines[::-1]))
    assert len(one) > 20
    assert (one.tokens, one.tokenizer.settings) == (other.tokens, other.tokenizer.settings)
