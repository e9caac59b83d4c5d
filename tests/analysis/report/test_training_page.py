from pathlib import Path

import pytest

from elman.analysis.report.training import training_reporter

RUN = {"ended": "finished", "steps": 10, "best_step": 10, "epochs": 1.0, "valid_loss": 1.5}
CURVE = [{"step": 10, "seconds": 1.0, "loss": 2.0, "valid_loss": 1.5, "learning_rate": 0.01}]


def scored(ours, theirs):
    baseline = {"name": "plain", "accuracy": theirs}
    return {"figures": {"accuracy": ours, "count": 40, "unit": "texts", "baseline": baseline}}


@pytest.mark.parametrize(
    ("task", "record", "words"),
    [
        (
            "classify",
            scored(0.925, 1.0),
            "loses to the plain baseline: its validation accuracy is 0.9250, against 1.0000.",
        ),
        ("classify", scored(1.0, 1.0), "ties with the plain baseline"),
        (
            "text",
            {"baseline": {"name": "5-gram", "valid_loss": 1.6}},
            "beats the 5-gram baseline: its validation loss",
        ),
    ],
)
def test_the_page_names_its_files_and_says_who_wins(task, record, words, tmp_path):
    facts = {
        "task": task,
        "cell": "gru",
        "layers": 1,
        "hidden": 8,
        "parameters": 99,
        "training": RUN | record,
    }
    training_reporter(tmp_path / "run.html", ["a.txt", tmp_path / "b.txt"])(
        facts, CURVE, Path("kept/m.elman")
    )
    page = (tmp_path / "run.html").read_text("utf-8")
    assert words in page
    assert f"Training a {task} model on a.txt and b.txt" in page
    assert "m.elman: gru, 1 x 8 units" in page


@pytest.mark.parametrize(
    ("best_step", "last", "advised"), [(3, 1.8, True), (3, 1.51, False), (8, 1.8, False)]
)
def test_overfitting_is_suggested_only_after_a_clear_rise(best_step, last, advised, tmp_path):
    training = RUN | scored(0.9, 0.8) | {"best_step": best_step}
    facts = {
        "task": "classify",
        "cell": "gru",
        "layers": 1,
        "hidden": 8,
        "parameters": 99,
        "training": training,
    }
    training_reporter(tmp_path / "run.html")(facts, [CURVE[0] | {"valid_loss": last}])
    assert ("--dropout" in (tmp_path / "run.html").read_text("utf-8")) == advised
