"""Each task's model can be probed, and the loss that the probes see is the one that `evaluate` gives."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from images import COLOURS, draw, save_encoder, tiny_resnet

import elman

WORDS = ["the", "red", "fox", "Ran", "to", "12", "hens", "."]


def sentences(count=40):
    random = np.random.default_rng(0)
    return [random.choice(WORDS, random.integers(3, 9)).tolist() for _ in range(count)]


def table():
    x = np.random.default_rng(0).standard_normal(160)
    return pd.DataFrame({"x": x, "y": 50 + 10 * np.roll(x, 2) + np.arange(160) % 4})


def trained(task, data, **options):
    return elman.train(task, data, progress=False, **{"steps": 3, "hidden": 8, "layers": 1} | options)


def losses(model, data, **options):
    """The loss of every answer, each with all of its past; and the whole probe's result."""
    subject = model.subject(data(), **options)
    batch = subject.batch(subject.scored, 1000)
    with torch.no_grad():
        each = subject.loss(subject.run(subject.steps.values[batch.indices], batch), batch).numpy()
    result = json.loads(json.dumps(model.probe(data(), window=6, **options), allow_nan=False))
    assert result["gradient"]["norm"][1] > 0
    assert result["item"]["peak"] > 0
    return each, result


@pytest.mark.parametrize("options", [{"tokens": "bpe", "cell": "transformer"}, {"tokens": "word"}], ids=str)
def test_text(options):
    text = "\n".join(map(" ".join, sentences()))
    model = trained("text", io.StringIO(text), **options)
    each, _ = losses(model, lambda: io.StringIO(text))
    assert each.mean() == pytest.approx(model.evaluate(io.StringIO(text))["loss"], rel=1e-4)
    item = model.probe(io.StringIO(text), item="fox", to="hens", window=4)["item"]
    assert (item["item"].strip(), item["to"].strip()) == ("fox", "hens")


def test_regress():
    model, data = trained("regress", table(), target="y"), table() + 0.5
    each, result = losses(model, lambda: data)
    assert each.mean() == pytest.approx(model.evaluate(data)["scaled_mse"], rel=1e-4)
    assert list(result["recall"]["kinds"]) == ["x"]


def test_forecast_also_with_a_short_history():
    model, data = (
        trained("forecast", table(), target="y", horizon=3, window=16, quantiles="0.1,0.9"),
        table() + 0.5,
    )
    each, _ = losses(model, lambda: data)
    assert each.mean() == pytest.approx(model.evaluate(data)["scaled_mae"], rel=1e-4)
    subject = model.subject(data)
    short, batch = subject.truncated(subject.batch(subject.scored[:1], 1000), 2)
    loss = short.loss(short.run(short.steps.values[batch.indices], batch), batch).item()
    forecast = model.predict(data[-3 - 2 * subject.rows_a_step : -3])["y"].to_numpy()
    assert loss * model.bundle.arrays["scale"][0] == pytest.approx(
        np.abs(forecast - data["y"][-3:]).mean(), rel=1e-4
    )


@pytest.mark.parametrize("tokens", ["word", "char", None])
def test_classify(tokens):
    series = [np.random.default_rng(row).standard_normal((5 + row % 4, 2)) for row in range(40)]
    inputs = list(map(" ".join, sentences())) if tokens else series
    data = [(one, "ab"[row % 2]) for row, one in enumerate(inputs)]
    model = trained("classify", data, **({"tokens": tokens} if tokens else {}))
    each, result = losses(model, lambda: data)
    answers = model.predict(inputs)
    right = answers["label"] == [label for _, label in data]
    np.testing.assert_allclose(
        np.exp(-each), np.where(right, answers["probability"], 1 - answers["probability"]), atol=1e-5
    )
    assert result["gradient"]["any_path"][-1] > result["gradient"]["norm"][-1]  # the head pools every step
    if tokens:
        assert "".join(result["units"]["text"]).strip() in [
            text.lower() if tokens == "word" else text for text in inputs
        ]


def test_tag():
    data = [[(word, "ab"[len(word) % 2]) for word in one] for one in sentences()]
    model = trained("tag", data, layers=2)
    each, result = losses(model, lambda: data)
    answers = model.predict(sentences())
    right = answers["tag"] == [tag for one in data for _, tag in one]
    np.testing.assert_allclose(
        np.exp(-each), np.where(right, answers["probability"], 1 - answers["probability"]), rtol=1e-4
    )
    assert result["gradient"]["any_path"] is None


@pytest.mark.parametrize("attention", ["dot", "none"])
def test_translate(attention):
    data = [(" ".join(one), " ".join(one[:3])) for one in sentences()]
    model = trained("translate", data, attention=attention, source_tokens="word", target_tokens="word")
    each, result = losses(model, lambda: data)
    assert each.mean() == pytest.approx(model.evaluate(data, beam=1)["loss"], rel=1e-4)
    assert result["gradient"]["any_path"] is not None


def test_caption(tmp_path):
    encoder = save_encoder(tmp_path / "encoder", tiny_resnet())
    rows = [
        (draw(tmp_path / f"{colour}{seed}.png", colour, seed), f"a {colour} ball on grey")
        for seed in range(2)
        for colour in COLOURS
    ]
    data = pd.DataFrame(rows, columns=["image", "caption"])
    model = trained("caption", data, encoder=encoder, tokens="word")
    each, _ = losses(model, lambda: data, encoder=encoder)
    assert each.mean() == pytest.approx(model.evaluate(data, encoder=encoder, beam=1)["loss"], rel=1e-4)
