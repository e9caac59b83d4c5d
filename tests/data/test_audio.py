import wave

import numpy as np
import pytest
import soundfile

from elman.data import audio
from elman.data.audio import Sound, read_audio, write_audio
from elman.errors import ElmanError


def tone(rate, hertz=440, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate, dtype="f4")[:, None]


def test_reads_what_the_standard_library_wrote(tmp_path):
    values = np.array([[0, 16384], [-32768, 8192]], "<i2")
    with wave.open(str(tmp_path / "é.WAV"), "wb") as file:
        file.setparams((2, 2, 22050, 0, "NONE", ""))
        file.writeframes(values.tobytes())
    assert audio.is_audio(tmp_path / "é.WAV")
    sound = read_audio(tmp_path / "é.WAV")
    assert (sound.rate, sound.samples.tolist()) == (22050, [[0, 0.5], [-1, 0.25]])
    assert sound.mono().samples.tolist() == [[0.25], [-0.375]]


@pytest.mark.parametrize(("suffix", "error"), [(".wav", 0), (".flac", 1e-6), (".ogg", 0.05)])
def test_what_is_written_reads_back(tmp_path, suffix, error):
    samples = np.hstack([tone(44100, seconds=2), tone(44100, 300, 2)])
    write_audio(tmp_path / f"a{suffix}", Sound(samples, 44100))
    sound = read_audio(tmp_path / f"a{suffix}")
    assert sound.rate == 44100
    np.testing.assert_allclose(sound.samples, samples, atol=error)


@pytest.mark.parametrize(("given", "wanted"), [(44100, 16000), (8000, 22050), (48000, 8000)])
def test_resampling_keeps_pitch_and_phase(given, wanted):
    samples = Sound(tone(given), given).at(wanted).samples
    np.testing.assert_allclose(samples[200:1800], tone(wanted)[200:1800], atol=2e-3)


def test_resampling_does_not_alias():
    assert np.abs(Sound(tone(48000, 6000), 48000).at(8000).samples[200:-200]).max() < 2e-3


def test_bad_files_are_named(tmp_path, monkeypatch):
    (tmp_path / "text.wav").write_text("no sound here")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 8000, "FLOAT")
    soundfile.write(tmp_path / "slow.wav", [0, 0.1], 2)
    soundfile.write(tmp_path / "long.wav", np.zeros(101), 8000)
    monkeypatch.setattr(audio, "MAX_SAMPLES", 100)
    causes = {"text": "as sound", "empty": "no samples", "nan": "not finite", "slow": "a second"}
    for name, cause in (causes | {"long": "over 100", "absent": "No such file"}).items():
        with pytest.raises(ElmanError, match=rf"{name}\.wav.*{cause}"):
            read_audio(tmp_path / f"{name}.wav")
    with pytest.raises(ElmanError, match=r"written as \.wav"):
        write_audio(tmp_path / "a.mp4", Sound(tone(8000), 8000))
