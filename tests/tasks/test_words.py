"""Word and subword models, and fine-tuning."""

import io
import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import elman
from elman.errors import ElmanError
from elman.models import head
from elman.tasks.text import corpus
from elman.tasks.text.job import read_corpus
from elman.training.ranks import Ranks, among

FOX = "the red fox ran\nthe grey hen sat down\n"
VERSION1 = Path(__file__).parent / "version1"


def train(data, **options):
    size = {} if "init" in options else {"hidden": 16}
    return elman.train("text", io.StringIO(data), **size | {"threads": 1, "progress": False} | options)


def job_for(data, **options):
    torch.manual_seed(0)
    return elman.TextModel.prepare(
        io.StringIO(data), elman.TextModel.training_options(**{"hidden": 16, "steps": 5} | options), math.inf
    )


def loss_on(model, data):
    return model.evaluate(io.StringIO(data))["loss"]


@pytest.fixture(scope="module")
def subwords():
    return train(FOX * 100, tokens="bpe", steps=150, learning_rate=0.03, valid=io.StringIO(FOX * 3))


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    path = tmp_path_factory.mktemp("pretrained") / "fox.elman"
    train(FOX * 20, steps=150, output=path)
    return path


@pytest.mark.parametrize(
    ("tokens", "tie", "tied"),
    [("word", None, True), ("word", False, False), ("char", None, False), ("char", True, True)],
)
def test_a_tied_table_is_trained_and_counted_once(tokens, tie, tied):
    job = job_for(FOX * 20, tokens=tokens, tie=tie)
    facts = elman.TextModel(job.bundle()).info()
    assert facts["tied"] == tied
    assert facts["parameters"] == sum(weight.numel() for weight in job.network.parameters())
    assert job.judge(job.bundle())["loss"] == pytest.approx(job.network.eval() and job.validate(), abs=1e-5)


def test_subwords_work_from_the_file_alone(subwords, tmp_path):
    subwords.save(tmp_path / "m.elman")
    model = elman.load(tmp_path / "m.elman")
    assert model.generate("the red", 7, temperature=0) == " fox ran\nthe grey hen sat"
    assert loss_on(model, FOX * 3) == pytest.approx(subwords.training["valid_loss"], abs=1e-4)
    scores = model.evaluate(io.StringIO("naïve ☃\n"))
    assert (scores["unknown"], scores["count"], scores["unit"]) == (0, 10, "subwords")
    stream = model.stream()
    stream.feed("the red")
    assert model.vocabulary[stream.step(" fox").argmax()] == " ran"


def test_a_blank_at_the_end_of_a_prompt_of_subwords_gets_a_notice(subwords, caplog):
    subwords.generate("the red", 1)
    assert not caplog.text
    subwords.generate("the red ", 1)
    assert "without one at its end" in caplog.text


@pytest.mark.parametrize("option", [{"length": 2.5}, {"length": None}, {"seed": -1}, {"top_k": 1.5}])
def test_generating_takes_whole_numbers(subwords, option):
    with pytest.raises(ElmanError, match="must be a whole number"):
        subwords.generate(**option)


def test_a_prompt_is_one_string(subwords):
    with pytest.raises(ElmanError, match="one string, not a list"):
        subwords.generate(["a", "b"])


def test_fine_tuning_says_where_it_starts_from(pretrained):
    job = elman.TextModel.prepare(
        io.StringIO(FOX * 20),
        elman.TextModel.training_options(init=pretrained, valid=io.StringIO(FOX), steps=1),
        math.inf,
    )
    assert (
        f"loss is {loss_on(elman.load(pretrained), FOX):.3f}. Its vocabulary gains 0 tokens"
        in job.describe()[1]
    )


def test_a_wide_beam_finds_the_likeliest_text(pretrained):
    model = elman.load(pretrained)

    def log_probability(pair):
        scores = model.stream().feed("the " + pair[0])
        return scores[-2, model.vocabulary.index(pair[0])] + scores[-1, model.vocabulary.index(pair[1])]

    best = max(product(model.vocabulary[1:], repeat=2), key=log_probability)
    assert model.generate("the ", 2, beam=100) == "".join(best)
    assert model.generate("the ", 9, beam=1) == model.generate("the ", 9, temperature=0)
    assert model.generate("the ", 0, beam=3) == ""
    with pytest.raises(ElmanError, match="Give either"):
        model.generate(beam=2, top_k=3)


def test_a_stream_of_subwords_waits_for_each_word_to_end(subwords):
    watcher = subwords.watcher()
    items = list(watcher.items("the fox\n é"))  # a character at a time
    assert items == [(1, "the"), (1, " fox"), (1, "\n"), (2, " "), (2, "<0xC3>"), (2, "<0xA9>")]
    assert all(watcher.answer(token, line)["known"] for line, token in items)


def test_subwords_go_through_onnx_with_their_merges(subwords, tmp_path):
    subwords.export(tmp_path / "m.onnx")
    back = elman.import_onnx(tmp_path / "m.onnx")
    assert loss_on(back, FOX) == pytest.approx(loss_on(subwords, FOX), abs=1e-5)


def test_a_subword_model_of_format_1_gives_its_recorded_outputs():
    model, record = (
        elman.load(VERSION1 / "subwords.elman"),
        json.loads((VERSION1 / "subwords.json").read_text()),
    )
    scores = model.stream().feed(record["text"])
    np.testing.assert_allclose(scores.max(1), record["peaks"], atol=1e-4)
    assert [model.vocabulary[best] for best in scores.argmax(1)] == record["predictions"]


def test_a_sampled_softmax_learns_the_true_probabilities(monkeypatch):
    monkeypatch.setattr(head, "_MIN_VOCABULARY", 0)
    data = "".join(f"ask{n} say{n}\n" for n in np.random.default_rng(0).integers(120, size=6000))
    job = job_for(data, tokens="word", dropout=0)
    assert job.loss(0, None)[0] != job.loss(0, None)[0]
    assert job.validate() == job.validate()

    model = train(
        data, tokens="word", hidden=32, steps=400, batch=8, window=16, learning_rate=0.03, dropout=0
    )
    assert model.training["sampled_softmax"] == 160 < len(model.vocabulary)
    assert model.training["valid_loss"] == pytest.approx(math.log(120) / 3, abs=0.15)


def test_embedding_dropout_drops_a_token_everywhere_at_once():
    job = job_for(FOX * 20, tokens="word", embedding_dropout=0.5, dropout=0)
    network, read = job.network, []
    network.backbone.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    tokens = torch.arange(len(job.vocabulary)).repeat(3, 1)
    network(tokens)
    network.eval()(tokens)
    scales = (read[0] / read[1]).mean(-1)  # [3, V]
    assert set(scales.flatten().tolist()) == {0, 2}
    assert (scales == scales[0]).all()


def test_the_regularisers_reach_the_network_and_the_loop():
    job = job_for(FOX * 20, weight_drop=0.3, average=0.2)
    assert (job.network.backbone.weight_drop, job.plan.average) == (0.3, 0.2)
    assert "--weight-drop does nothing" in job_for(FOX * 20, cell="mingru", weight_drop=0.3).describe()[1]


def test_a_full_vocabulary_keeps_the_commonest_and_says_so():
    job = job_for("a a a b b c <unk>\n" * 50, tokens="word", vocab=3, valid=io.StringIO("a b"))
    assert job.vocabulary.tokens == ("<unk>", "a", "b")
    assert "full at 3 (see --vocab), so 100 of them" in job.describe()[1]


@pytest.mark.parametrize("tokens", ["char", "word", "bpe"])
def test_a_corpus_on_disk_in_small_blocks_has_the_tokens_of_the_whole(monkeypatch, tokens):
    monkeypatch.setattr(corpus, "_IN_MEMORY", 100)
    monkeypatch.setattr(corpus, "_BLOCK", 7)
    data = "".join(f"word{n}  {chr(0x4E00 + n % 300)}é\n" for n in range(700))
    _, train, valid = read_corpus(
        io.StringIO(data), elman.TextModel.training_options(tokens=tokens, valid_fraction=0.1), None
    )
    vocabulary = train.vocabulary
    assert len(vocabulary) > 256
    cut = (
        len(data) * 9 // 10 if tokens != "word" else vocabulary.tokenizer.boundary(data, len(data) * 9 // 10)
    )
    assert train[:].tolist() == vocabulary.encode(data[:cut]).tolist()
    assert valid[3:40].tolist() == vocabulary.encode(data[cut:])[3:40].tolist()


@pytest.mark.parametrize("count", [2, 4])
def test_the_ranks_losses_add_up_with_their_states_carried(count):
    job = job_for(FOX * 20, tokens="word", batch=3, window=5, dropout=0)

    def second_loss():
        return job.loss(2, job.loss(1, None)[1])[0].item()

    parts = []
    for rank in range(count):
        with among(Ranks(rank, count)):
            parts.append(second_loss())
    assert sum(parts) == pytest.approx(second_loss(), rel=1e-5)


def test_fine_tuning_grows_the_vocabulary_and_old_entries_keep_their_numbers(pretrained):
    old, new = elman.load(pretrained), "the red fox jümped\n"
    barely = train(new * 30, init=pretrained, steps=1, learning_rate=1e-9)
    assert barely.vocabulary == (*old.vocabulary, *"jmpü")
    assert 0 < loss_on(barely, FOX) - loss_on(old, FOX) < 0.05  # what the new characters take
    tuned = train(new * 30, init=pretrained, steps=150, learning_rate=0.02, hidden=16, cell="lstm")
    assert tuned.generate("the red fox j", 5, temperature=0) == "ümped"


@pytest.mark.parametrize(
    ("tokens", "gained", "cell"), [("word", "café", "transformer"), ("bpe", "é", "lstm")]
)
def test_fine_tuning_keeps_a_tie_a_transformer_and_the_merges(tmp_path, tokens, gained, cell):
    old = train(FOX * 20, tokens=tokens, cell=cell, steps=2, output=tmp_path / "m.elman")
    tuned = train("the café\n" * 50, init=tmp_path / "m.elman", steps=2, output=tmp_path / "m.elman")
    assert tuned.vocabulary == (*old.vocabulary, gained)
    assert (tuned.info()["tied"], tuned.info()["cell"]) == (True, cell)
    assert len(tuned.stream().feed("the red fox")) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 32}, "--hidden 32 conflicts with --init: .*fox.elman has --hidden 16"),
        ({"layers": 2}, "has --layers 1"),
        ({"cell": "gru"}, "has --cell lstm"),
        ({"tokens": "word"}, "has --tokens char"),
        ({"tie": True}, "--tie conflicts .* is not tied"),
        ({"vocab": 5}, "tokens already"),
        ({"init": VERSION1 / "tag.elman"}, "needs a text model, but .* is a tag model"),
        ({"init": "absent.elman"}, "No such file"),
        ({"init": 3}, "path of a model file"),
        ({"embedding_dropout": 1}, "--embedding-dropout must be"),
        ({"weight_drop": -0.1}, "--weight-drop must be"),
        ({"vocab": 1}, "--vocab must be"),
        ({"tie": "no"}, "True or False"),
    ],
)
def test_an_option_that_is_wrong_or_conflicts_with_the_model_is_named(pretrained, options, message):
    with pytest.raises(ElmanError, match=message):
        train(FOX * 20, **{"init": pretrained} | options)
