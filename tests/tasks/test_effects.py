import numpy as np
import pytest
import soundfile
from commands import command
from exported import run_c, run_onnx
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import elman

QUICK = {"steps": 1, "hidden": 8, "threads": 1, "progress": False}


def noise(samples, seed=0):
    return lfilter([0.05], [1, -0.8], np.random.default_rng(seed).normal(size=samples))


def overdrive(x):
    return 0.5 * lfilter([0.5], [1, -0.5], np.tanh(40 * x))


def write(folder, dry, wet, name="a"):
    paths = [folder / f"{name}_dry.wav", folder / f"{name}_wet.wav"]
    for path, samples in zip(paths, (dry, wet), strict=True):
        soundfile.write(path, samples, 8000, "FLOAT")
    return paths


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    pair = write(folder := tmp_path_factory.mktemp("effect"), noise(8000), overdrive(noise(8000)))
    options = QUICK | {"steps": 200, "window": 32, "learning_rate": 0.03}
    return elman.train("regress", pair, output=folder / "pedal.elman", **options), pair


def test_it_learns_what_no_filter_can(trained, tmp_path):
    (model, train), dry = trained, noise(3000, 1)
    pair, wet = write(tmp_path, dry, overdrive(dry)), overdrive(dry)
    figures, given = elman.load(model.path).evaluate(pair, train=train), model.predict(pair[0])[:, 0]
    assert figures == model.evaluate(pair)
    assert figures["esr"] == pytest.approx(np.square(given - wet).sum() / np.square(wet).sum(), rel=1e-3)
    assert figures["esr"] < 0.3 * figures["baseline"]["esr"]
    seen = model.evaluate(train)
    assert (seen["trained_on"], seen["validated_on"]) == (7200, 800)


def test_the_filter_finds_a_linear_effect_and_a_latency_is_named(tmp_path, caplog):
    dry = np.random.default_rng(0).normal(0, 0.1, (3000, 2))
    pair = write(tmp_path, dry, np.pad(dry[:, 0] - 0.5 * dry[:, 1], (70, 0))[:3000])
    baseline = elman.train("regress", pair, **QUICK).training["figures"]["baseline"]
    assert (baseline["name"], baseline["esr"] < 1e-4) == ("linear filter", True)
    assert "lag the input by 70 samples" in caplog.text


def test_predict_writes_a_sound_like_its_input(trained, tmp_path, capsys):
    model, out = trained[0], tmp_path / "out.wav"
    dry = np.column_stack([noise(501, 2), noise(501, 3)])
    for rate in (8000, 44_100):  # the second run replaces the first's output
        soundfile.write(tmp_path / "in.flac", dry, rate, "PCM_24")
        command(capsys, "predict", model.path, tmp_path / "in.flac", "-o", out)
        wet, written = soundfile.read(out)
        assert (wet.shape, written) == (dry.shape, rate)
        if rate == 8000:
            assert_allclose(wet[:, 1:], model.predict(dry[:, 1]), atol=1e-4)


def test_a_stream_and_both_exports_agree(trained, tmp_path):
    model, x = trained[0], noise(200).astype(np.float32)[:, None]
    wanted, stream = model.predict(x), model.stream()
    assert_allclose([*stream.feed(x[:150]), *map(stream.step, x[150:])], wanted, atol=1e-5)
    assert_allclose(run_onnx(model, x, tmp_path), wanted, atol=1e-4)
    assert_allclose(run_c(model, x, tmp_path), wanted, atol=1e-4)


def test_mistakes(trained, tmp_path):
    x = noise(2000)
    for data, message in [
        (trained[1][0], "takes two sound files"),
        (write(tmp_path, x, x[:1000], "short"), "must line up"),
        (write(tmp_path, x, 0 * x, "silent"), "is silent"),
        (write(tmp_path, x[:50], x[:50], "tiny"), "at least 1,000 samples"),
    ]:
        with pytest.raises(elman.ElmanError, match=message):
            elman.train("regress", data, **QUICK)
    with pytest.raises(elman.ElmanError, match="samples between -1 and 1"):
        trained[0].predict(np.ones(10, np.int16))
