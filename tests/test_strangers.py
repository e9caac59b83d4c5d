"""What a model file with a true checksum must not be able to do. The fuzzers look for more."""

import copy
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from fuzzers.commands import TASKS, command, originals, uses
from fuzzers.sealing import seal
from random_networks import CELLS, bare, dense

import elman
from elman.runtime import memory_budget
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network
from elman.tasks import as_model

CLEAR = "\x1b[2J"


def changed(name, change, folder):
    """Each command's arguments for one of the tiny models, after `change(description, arrays)`."""
    description, arrays, _ = copy.deepcopy(originals()[name])
    change(description, arrays)
    seal(folder / "a.elman", description, arrays)
    return uses(name, folder / "a.elman", folder)[0]


def put(path, value):
    def change(description, arrays):
        if path in arrays:
            arrays[path] = value(arrays[path])
            return
        *holders, key = path.split(".")
        settings = description["settings"]
        for holder in holders:
            settings = settings[holder]
        settings[key] = value

    return change


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("classify_series", "channels.segment", 2**31, "must read rows of 4294967296, but reads rows of 2"),
        ("classify_series", "classes", ["up"], "head must give 1 values, but gives 2"),
        ("classify_series", "classes", ["up", ["down"]], r"classes has a wrong value .*str.*array"),
        ("classify_series", "arrays.baseline.classes", lambda a: a + 5, "baseline does not fit"),
        ("classify_text", "arrays.embedding", lambda a: a[1:], r"floats \[37, any\], but has float32 \[36"),
        ("classify_text_table", "columns.layout", "wide", "columns do not fit"),
        ("tag", "lexicon.characters", list("abcdefg"), "speller must read 8 tokens, but reads 5"),
        ("tag", "lexicon", {"words": []}, "lexicon has a wrong value .*missing.*characters"),
        ("tag", "tags", ["A", "B", "\ud800"], "tags has a wrong value .*surrogates"),
        ("subwords", "arrays.ngram.2.counts", lambda a: a[1:], r"ngram.2.counts, of whole numbers \[9\]"),
        ("forecast", "geometry.lookback", 70_000, "array private.ridge"),
        ("forecast", "geometry.horizon", 10_001, "sizes of its window"),
        ("forecast", "frequency.step", 1e308, "frequency"),
        ("regress", "arrays.mean", lambda a: a.astype(np.complex64), "array mean, of floats"),
        ("translate", "decoder.room.ratio", float("nan"), "limit on an output's length"),
        ("caption", "arrays.reader.places", lambda a: a[:3], "1 or 16 regions"),
    ],
)
def test_a_part_that_does_not_fit_is_named(name, path, value, message, tmp_path):
    status, results, notices = command(*changed(name, put(path, value), tmp_path)["eval"])
    assert (status, results) == (2, "")
    assert re.search(f"not a usable {originals()[name][0]['task']} model: .*{message}", notices)


@pytest.mark.parametrize("name", ["classify_text_table", "forecast", "regress", "tag", "translate"])
def test_settings_from_a_later_release_are_passed_over(name, tmp_path):
    def add(description, arrays):
        for part in ("pieces", "columns", "geometry", "frequency", "lexicon", "baseline", "decoder"):
            description["settings"].get(part, {})["later"] = [1]
        arrays["arrays.later"] = np.zeros(3)

    before = command(*changed(name, lambda *_: None, tmp_path)["predict"])
    assert before[0] == 0
    assert command(*changed(name, add, tmp_path)["predict"]) == before


def test_a_terminal_is_shown_control_codes_and_a_pipe_is_given_them(tmp_path):
    lines = changed("tag", put("tags", [CLEAR + tag for tag in "ABC"]), tmp_path)
    assert "\\x1b[2J" in command(*lines["predict"])[1]
    assert CLEAR in command(*lines["predict"], terminal=False)[1]
    assert "\\x1b[2J" in command(*changed("text", put("tokens", CLEAR), tmp_path)["info"])[1]
    lines = changed(
        "text", lambda d, a: d.update(vocabulary=[f"{CLEAR}{n}\ud800" for n in range(5)]), tmp_path
    )
    status, results, notices = command(*lines["generate"])
    assert status == 0
    assert "\\x1b[2J" in results
    assert "unknown character, \\x1b[2J0\\ud800" in notices
    assert command(*lines["generate"], terminal=False)[0] == 0


def test_deep_nesting_is_damage(tmp_path):
    deep = json.loads("[" * 200 + "]" * 200)
    status, _, notices = command(*changed("text", put("training", {"x": deep}), tmp_path)["info as JSON"])
    assert status == 2
    assert "damaged file" in notices


def test_what_cannot_fit_in_memory_is_refused_before_it_is_allocated(monkeypatch):
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: 2**30)
    model = as_model(Bundle("layer", Network((*bare(CELLS["gru"], 1, 1).layers, dense(1, 2**16)))))
    assert model.predict(np.zeros((3, 1))).shape == (3, 2**16)
    with pytest.raises(elman.ElmanError, match=r"needs 24\.\d GiB of memory, and there is 1\.0"):
        model.predict(np.zeros((100_000, 1)))
    wide = Network((dense(1, 2**17), *bare(CELLS["gru"], 2**17, 1).layers))
    with pytest.raises(elman.ElmanError, match="too wide to probe"):
        as_model(Bundle("layer", wide)).probe(np.zeros((1000, 1)))


def test_a_model_opens_only_an_encoder_that_the_user_has_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ELMAN_CACHE", str(tmp_path / "cache"))
    uses("caption", None, tmp_path)
    folder, bundle = TASKS / "caption_encoder", elman.load(TASKS / "caption.elman").bundle
    recorded = bundle.settings["encoder"] | {"name": str(folder)}
    model = as_model(replace(bundle, settings=bundle.settings | {"encoder": recorded}))
    with pytest.raises(elman.ElmanError, match="has not been used on this machine"):
        model.predict(tmp_path / "0.png")
    named = model.predict(tmp_path / "0.png", encoder=folder)
    assert model.predict(tmp_path / "0.png").equals(named)
