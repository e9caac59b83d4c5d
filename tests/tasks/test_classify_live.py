"""Causal classifiers, and sound: predict, streams and exports give the same probabilities."""

import json
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile
from c_models import Compiled
from commands import command
from scipy.signal import stft

import elman
from elman.data.features import SoundFeatures

QUICK = {"hidden": 8, "threads": 1, "progress": False, "causal": True}


def chirp(rate, rising, seed):
    draw = np.random.default_rng(seed)
    t = np.arange(int(rate * draw.uniform(0.1, 0.2))) / rate
    hertz = np.linspace(*(400, 2000)[:: 1 if rising else -1], len(t)) * draw.uniform(0.8, 1.2)
    return (draw.uniform(0.05, 0.5) * np.sin(2 * np.pi * hertz.cumsum() / rate)).astype(np.float32)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for at in range(40):
        rate, suffix, channels = [(8000, "wav", 1), (22050, "flac", 2), (16000, "ogg", 1)][at % 3]
        path = folder / ("down", "up")[at % 2] / f"{at}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, np.tile(chirp(rate, at % 2, at)[:, None], channels), rate)
    (folder / "up" / "notes.txt").write_text("no sound")
    return elman.train("classify", folder, steps=60, learning_rate=0.02, **QUICK)


@pytest.fixture(scope="module")
def table():
    draw, rows = np.random.default_rng(0), np.arange(240)
    frame = pd.DataFrame(
        {"run": rows // 8, "flow": draw.normal(size=240), "mode": draw.choice(["on", "off"], 240)}
    )
    frame["latitude"], frame["label"] = 51.5 + draw.normal(size=240) / 1e6, rows // 8 % 3
    frame.loc[rows % 5 == 0, "flow"] = frame.loc[rows % 7 == 1, "mode"] = None
    return frame, elman.train("classify", frame, id="run", steps=5, ensemble=2, **QUICK)


def streamed(capsys, monkeypatch, model, path, text, *flags):
    model.save(path / "a.elman")
    (path / "in").write_text(text)
    with open(path / "in") as file:
        monkeypatch.setattr(sys, "stdin", file)
        return [*map(json.loads, command(capsys, "stream", path / "a.elman", *flags).out.splitlines())]


def test_the_spectra_are_scipy_s():
    features, samples = SoundFeatures(16000, [], 1), chirp(16000, True, 0)
    spectra = np.abs(stft(samples, nperseg=512, boundary="zeros")[2].T) ** 2
    got = features.scaled(samples[:, None])
    wanted = np.log(spectra[: len(got), : len(features.filters)] @ features.filters + features.floor)
    np.testing.assert_allclose(got, wanted, atol=1e-2)


def test_clips_of_any_format_and_rate_are_classified(sound, tmp_path, caplog):
    for at in range(10):
        soundfile.write(
            tmp_path / f"{('down', 'up')[at % 2]}_{at}.wav", chirp(44100, at % 2, 100 + at), 44100
        )
    figures = sound.evaluate(tmp_path)
    assert (figures["accuracy"], figures["unit"], sound.info()["sample_rate"]) == (1, "clips", 8000)
    assert "the start of its name" in caplog.text
    assert sound.predict(tmp_path / "up_1.wav")["label"].tolist() == ["up"]
    assert sound.predict([chirp(8000, False, 7), np.zeros(3)])["label"][0] == "down"
    for read in (sound.predict, sound.stream().feed):
        with pytest.raises(elman.ElmanError, match="32768"):
            read(np.full(500, 9000, np.int16))


def test_sound_streams_as_raw_samples(sound):
    samples, stream = chirp(8000, True, 50), sound.stream()
    outputs = np.vstack([*map(stream.feed, np.array_split(samples[:-1], 7)), stream.step(samples[-1])])
    for end in (300, len(samples)):
        np.testing.assert_allclose(outputs[end - 1], sound.predict_proba(samples[:end]).iloc[0], atol=1e-4)


def test_a_table_streams_with_its_gaps_and_ids(table, tmp_path, capsys, monkeypatch):
    frame, model = table
    wanted, stream = model.predict_proba(frame).to_numpy(), model.stream()
    steps = [stream.step(row) for row in frame[:8].to_dict("records")]
    np.testing.assert_allclose(steps[4], model.predict_proba(frame[:5]).iloc[0], atol=1e-5)
    np.testing.assert_allclose(model.streams(2).feed([frame[:8], frame[8:16]])[:, -1], wanted[:2], atol=1e-5)
    mixed = frame.iloc[np.arange(16).reshape(2, 8).T.ravel()]
    lines = streamed(capsys, monkeypatch, model, tmp_path, mixed.to_csv(index=False))
    np.testing.assert_allclose([[*line["output"].values()] for line in lines[-2:]], wanted[:2], atol=1e-5)
    assert lines[-1]["label"] == wanted[1].argmax()
    moved = model.predict_proba(frame.assign(latitude=frame["latitude"] + 1e-6))
    assert np.abs(moved.to_numpy() - wanted).max() > 1e-3  # float32 alone would lose that


@pytest.mark.parametrize("tokens", ["word", "char"])
def test_a_text_streams_in_pieces(tokens, tmp_path, capsys, monkeypatch):
    pairs = [
        (f"The {a} café was {b} today", b) for a in ("old", "new", "red") * 2 for b in ("good", "not good")
    ]
    model = elman.train("classify", pairs, valid=pairs, tokens=tokens, steps=5, **QUICK)
    wanted = model.predict_proba(["The café was not", "The café was not goodish"]).to_numpy()
    first, later = model.stream(), model.stream()
    first.feed("The café ")
    later.state = first.state
    got = [later.feed("was not")[-1], later.feed(" goodish")[-1]]
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    lines = streamed(capsys, monkeypatch, model, tmp_path, "so so\nThe café was not")
    np.testing.assert_allclose([*lines[-1]["output"].values()], wanted[0], atol=1e-5)
    np.testing.assert_allclose(
        model.runtime.run(model.encode("The café was not")[None]), wanted[:1], atol=1e-5
    )


@pytest.mark.parametrize("kind", ["sound", "series", "both ways"])
def test_exports_give_the_probabilities(kind, sound, tmp_path):
    x = np.random.default_rng(0).normal(100, 3, (12, 121, 2)).astype(np.float32)
    if kind == "sound":
        model, x = sound, np.stack([chirp(8000, at, at)[:700, None] for at in range(2)])
    else:
        options = QUICK | {"causal": kind == "series", "ensemble": 2}
        model = elman.train("classify", (x, np.arange(12) % 3), steps=3, **options)
    wanted = model.predict_proba(x)
    model.export(tmp_path / "a.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["y"], {"x": x})
    np.testing.assert_allclose(y, wanted, atol=1e-4)
    if kind != "both ways":
        np.testing.assert_allclose(Compiled(model, tmp_path).process(x)[:, -1], wanted, atol=1e-4)
