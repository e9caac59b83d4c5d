"""Files in format 2, which every later release must open. `answers.json` holds what the release that wrote them gave.

To make the files of a new format, copy this file with another folder, and run it.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_tasks import tiny
from whole_networks import CAUSAL

import elman
from elman.training.trainer import Trainer

FOLDER = Path(__file__).with_name("version2")
ROWS = np.sin(np.arange(600.0)).reshape(200, 3)
SENTENCES = ["red fox ran", "over the hill and slept"]
TASKS = {
    "text": {},
    "classify": {"causal": True},
    "tag": {"causal": True},
    "regress": {},
    "forecast": {},
    "translate": {},
}
# What each model is asked, and what its stream reads.
USES = {
    "text": (lambda model: model.score(SENTENCES), "the fox"),
    "classify": (lambda model: model.predict_proba(SENTENCES), "the fox"),
    "tag": (lambda model: model.predict_proba([one.split() for one in SENTENCES]), ["the", "fox"]),
    "regress": (lambda model: model.stream().feed(ROWS[:4, :1]), ROWS[:2, :1]),
    "forecast": (lambda model: model.stream().feed(ROWS[:4, :2]), ROWS[:2, :2]),
    "translate": (lambda model: model.predict(SENTENCES, n_best=1)["score"], None),
    "network": (lambda model: model.predict(ROWS[:9]), ROWS[:2]),
    "int8": (lambda model: model.predict(ROWS[:9]), ROWS[:2]),
}


def trained(task, folder, **more):
    data, options = tiny(task, folder)
    options |= TASKS[task] | {"steps": 4, "threads": 1, "device": "cpu", "progress": False}
    return elman.train(task, data, output=folder / f"{task}.elman", **options | more)


@pytest.fixture(scope="module")
def answers():
    return json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("name", USES)
def test_a_model_answers_and_a_saved_stream_carries_on(name, answers):
    model, (ask, inputs) = elman.load(FOLDER / f"{name}.elman"), USES[name]
    assert_allclose(np.asarray(ask(model), float), answers[name]["answer"], atol=1e-4)
    if inputs is not None:
        stream = model.stream()
        stream.state = answers[name]["state"]
        assert_allclose(stream.feed(inputs), answers[name]["next"], atol=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_a_checkpoint_ends_as_the_unbroken_run_did(task, answers, tmp_path):
    shutil.copy(FOLDER / f"{task}.elman.checkpoint", tmp_path)
    with mock.patch.object(Trainer, "update", autospec=True, side_effect=Trainer.update) as step:
        model = trained(task, tmp_path, resume=True)
    assert step.call_count == 3
    assert model.curve[-1]["loss"] == pytest.approx(answers[task]["loss"], abs=1e-3)


def write_files(folder):
    found, update = {name: {} for name in USES}, Trainer.update
    for task in TASKS:

        def keeping(*args, checkpoint=folder / f"{task}.elman.checkpoint"):
            if checkpoint.exists():  # as it is after the first step
                shutil.copy(checkpoint, FOLDER)
            return update(*args)

        with mock.patch.object(Trainer, "update", keeping):
            found[task]["loss"] = trained(task, folder).curve[-1]["loss"]
        shutil.copy(folder / f"{task}.elman", FOLDER)
    for name, net in {"network": CAUSAL["a TCN"](), "int8": CAUSAL["mean and max pooling"]()}.items():
        elman.save(net, FOLDER / f"{name}.elman", example=net.inputs(1, 5))
    elman.load(FOLDER / "int8.elman").quantize().save(FOLDER / "int8.elman")
    for name, (ask, inputs) in USES.items():
        model = elman.load(FOLDER / f"{name}.elman")
        found[name]["answer"] = np.asarray(ask(model), float).tolist()
        if inputs is not None:
            (stream := model.stream()).feed(inputs)
            found[name] |= {"state": stream.state, "next": stream.feed(inputs).tolist()}
    (FOLDER / "answers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch))
