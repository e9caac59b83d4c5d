import io

import numpy as np
import pytest

from elman.data.ts import read_ts
from elman.errors import ElmanError

HEAD = "# about\n@problemName x\n@timeStamps {}\n@classLabel true Up down\n@data\n"
PLAIN, TIMED = HEAD.format("false"), HEAD.format("true")
NAN = np.nan


def read(text):
    return read_ts(io.StringIO(text))


@pytest.mark.parametrize("dress", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")])
def test_unequal_lengths_and_missing_values(dress):
    series, labels = read(dress(PLAIN + "1,?,3:4,5,NaN:Up\n7:8,9:down\n"))
    np.testing.assert_array_equal(series[0], [[1, 4], [NAN, 5], [3, NAN]])
    np.testing.assert_array_equal(series[1], [[7, 8], [NAN, 9]])
    assert labels == ["Up", "down"]


@pytest.mark.parametrize("time", ["{}", "2024-03-01 12:0{}:00"])
def test_time_stamps_order_and_align_the_channels(time):
    a, b, c = map(time.format, (1, 2, 3))
    (series,), labels = read(TIMED + f"({c},30),({a},10):({b},2),({c},?):Up\n")
    np.testing.assert_array_equal(series, [[10, NAN], [NAN, 2], [30, NAN]])
    assert labels == ["Up"]


def test_a_file_without_labels():
    series, labels = read("@classLabel false\n@data\n1,2:3,4\n")
    assert (series[0].tolist(), labels) == ([[1, 3], [2, 4]], None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "1,2:Up\n1,x:Up\n", "line 7: expected a number.*'x'"),
        (PLAIN + "1,2:Up\n1:2:Up\n", "line 7: expected 1 channel "),
        (PLAIN + "1,2:3,4\n", "line 6: it ends in '3,4'"),
        (PLAIN + "1,2\n", "line 6: expected a colon and a label"),
        (PLAIN + "1,inf:Up\n", "line 6: 'inf' is too large"),
        (PLAIN + "(0,1):Up\n", "line 6: .*@timeStamps true"),
        (TIMED + "1,2:Up\n", "line 6: @timeStamps true calls for"),
        (TIMED + "(noon,1):Up\n", "line 6: a time is"),
        (TIMED + "(1,1),(1,2):Up\n", "line 6: .*same time"),
        ("@dimensions 2\n" + PLAIN + "1,2:Up\n", "line 7: expected 2 channels"),
        ("@targetLabel true\n@data\n1,2:0.5\n", "line 1: @targetLabel"),
        ("1,2:Up\n", "line 1: expected a header line"),
        (PLAIN, "the open file holds no series"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(ElmanError, match=message):
        read(text)


def test_japanese_vowels(data_dir):
    series, labels = read_ts(data_dir / "japanese_vowels" / "JapaneseVowels_TRAIN.ts")
    assert {one.shape[1] for one in series} == {12}
    assert (min(map(len, series)), max(map(len, series))) == (7, 26)
    assert labels == [str(speaker) for speaker in range(1, 10) for _ in range(30)]


def test_a_label_is_spelled_as_the_header_spells_it():
    assert read_ts(io.StringIO("@classLabel true Up Down\n@data\n1,2:up\n3,4:Up\n"))[1] == ["Up", "Up"]
