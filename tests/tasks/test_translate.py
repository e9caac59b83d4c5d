import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import torch
from commands import command

import elman
from elman.analysis.report import attention
from elman.errors import ElmanError
from elman.ops import linear, tanh
from elman.runtime.model_file import Bundle
from elman.training.ranks import Ranks, among

SMALL = {"hidden": 32, "layers": 1, "progress": False}


def spelled_backwards(count, seed=0):
    """Words, and their letters as spaced capitals in reverse."""
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdef", k=draw.randint(2, 6))) for _ in range(count)]
    return [(word, " ".join(word[::-1].upper())) for word in words]


TRAIN, TEST = spelled_backwards(1500), spelled_backwards(60, seed=1)
SOURCES, TARGETS = map(list, zip(*TEST, strict=True))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("translate") / "model.elman"
    with elman.backend("compiled"):
        return elman.train("translate", TRAIN, steps=250, batch=32, learning_rate=0.01, output=path, **SMALL)


def test_it_learns_and_beats_the_baselines(model):
    figures = model.evaluate(TEST)
    assert figures["exact_match"] > 0.85 > 0.3 > figures["baseline"]["exact_match"]
    assert figures["token_accuracy"] > 0.95
    assert figures["baseline"]["name"] == "token for token"
    facts = model.info()
    assert (facts["source_tokens"], facts["tokens"], facts["attention"]) == ("char", "word", "dot")
    assert (facts["encoder_layers"], facts["output_size"]) == (1, len(model.vocabulary))


def test_the_figures_are_those_of_the_predictions_and_add_up_by_length(model):
    targets = [f"{line} A" if at % 3 else line for at, line in enumerate(TARGETS)]
    figures, outputs = model.evaluate((SOURCES, targets)), model.predict(SOURCES)
    assert figures["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [targets]).score)
    assert figures["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, [targets]).score)
    assert sum(group["count"] for group in figures["by_length"]) == figures["count"] == len(TEST)
    assert len(figures["by_length"]) > 2
    for group in figures["by_length"][::2]:
        pairs = zip(SOURCES, targets, strict=True)
        alone = model.evaluate(
            [pair for pair in pairs if group["shortest"] <= len(pair[0]) <= group["longest"]]
        )
        for name in ("loss", "token_accuracy", "bleu", "chrf", "exact_match", "token_error_rate", "count"):
            assert group[name] == pytest.approx(alone[name], rel=1e-4)


def test_an_output_does_not_depend_on_the_other_lines(model):
    together = model.predict(SOURCES, n_best=3)
    for at in (0, 7, 30):
        alone, within = model.predict([SOURCES[at]], n_best=3), together[together.line == at + 1]
        assert alone.output.tolist() == within.output.tolist()
        np.testing.assert_allclose(alone.score, within.score, atol=1e-4)


def test_predict_prints_a_line_for_each_line(model, tmp_path, capsys, caplog):
    (tmp_path / "in.txt").write_text("abc\n\nFED\u2028?\n" + "abc" * 200 + "\nbad\n", encoding="utf-8")
    printed = command(capsys, "predict", model.path, tmp_path / "in.txt", "--beam", 1)
    lines = printed.out.split("\n")
    assert [lines[0], lines[1], *lines[4:]] == ["C B A", "", "D A B", ""]
    assert all(lines[2:4])
    assert "unseen in training: ' ', '?'" in caplog.text
    assert "line 4" in caplog.text


def test_a_line_longer_than_any_in_training_goes_a_sentence_at_a_time(model):
    assert model.predict(["abc. fed. bad."]) == [" ".join(model.predict(["abc.", "fed.", "bad."]))]


def test_n_best_and_the_attention_map(model, tmp_path, capsys, monkeypatch):
    (tmp_path / "in.txt").write_text("abcd\n$a$\n")
    printed = command(
        capsys,
        "predict",
        model.path,
        tmp_path / "in.txt",
        "--n-best",
        2,
        "--length-penalty",
        0,
        "--plot",
        tmp_path / "map.svg",
    )
    rows = [line.split("\t") for line in printed.out.splitlines()]
    assert [row[:2] for row in rows] == [["1", "1"], ["1", "2"], ["2", "1"], ["2", "2"]]
    assert rows[0][3] == "D C B A"
    assert 0 > float(rows[0][2]) > float(rows[1][2])
    assert ">Line 2<" in (tmp_path / "map.svg").read_text(encoding="utf-8")

    maps = []
    monkeypatch.setattr(attention, "attention_plotter", lambda path: maps.extend)
    model.predict(["", "abcd"], plot=tmp_path / "other.svg")
    ((line, source, output, weights),) = [vars(one).values() for one in maps]
    assert (line, source[:-1], output[:-1], weights.shape) == (2, list("abcd"), list("DCBA"), (5, 5))
    np.testing.assert_allclose(weights.sum(1), 1, rtol=1e-5)


def test_the_command_line_from_aligned_files(tmp_path, capsys, caplog):
    texts = {
        "de": ["Ein Hund läuft.", "", "Eine Katze, die schläft.", "x " * 600],
        "en": ["A dog runs.", "Hm.", "A cat, asleep.", "y"],
    }
    files = [tmp_path / name for name in texts]
    for file, lines in zip(files, texts.values(), strict=True):
        file.write_text("\n".join(lines * 4) + "\n", encoding="utf-8")
    out, budget = (
        tmp_path / "m.elman",
        ("--steps", 60, "--hidden", 32, "--layers", 1, "--learning-rate", 0.01),
    )
    said = command(
        capsys,
        "train",
        "translate",
        *files,
        "--valid",
        *files,
        "--tokens",
        "bpe",
        "--attention",
        "none",
        "-o",
        out,
        *budget,
    )
    assert "for a blank source or target: lines 2, 6, 10, 14" in caplog.text
    assert "for a line of 500 tokens or more: lines 4, 8, 12, 16" in caplog.text
    assert elman.load(out).predict(texts["de"][:3]) == ["A dog runs.", "", "A cat, asleep."]
    assert "source words" in said.out
    assert (
        "--attention none"
        in command(capsys, "predict", out, files[0], "--plot", tmp_path / "a.png", status=2).err
    )
    assert "one file at a time" in command(capsys, "predict", out, *files, status=2).err


@elman.cell
def skip(x, h):
    return tanh(linear("n", h) + x)  # its input must be as wide as its state


@pytest.mark.parametrize("cell", ["lstm", skip, "transformer", "feedforward"], ids=str)
def test_the_file_alone_gives_what_the_network_in_training_did(cell, tmp_path):
    options = elman.TranslateModel.training_options(
        cell=cell, hidden=32, layers=1, steps=1, target_tokens="bpe", valid=TEST[:8]
    )
    job = elman.TranslateModel.prepare(TRAIN[:100], options, np.inf)
    elman.TranslateModel(bundle := job.bundle()).save(tmp_path / "m.elman")
    loaded = elman.load(tmp_path / "m.elman")
    figures, wanted = loaded.evaluate(TEST[:8]), bundle.settings["training"]["figures"]
    assert figures["loss"] == pytest.approx(wanted["loss"], rel=1e-4)
    assert figures["chrf"] == wanted["chrf"]
    assert loaded.info()["parameters"] == sum(weight.numel() for weight in job.network.parameters())


def test_the_losses_of_several_processes_add_up():
    options = elman.TranslateModel.training_options(hidden=32, layers=1, steps=1, batch=3, dropout=0)
    job, shares = elman.TranslateModel.prepare(TRAIN[:50], options, np.inf), []
    for rank in range(6):
        with among(Ranks(rank, 6)):
            shares.append(job.loss(0, None)[0])
    torch.testing.assert_close(sum(shares), job.loss(0, None)[0])


def test_the_check_is_of_whole_outputs():
    job = elman.TranslateModel.prepare(
        TRAIN[:50], elman.TranslateModel.training_options(hidden=32, layers=1, steps=1, valid=TEST), np.inf
    )
    outputs = elman.TranslateModel(job.bundle()).predict(SOURCES, beam=1)
    assert job.validate() == pytest.approx(
        1 - sacrebleu.corpus_chrf(outputs, [TARGETS]).score / 100, abs=1e-4
    )


def test_a_source_is_held_out_with_all_its_targets():
    pairs = [(f"w{number}", target) for number in range(200) for target in "ab"]
    job = elman.TranslateModel.prepare(
        pairs, elman.TranslateModel.training_options(hidden=32, layers=1, steps=1), np.inf
    )
    assert len(job.valid) == 40
    assert not set(job.train_pairs.sources) & set(job.valid_pairs.sources)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TEST, {"attention": "yes"}, "--attention must be dot or none"),
        (TEST, {"source_tokens": "letters"}, "--source-tokens must be"),
        (TEST, {"layers": 13}, "from 1 to 12"),
        (TEST[:1], {}, "one pair is too few"),
        ([("a", ""), ("", "b"), (" ", " ")], {}, "every one has a blank source or target"),
    ],
)
def test_mistakes_are_explained(data, options, message):
    with pytest.raises(ElmanError, match=message):
        elman.train("translate", data, steps=1, **options)


def damaged(bundle: Bundle):
    for name, array in bundle.arrays.items():
        yield replace(bundle, arrays=bundle.arrays | {name: array[1:]})
    yield replace(bundle, networks={})
    for part in ("source", "decoder"):
        for name in bundle.settings[part]:
            yield replace(bundle, settings=bundle.settings | {part: bundle.settings[part] | {name: [-1]}})


def test_a_strangers_file_is_checked(model):
    for bundle in damaged(model.bundle):
        with pytest.raises(ElmanError):
            elman.TranslateModel(bundle).predict(["abc"])


def test_a_file_of_format_1_still_gives_its_answers():
    folder = Path(__file__).parent / "version1"
    wanted = json.loads((folder / "translate.json").read_text())
    got = elman.load(folder / "translate.elman").predict(wanted["inputs"], n_best=2)
    assert got["output"].tolist() == wanted["output"]
    np.testing.assert_allclose(got["score"], wanted["score"], atol=1e-4)
