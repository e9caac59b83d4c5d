import csv
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sacrebleu
import torch
from browser import open_page
from commands import command
from images import COLOURS, draw, save_encoder, tiny_resnet

import elman
from elman.errors import ElmanError
from elman.tasks.caption.examples import bare, natural
from elman.tasks.caption.saved import deranged
from elman.training.ranks import Ranks, among

VERSION1 = Path(__file__).parent / "version1"
SMALL = {"hidden": 24, "dropout": 0, "learning_rate": 0.01, "tokens": "word", "progress": False}


def album(folder, seeds):
    """A table of two captions for each image, and a ball of each colour for each seed."""
    rows = []
    for seed in seeds:
        for colour in COLOURS:
            name = f"{folder.name}/{colour}{seed}.png"
            draw(folder.parent / name, colour, seed)
            rows += [(name, f"A {colour} ball lies on grey ."), (name, f"A {colour} ball lies on grey")]
            rows.append(rows[-2])
    pd.DataFrame(rows, columns=["image", "caption"]).to_csv(table := folder.with_suffix(".csv"), index=False)
    return table


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("captions")
    save_encoder(root / "encoder", tiny_resnet())
    album(root / "train", range(10))
    album(root / "test", range(20, 22))
    return root


def train(root, **options):
    return elman.train("caption", root / "train.csv", **SMALL | {"encoder": root / "encoder"} | options)


@pytest.fixture(scope="module")
def model(root):
    return train(root, steps=100, output=root / "model.elman")


WANTED = [f"A {colour} ball lies on grey." for colour in [*COLOURS] * 2]


def test_new_images_get_their_captions_from_the_file_alone(model, root):
    frame = elman.load(model.path).predict(root / "test.csv")
    assert list(frame.columns) == ["image", "caption"]
    assert frame["image"].tolist() == [f"test/{colour}{seed}.png" for seed in (20, 21) for colour in COLOURS]
    assert frame["caption"].tolist() == WANTED


@pytest.mark.parametrize(
    "options",
    [{"condition": "init"}, {"condition": "step", "cell": "gru"}, {"cell": "transformer", "layers": 1}],
    ids=str,
)
def test_the_image_gets_through_in_every_way(options, root):
    assert train(root, steps=100, **options).predict(root / "test.csv")["caption"].tolist() == WANTED


def test_eval_scores_all_references_and_the_wrong_images(model, root):
    rows = [
        ("red20", "The RED ball lies on sand ."),
        ("red20", "A red ball lies , I think"),
        ("blue20", "A blue ball lies on grey!"),
        ("green20", "one green ball lies on grey"),
    ]
    frame = pd.DataFrame(
        [(root / f"test/{name}.png", text) for name, text in rows], columns=["image", "caption"]
    )
    outputs = [f"a {colour} ball lies on grey" for colour in ("red", "blue", "green")]
    references = [
        ["the red ball lies on sand", "a blue ball lies on grey", "one green ball lies on grey"],
        ["a red ball lies i think", None, None],
    ]
    figures = model.evaluate(frame)
    assert (figures["count"], figures["captions"], figures["exact_match"]) == (3, 4, pytest.approx(1 / 3))
    assert figures["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, references).score)
    (wrong,) = figures["other_baselines"]
    swapped = [outputs[row] for row in deranged(3)]
    assert wrong["bleu"] == pytest.approx(sacrebleu.corpus_bleu(swapped, references).score)
    assert wrong["bleu"] < figures["bleu"]
    assert wrong["loss"] > figures["loss"]
    assert wrong["exact_match"] == 0


def test_the_baseline_copies_from_images_that_look_alike(model, root):
    assert model.evaluate(root / "test.csv")["baseline"]["exact_match"] == 1


@pytest.mark.parametrize("count", [2, 3, 50])
def test_no_image_is_its_own_wrong_image(count):
    others = deranged(count)
    assert sorted(others) == list(range(count))
    assert not (others == np.arange(count)).any()


def prepared(root, data, **options):
    return elman.CaptionModel.prepare(
        data,
        elman.CaptionModel.training_options(
            encoder=root / "encoder", steps=1, dropout=0, hidden=8, **options
        ),
        np.inf,
    )


def test_a_image_and_its_copies_stay_together(root, tmp_path):
    shutil.copytree(root / "train", tmp_path / "train")
    job = prepared(root, [root / "train.csv", shutil.copy(root / "train.csv", tmp_path)], valid_fraction=0.25)
    assert (len(job.train), len(job.valid)) == (30, 10)
    assert not set(job.train.inputs.keys) & set(job.valid.inputs.keys)
    assert {len(captions) for captions in job.valid.references} == {6}


def test_the_losses_of_several_processes_add_up(root):
    job, parts = prepared(root, root / "train.csv"), []
    for rank in range(3):
        with among(Ranks(rank, 3)):
            parts.append(job.loss(0, None)[0])
    torch.testing.assert_close(sum(parts), job.loss(0, None)[0])


def test_info_counts_what_was_trained(root):
    job = prepared(root, root / "train.csv", layers=2, condition="step")
    facts = elman.CaptionModel(job.bundle()).info()
    assert facts["parameters"] == sum(weight.numel() for weight in job.network.parameters())
    assert (facts["layers"], facts["condition"], facts["encoder"][:13]) == (2, "step", "from a folder")


def test_predict_takes_images_and_folders_and_names_what_it_cannot_read(
    model, root, tmp_path, capsys, caplog, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    name = "=1+<script>alert(1)<&>.png"
    draw(tmp_path / name, "blue", 20)
    draw(tmp_path / "more/a.png", "red", 20)
    (tmp_path / "more/b.jpg").write_text("no image")
    printed = command(capsys, "predict", model.path, name, "more", "--report", "page.html")
    assert list(csv.reader(io.StringIO(printed.out))) == [
        ["image", "caption"],
        ["'" + name, "A blue ball lies on grey."],
        ["more/a.png", "A red ball lies on grey."],
        ["more/b.jpg", ""],
    ]
    assert "more/b.jpg is not an image" in caplog.text
    assert "more/b.jpg is not an image" in command(capsys, "predict", model.path, "more/b.jpg", status=2).err
    seen = open_page("page.html", width=390)
    assert (seen.problems, seen.pictures) == ([], 2)
    assert all(text in seen.text for text in (name, "A red ball lies on grey.", "more/b.jpg"))


def test_the_n_best_come_in_order(model, root):
    frame = model.predict(root / "test/red20.png", n_best=3)
    assert frame["rank"].tolist() == [1, 2, 3]
    assert frame["score"].is_monotonic_decreasing
    assert (frame["caption"][0], frame["caption"].nunique()) == (WANTED[0], 3)


def test_another_encoder_is_noticed(model, root, tmp_path, capsys):
    other = save_encoder(tmp_path, tiny_resnet(), image_mean=0)
    for name in ("predict", "eval"):
        printed = command(capsys, name, model.path, root / "test.csv", "--encoder", other, status=2)
        assert "has other weights or settings" in printed.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": "always"}, "--condition must be one of init, step, attend"),
        ({"encoder": "/no/such/folder"}, "there is no folder"),
        ({"valid": pd.DataFrame({"image": ["gone.png"], "caption": ["A"]})}, "no image at gone.png"),
    ],
)
def test_a_mistake_is_named(options, message, root):
    with pytest.raises(ElmanError, match=message):
        train(root, steps=1, **options)


def test_every_part_of_a_model_file_is_checked(model, root):
    bundle = model.bundle
    own = [name for name in bundle.arrays if not name.startswith("decoder.")]
    damaged = [replace(bundle, arrays=bundle.arrays | {name: bundle.arrays[name][..., 1:]}) for name in own]
    damaged += [replace(bundle, settings=bundle.settings | {name: {}}) for name in ("encoder", "decoder")]
    assert len(damaged) == 7
    for one in damaged:
        with pytest.raises(ElmanError, match="not a usable caption model"):
            elman.CaptionModel(one).predict(root / "test")


@pytest.mark.parametrize(
    ("given", "learned", "scored"),
    [
        ("A dog 's ball , red .", "A dog's ball, red.", "a dog's ball red"),
        ('A " No entry " sign ( old ) .', 'A "No entry" sign (old).', "a no entry sign old"),
        ("A T-shirt - size .5", "A T-shirt - size .5", "a t-shirt size 5"),
        ("Où est-il ?", "Où est-il ?", "où est-il"),
        ("एक कुत्ता।", "एक कुत्ता।", "एक कुत्ता"),
    ],
)
def test_captions_are_learned_as_written_and_scored_by_their_words(given, learned, scored):
    assert (natural(given), bare(natural(given))) == (learned, scored)


def test_a_model_file_of_version_1_writes_what_it_did(root):
    images = [root / f"test/{colour}20.png" for colour in COLOURS]
    frame = elman.load(VERSION1 / "caption.elman").predict(
        images, encoder=VERSION1 / "caption_encoder", n_best=1
    )
    assert frame["caption"].tolist() == WANTED[:4]
    np.testing.assert_allclose(frame["score"], [-0.16493, -0.15980, -0.16286, -0.16023], atol=2e-4)


def test_the_real_encoder_tells_a_few_photographs_apart(data_dir, tmp_path, capsys):
    frame = pd.read_csv(data_dir / "flickr8k" / "train.csv").drop_duplicates("image")[:60:15]
    pd.concat([frame] * 2).to_csv(table := tmp_path / "few.csv", index=False)
    data, path = [table, data_dir / "flickr8k"], tmp_path / "few.elman"
    model = elman.train("caption", data, valid=table, steps=80, output=path, **SMALL | {"hidden": 32})
    assert model.info()["encoder"] == "microsoft/resnet-50"
    assert len(model.bundle.settings["encoder"]["revision"]) == 40
    figures = json.loads(command(capsys, "eval", path, *data, "--json").out)
    assert (figures["count"], figures["exact_match"]) == (4, 1)
    assert figures["other_baselines"][0]["exact_match"] == 0
