import io
import math
from itertools import pairwise

import numpy as np
import pytest
import torch

import elman
from elman.errors import ElmanError
from elman.ops import linear, sigmoid, tanh, vector

FOX = "red fox ran\n"


def train(text, **options):
    return elman.train("text", io.StringIO(text), **{"hidden": 16, "threads": 1, "progress": False} | options)


def echoes(lines, seed=0):
    """Lines such as `b.....B`: a letter at random, and the same again six places on."""
    return "".join(f"{c}.....{c.upper()}\n" for c in np.random.default_rng(seed).choice(list("abcd"), lines))


@pytest.fixture(scope="module")
def echo():
    with elman.backend("compiled"):
        return train(echoes(2000), steps=400, hidden=32, valid=io.StringIO(echoes(601, seed=1)))


def test_it_learns_what_is_out_of_the_baseline_s_reach(echo):
    scores = echo.evaluate(io.StringIO(echoes(300, seed=2)))
    entropy = math.log(4) / 8
    assert entropy * 0.97 < scores["loss"] < entropy * 1.15
    assert scores["baseline"]["loss"] == pytest.approx(2 * entropy, rel=0.05)
    assert scores["bits"] == pytest.approx(scores["loss"] / math.log(2))
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]))
    assert [echo.generate(f"{c}.....", 1, temperature=0) for c in "abcd"] == list("ABCD")


def test_training_evaluation_and_streams_agree(echo):
    text = echoes(601, seed=1)
    scores, stream = echo.evaluate(io.StringIO(text)), echo.stream()
    stepped = [stream.step(a)[echo.vocabulary.index(b)] for a, b in pairwise(text)]
    assert scores["loss"] == pytest.approx(-np.mean(stepped), abs=1e-5)
    # Validation starts a second row from an empty state.
    assert echo.training["valid_loss"] == pytest.approx(scores["loss"], abs=5e-3)
    assert echo.training["baseline"]["valid_loss"] == pytest.approx(scores["baseline"]["loss"], abs=5e-3)
    assert echo.training["valid_tokens"] == scores["count"] == len(text) - 1


def test_the_file_alone_gives_the_same_results(echo, tmp_path):
    echo.save(tmp_path / "echo.elman")
    loaded = elman.load(tmp_path / "echo.elman")
    assert loaded.evaluate(io.StringIO(echoes(9)), train=io.StringIO(echoes(2000))) == echo.evaluate(
        io.StringIO(echoes(9))
    )
    assert loaded.generate(seed=1) == echo.generate(seed=1) != echo.generate(seed=2)
    assert loaded.info() == echo.info()


def test_unseen_characters_are_listed_and_never_written(echo, caplog):
    assert len(echo.generate("aé☃é", 20)) == 20
    assert "'é', '☃'. Each is read as the unknown character" in caplog.text
    assert echo.vocabulary[0] not in echo.generate(length=300, temperature=100, seed=0)
    scores = echo.evaluate(io.StringIO("a..é..Aé\n"))
    assert scores["unknown"] == 2
    assert math.isfinite(scores["loss"] + scores["baseline"]["loss"])


def test_no_prompt_works_even_without_a_line_end():
    assert set(train("ab" * 50, steps=2).generate(length=30, seed=0)) == {"a", "b"}


def test_a_tiny_text_shrinks_the_batch_and_is_learned(caplog):
    model = train(FOX * 10, hidden=None)
    assert "batch and window shrink" in caplog.text
    assert model.generate("red", 21, temperature=0) == " fox ran\n" + FOX


def test_too_little_text_is_told_the_size_needed():
    with pytest.raises(ElmanError, match="at least 10 characters and validation 2, but they have 6 and 1"):
        train("red fox")


def test_words():
    model = train("the <unk> fox ran\nthe red hen sat\n" * 40, tokens="word", steps=200)
    assert set(model.vocabulary) == {"<unk>", "\n", "the", "fox", "ran", "red", "hen", "sat"}
    assert model.generate("the grey", 6, temperature=0) == " fox ran\nthe red hen"


def test_words_that_occur_once_teach_the_model_to_expect_unknown_ones():
    model = train("".join(f"call name{n} now\n" for n in range(200)), tokens="word", steps=300)
    assert "name100" not in model.vocabulary  # it is in the held-out part
    assert model.stream().feed("call name3 now\ncall")[-1].argmax() == 0


def test_a_seed_repeats_a_run_and_leaves_the_caller_s_alone(tmp_path):
    def saved(text, **options):
        train(text, steps=30, dropout=0.2, layers=2, output=tmp_path / "m.elman", **options)
        return (tmp_path / "m.elman").read_bytes()

    random, threads = torch.get_rng_state(), torch.get_num_threads()
    assert saved(FOX * 20) == saved("\ufeff" + FOX.replace("\n", "\r\n") * 20) != saved(FOX * 20, seed=1)
    assert torch.equal(random, torch.get_rng_state())
    assert torch.get_num_threads() == threads


def test_epochs_count_passes_over_the_training_part():
    record = train("ab" * 500, epochs=3, valid_fraction=0.2, batch=4, window=10).training
    assert (record["train_tokens"], record["steps"], record["epochs"]) == (800, 60, 3)


@elman.cell
def leaky(x, h):
    """It meets its input element-wise, so the embedding must be as wide as the state."""
    keep = sigmoid(vector("keep"))
    return keep * h + (1 - keep) * tanh(x + linear("h", h))


@pytest.mark.parametrize("cell", ["rnn", "gru", "mingru", "lnlstm", leaky], ids=str)
def test_any_cell_trains_and_runs_the_same_without_torch(cell):
    model = train(FOX * 20, cell=cell, hidden=40, steps=60, valid=io.StringIO(FOX * 3))
    assert model.training["valid_loss"] < 0.5
    assert model.evaluate(io.StringIO(FOX * 3))["loss"] == pytest.approx(
        model.training["valid_loss"], abs=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hiden": 3}, "no option --hiden. Did you mean --hidden"),
        ({"dropout": 1}, "--dropout must be 0, or"),
        ({"hidden": 0}, "--hidden must be a whole number from 1"),
        ({"hidden": 10**9}, "--hidden must be"),
        ({"steps": 1.5}, "--steps must be a whole number"),
        ({"minutes": math.nan}, "--minutes must be a number above 0"),
        ({"minutes": 1, "steps": 5}, "only one of --minutes and --steps"),
        ({"valid": "a.txt", "valid_fraction": 0.1}, "only one of --valid and --valid-fraction"),
        ({"valid_fraction": 1}, "below 1"),
        ({"tokens": "syllable"}, "char, word or bpe"),
        ({"device": "tpu"}, "auto, cpu, cuda, mps"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ElmanError, match=message):
        train(FOX * 20, **options)


def test_an_absent_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ElmanError, match=r"--device cuda.*no such device.*--device cpu"):
        train(FOX * 20, device="cuda")


def test_a_short_run_on_real_text_beats_letter_pairs(data_dir):
    path = data_dir / "tinyshakespeare" / "input.txt"
    model = elman.train("text", path, steps=200, hidden=64, threads=1, progress=False)
    assert model.training["valid_loss"] < 2.2  # a bigram model scores about 2.5
    assert model.training["baseline"]["valid_loss"] < 1.8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_model_trained_on_a_gpu_runs_on_the_cpu():
    model = train(FOX * 200, device="cuda", hidden=64, steps=100, dropout=0.1, valid=io.StringIO(FOX * 3))
    assert model.training["valid_loss"] < 0.2
    assert model.evaluate(io.StringIO(FOX * 3))["loss"] == pytest.approx(
        model.training["valid_loss"], abs=0.02
    )
