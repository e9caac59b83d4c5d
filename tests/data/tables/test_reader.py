import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from elman.data import text as text_module
from elman.data.options import ReadOptions
from elman.data.tables import read_table, to_csv
from elman.errors import ElmanError


def read(text, **options):
    return read_table(io.StringIO(text, newline=""), ReadOptions(**options))


def cells(table):
    return {name: table.texts(name).tolist() for name in table.names}


@pytest.mark.parametrize(
    "text",
    [
        "day;flow\n2024-03-01;4,25\n2024-03-02;4,5\n",
        "\ufeffday;flow\r\n2024-03-01;4,25\r\n2024-03-02;4,5\r\n",
        'day,flow\n2024-03-01,"4,25"\n2024-03-02,"4,5"',
        "day\tflow\n2024-03-01\t4.25\n2024-03-02\t4.5\n",
        "day | flow\n2024-03-01 | 4.25\n2024-03-02 | 4.5\n",
        "day   flow\n2024-03-01  4.25\n2024-03-02  4.5\n",
        "River report\n\nday,flow\n2024-03-01,4.25\n\n2024-03-02,4.5\n\nSource: the agency\n",
        "River report,,,\n,,,\n,day,flow,\n,2024-03-01,4.25,\n,,,\n,2024-03-02,4.5,\n,Total,8.75,\n",
        "day,flow\n2024-03-01,4.25\n   \n2024-03-02,4.5\n",
        "River report,\n2024-05-01,\nday,flow\n2024-03-01,4.25\n2024-03-02,4.5\n",
        "Exported:,2024-05-01\nday,flow\n2024-03-01,4.25\n2024-03-02,4.5\n",
        "day,flow\nUTC+1,m3/s\n2024-03-01,4.25\n2024-03-02,4.5\n",
        "day,flow\n,-\n2024-03-01,4.25\n2024-03-02,4.5\n",
        "When,What\nday,flow\n2024-03-01,4.25\n2024-03-02,4.5\n",
        "day,flow\n2024-03-01,4.25\n2024-03-02,4.5\n2 rows exported on 2024-05-01\n",
        "day,flow\n2024-03-01,4.25\nday,flow\n2024-03-02,4.5\n",
        '{"day": "2024-03-01", "flow": 4.25}\n\n{"flow": 4.5, "day": "2024-03-02"}\n',
        '[{"day": "2024-03-01", "flow": 4.25},\n {"day": "2024-03-02", "flow": 4.5}]',
    ],
)
def test_the_same_table_however_it_was_saved(text, tmp_path):
    (tmp_path / "table").write_bytes(text.encode())
    table = read_table(tmp_path / "table")
    assert table.names == ["day", "flow"]
    assert table.numbers("flow").tolist() == [4.25, 4.5]
    assert [day.strip() for day in table.texts("day")] == ["2024-03-01", "2024-03-02"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("n\n4,25\n3\n4,5\n", {}, [4.25, 3, 4.5]),
        ("a;n\n1;1.234,5\n2;2.000\n", {}, [1234.5, 2000]),
        ("a;n\n1,5;1.234\n2,5;2.000\n", {}, [1234, 2000]),
        ("a;n\n1;1,234\n2;2,000\n", {"decimal": ","}, [1.234, 2]),
        ('a,n\n1.5,"1,234"\n2,7\n', {}, [1234, 7]),
        ('a,n\n1,"1,234"\n2,7\n', {"decimal": "."}, [1234, 7]),
        ('a,n\n1,"1,234"\n2,7\n', {"decimal": ","}, [1.234, 7]),
        ("a,n\n1,$5.50\n2,(3)\n3,\u22122\n4,1 200\n5,7%\n", {}, [5.5, -3, -2, 1200, 7]),
        ("a,n\n1,3.5-\n2,7-\n3,1\n", {}, [-3.5, -7, 1]),
        ("a,n\n1,NA\n2,\n3,?\n4,1e3\n5, null\n", {}, [np.nan, np.nan, np.nan, 1000, np.nan]),
    ],
)
def test_numbers(text, options, expected):
    assert_array_equal(read(text, **options).numbers("n"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,n\n1,7\n2,"1,234"\n', "line 3.*'1,234'.*--decimal"),
        ("a,n\n1,7\n2,8\n3,9\n\n4,1O\n5,2\n", "line 6.*'n' holds '1O'"),
        ("a;n\n1;7,5\n2;8.5\n", "line 3.*'8.5', but the column's decimal mark is ','"),
        ("a,n\n1,7\n2,8\n3,1e999\n", "line 4.*limit"),
        ("a,n\n1,7\n2,8,9\n3,9\n", "line 3: expected 2 cells, but got 3"),
        ('a,n\n1,7\n2,7\n3,7\n"4,8\n5,9\n', "line 5.*quotation mark"),
        ('{"n": 1}\n{"n": \n', "line 2.*JSON"),
        ("", "empty"),
        ("a,n\n", "has none"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(ElmanError, match=message):
        read(text).numbers("n")


def test_a_byte_that_does_not_decode_is_named(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"text,n\nthe kettle\x92s on,1\ncaf\xe9 opens,2\n")
    with pytest.raises(ElmanError, match=r"t\.csv.*line 2, column 11.*--encoding"):
        read_table(tmp_path / "t.csv")
    assert cells(read_table(tmp_path / "t.csv", ReadOptions(encoding="cp1252")))["text"] == [
        "the kettle\u2019s on",
        "café opens",
    ]


def test_texts_and_labels_stay_as_written():
    text = '"Fine" it was  \t007\nNA\t1.10\n"half a quote\tNA\nnext\x85line\t007\n'
    assert cells(read(text)) == {
        "1": ['"Fine" it was  ', "NA", '"half a quote', "next\x85line"],
        "2": ["007", "1.10", "NA", "007"],
    }
    assert cells(read('{"label": 1.10, "ok": true}\n{"label": null}')) == {
        "label": ["1.10", ""],
        "ok": ["true", ""],
    }


def test_every_row_of_the_film_reviews(data_dir):
    table = read_table(data_dir / "sentiment" / "imdb_labelled.txt")
    assert (len(table), table.has_header, table.numbers("2").sum()) == (1000, False, 500)


def test_headers(caplog):
    assert read("1,2.5\n2,3.5\n").names == ["1", "2"]
    assert len(read("good film,pos\nbad film,neg\nfine,pos\n")) == 3
    assert read("text,label\ngood film,pos\nbad film,neg\n").names == ["text", "label"]
    assert read("text,label,\ngood film,pos,\nbad film,neg,\n").names == ["text", "label"]
    assert len(read("{great} film\t1\nbad film\t0\n")) == 2
    assert len(read("image,caption\n1.jpg,A cat\n2.jpg,A fox\n3.jpg,A hen\ndog.jpg,A dog\n")) == 4
    assert len(read("text,label\ngood film,pos\n", header=False)) == 2
    assert read("2020,2021\n1,2\n", header=True).names == ["2020", "2021"]
    assert len(read("name,x,y\nAnn,,\nBo,1,2\nCy,3,4\n")) == 3
    assert read(",flow\n0,4\n1,5\n").names == ["1", "flow"]
    assert cells(read("a,a\n1,2\n")) == {"a": ["1"], "a.2": ["2"]}
    assert "repeats the name 'a'" in caplog.text
    with pytest.raises(ElmanError, match=r"--target needs the column 'c'.*'a', 'b'"):
        read("a,b\n1,2\n").find("c", "--target")


def test_frames_arrays_and_several_files(tmp_path):
    frame = pd.DataFrame(
        {"x": [1.5, None], "k": ["u", None]}, pd.date_range("2024-01-01", periods=2, name="day")
    )
    assert cells(read_table(frame)) == {"x": ["1.5", ""], "k": ["u", ""], "day": ["2024-01-01", "2024-01-02"]}
    assert read_table([3, 4]).numbers("1").tolist() == [3, 4]
    for name, text in {"a": "x,y\n1,2\n", "b": "y;x\n4;3\n", "c": "x,z\n1,2\n"}.items():
        (tmp_path / name).write_text(text)
    assert cells(read_table([tmp_path / "a", tmp_path / "b"])) == {"x": ["1", "3"], "y": ["2", "4"]}
    with pytest.raises(ElmanError, match=r"same columns.*'z'"):
        read_table([tmp_path / "a", tmp_path / "c"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text('ab ,;"\t|\n\x85', max_size=8), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_comes_back(texts, delimiter):
    texts = [f"x{text}" for text in texts]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("n", "text"), *enumerate(texts)])
    assert cells(read(file.getvalue())) == {"n": [*map(str, range(len(texts)))], "text": texts}


def test_written_text_stays_text_in_a_spreadsheet():
    written = to_csv(["=name", "n"], [["=1+1", -2.5], ["@x", np.nan], ["-1", 3], ["-a,b", np.float32(0.1)]])
    assert written == "'=name,n\n'=1+1,-2.5\n'@x,\n-1,3\n\"'-a,b\",0.1\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '// notes\n{"a": 1}\n', "line 1: expected one JSON object"),
        ("t.csv.gz", "\0", "Cannot unpack"),
    ],
)
def test_a_file_s_name_explains_why_it_cannot_be_read(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ElmanError, match=message):
        read_table(tmp_path / name)


def test_weeks_durations_and_numbered_columns_of_a_frame(caplog):
    weeks = pd.Series([1.0], pd.period_range("2024-01-03", periods=1, freq="W"))
    assert cells(read_table(weeks))["time"] == ["2024-01-01"]
    assert cells(read_table(pd.Series([1.0], pd.to_timedelta([2], "min"))))["time"] == ["120"]
    read_table(pd.DataFrame([[1, 2]]), names=["1"])
    assert "1 is the DataFrame's column 0" in caplog.text


def test_half_an_emoji_stops_no_table(caplog):
    assert cells(read('{"text": "cut \\ud83d"}\n{"text": "\\ud83d\\ude00"}')) == {
        "text": ["cut \ufffd", "\U0001f600"]
    }
    assert "half of an emoji" in caplog.text
    with pytest.raises(ElmanError, match="column 'text'"):
        read_table(pd.DataFrame({"text": [b"\xff"]}))


def test_only_a_json_list_may_pass_the_limit_on_a_line(monkeypatch):
    monkeypatch.setattr(text_module, "_PIECE", 9)
    monkeypatch.setattr(text_module, "MAX_LINE", 20)
    rows = ", ".join(['{"a": 1}'] * 9)
    assert len(read(f"[{rows}]")) == 9
    with pytest.raises(ElmanError, match=r"line 1: .* over 20 characters"):
        read(f'{{"rows": [{rows}]}}')


def test_a_small_file_cannot_imply_a_huge_table(monkeypatch):
    with pytest.raises(ElmanError, match="over 134,217,728 values would be missing"):
        read("".join(f'{{"key {at}": 1}}\n' for at in range(12_000)))
    monkeypatch.setattr("elman.data.tables.reader.MAX_COLUMNS", 2)
    assert len(read("1,2\n")) == 1
    for text in ("1,2,3\n", '{"a": 1, "b": 2, "c": 3}'):
        with pytest.raises(ElmanError, match="may have 2 columns"):
            read(text)
