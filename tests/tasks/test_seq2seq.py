import numpy as np
import pytest
import sacrebleu

from elman.data.line_tokenizer import LineTokenizer
from elman.data.ragged import Ragged
from elman.tasks.seq2seq.examples import Examples
from elman.tasks.seq2seq.network import sequence_scores
from elman.tasks.translate.baseline import NOTHING, partners


def test_scores_with_one_reference_or_several():
    outputs = ["The cat sat on the mat.", "a dog ran far"]
    references = [["A cat is here.", "The cat sat on the mat."], ["a big dog ran away"]]
    streams = [["A cat is here.", "a big dog ran away"], ["The cat sat on the mat.", "a big dog ran away"]]
    assert sequence_scores(outputs, references, by_character=False) == pytest.approx(
        {
            "bleu": sacrebleu.corpus_bleu(outputs, streams).score,
            "chrf": sacrebleu.corpus_chrf(outputs, streams).score,
            "exact_match": 1 / 2,
            "token_error_rate": 2 / 11,
        }
    )


def test_single_words_are_scored_by_their_characters():
    scores = sequence_scores(["kitten"], [["sitting"]], by_character=True)
    assert scores["token_error_rate"] == 3 / 7
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(["k i t t e n"], [["s i t t i n g"]]).score)


def test_references_follow_their_inputs():
    tokenizer = LineTokenizer.learn(["abc"])
    taken = Examples.of(Ragged.of([[7], [8], [9]]), [["a", "bb"], ["c"], ["ab", "c", "a"]], tokenizer).take(
        np.array([2, 0])
    )
    lines = [tokenizer.decode(row) for row in np.split(taken.targets.values, taken.targets.starts[1:])]
    assert list(zip(taken.inputs.values[taken.owners], lines, strict=True)) == [
        (9, "ab"),
        (9, "c"),
        (9, "a"),
        (7, "a"),
        (7, "bb"),
    ]
    assert taken.tokens.tolist() == [7, 5]


def test_the_baseline_finds_a_cipher_whatever_the_order():
    random, cipher = np.random.default_rng(0), np.array([0, 1, 5, 2, 6, 3, 4])
    lines = [random.integers(2, 7, 3) for _ in range(50)]
    sources, targets = (
        Ragged.of([*one, 1] for one in lines),
        Ragged.of([*cipher[one][::-1], 1] for one in lines),
    )
    assert partners(sources, targets, (7, 7)).tolist() == [NOTHING, NOTHING, *cipher[2:]]
