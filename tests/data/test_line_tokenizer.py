import json
import random

import pytest

from elman.data.line_tokenizer import LineTokenizer, default_kind, tidy

draw = random.Random(0)
WORDS = ["".join(draw.choices("abcdefgh", k=draw.randint(2, 8))) for _ in range(2000)]
SENTENCES = [" ".join(draw.choices(WORDS, k=8)).capitalize() + "." for _ in range(300)]


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        (WORDS, "char"),
        ([" ".join(word.upper()) for word in WORDS], "word"),
        (SENTENCES, "bpe"),
        ([f"{a} {b}" for a, b in zip(WORDS, WORDS[300:600], strict=False)], "char"),
        (["".join(draw.choices("猫犬が走る食べた", k=40)) + " OK" for _ in range(50)], "char"),
    ],
    ids=["words", "phonemes", "sentences", "names", "no blanks"],
)
def test_the_kind_of_token_is_found(lines, kind):
    assert default_kind(lines) == kind


def test_a_saved_tokenizer_gives_back_case_punctuation_and_unseen_letters():
    learned = LineTokenizer.learn(SENTENCES)
    tokenizer = LineTokenizer.saved(learned.vocabulary.tokens, json.loads(json.dumps(learned.settings)))
    line = '"Abc," said O\'Neil (aged 3.5) - Größe 猫!'
    numbers = tokenizer.encode([line]).values
    assert numbers.tolist() == learned.encode([line]).values.tolist()
    assert (tokenizer.decode(numbers[:-1]), numbers[-1]) == (line, tokenizer.end)


def test_a_first_word_is_cut_as_any_other_and_apart_from_punctuation():
    tokenizer = LineTokenizer.learn(SENTENCES)
    assert [*tokenizer.split(WORDS[0]), *tokenizer.split(WORDS[0]), "."] == tokenizer.split(
        f"{WORDS[0]} {WORDS[0]}."
    )


def test_text_is_read_in_the_only_case_of_training():
    assert LineTokenizer.learn(["abc", "cab"]).split("Cab") == "cab"
    assert LineTokenizer.learn(["ABC", "CAB"]).split("Cab") == "CAB"
    assert LineTokenizer.learn(["Abc", "cab"]).split("Cab") == "Cab"
    assert LineTokenizer.learn(["123", "456"]).split("Cab") == "Cab"


def test_tidy_text_is_one_line():
    assert tidy(" cafe\u0301\u2028au\t\xa0lait\r\n") == "caf\xe9 au lait"
