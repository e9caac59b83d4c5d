"""What the first release wrote, for the tasks that read text. `scores.json` holds what that release gave."""

import json
import shutil
from pathlib import Path

import pytest
from repetitive_data import repetitive

import elman

VERSION1 = Path(__file__).parent / "version1"
SCORES = json.loads((VERSION1 / "text_tasks" / "scores.json").read_text())


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("task", SCORES)
def test_a_checkpoint_ends_as_the_unbroken_run_did(task):
    shutil.copy(VERSION1 / "text_tasks" / f"{task}.elman.checkpoint", ".")
    data, options = repetitive(task)
    model = elman.train(task, data, output=f"{task}.elman", resume=True, progress=False, **options)
    assert model.training["valid_loss"] == pytest.approx(SCORES[task]["valid_loss"], abs=1e-4)
    assert model.curve[-1]["loss"] == pytest.approx(SCORES[task]["loss"], abs=1e-4)


@pytest.mark.parametrize("task", SCORES)
def test_a_model_has_its_baseline_until_it_is_saved_again(task, caplog):
    model = elman.load(
        VERSION1 / f"{ {'text': 'subwords', 'classify': 'classify_text'}.get(task, task) }.elman"
    )
    data, classes = repetitive(task)[0], model.info().get("classes")
    if task == "classify":
        data = [(line, classes[label == "a"]) for line, label in data]
    if task == "tag":
        data = [[(word, classes[len(word) % 2]) for word, _ in sentence] for sentence in data]
    options = {"encoder": "encoder"} if task == "caption" else {}
    baseline = model.evaluate(data, **options)["baseline"]
    assert {name: baseline[name] for name in SCORES[task]["baseline"]} == pytest.approx(
        SCORES[task]["baseline"]
    )
    assert "--train" not in caplog.text
    model.save("again.elman")
    elman.load("again.elman").evaluate(data, **options)
    assert "--train" in caplog.text
