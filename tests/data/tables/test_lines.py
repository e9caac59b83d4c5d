"""Rows as people send them, a line at a time."""

import io

import pytest

from elman.data.arriving import MAX_ITEM, read_pieces, whole_lines
from elman.data.options import ReadOptions
from elman.data.tables import BadRow, RowReader
from elman.errors import ElmanError


class Trickle(io.BytesIO):
    """A pipe that gives one byte at a time."""

    def read1(self, size):
        return self.read(1)


def read(data, width=2, encoding="utf-8", inputs=(), **options):
    reader = RowReader(width, inputs, ReadOptions(**options))
    lines = whole_lines(read_pieces(Trickle(data.encode(encoding, "surrogateescape")), encoding))
    return [row.numbers for number, line in lines if (row := reader.read(line, number))]


@pytest.mark.parametrize(
    "text",
    [
        "4.25,-1\n1200.5,3e2",
        "\ufeffa,b\r\n4.25, -1\r\n\r\n1200.5, +300.\r\n",
        "a;b\r4,25;-1\r;\r1200,5;300\r",
        "sep=;\nFlow log\n\nflow, in l/s;°C\n4,25;\N{MINUS SIGN}1;;\n1.200,5;300;;\n",
        '"a","b"\n"4.25","-1"\n"1,200.5","300"\n',
        '"4,25",-1\n"1200,5",300\n',
        "4,25;-1\n1\N{NO-BREAK SPACE}200,5;300\n",
        "4,25;-1\n1.200,5;300\n",
        "# exported 2024-03-01\na,b\n4.25,(1)\n$1200.5,300\nTotal,299\n",
        "a\tb\n4,25\t-1\n1200,5\t300\n",
        "  4.25   -1\n 1200.5  300 \n",
        "a,b\n4.25,-1\n\ufeffa,b\n1200.5,300\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_dialects_read_alike(text, encoding):
    assert read(text, encoding=encoding) == [[4.25, -1], [1200.5, 300]]


@pytest.mark.parametrize("inputs", [["flow"], ["Flow"], ["2"]])
def test_a_column_is_chosen_by_name_or_number(inputs):
    text = "\ufeffday;flow\r\n2024-03-01;4,25\r\n2024-03-02;4,5\r\n"
    assert read(text, 1, inputs=inputs) == [[4.25], [4.5]]


@pytest.mark.parametrize(
    ("text", "width", "decimal", "expected"),
    [
        ("4,25\n", 1, ",", [4.25]),
        ("1.234,5\n", 1, ",", [1234.5]),
        ("4,25 1,5\n", 2, ",", [4.25, 1.5]),
        ("1,234\t5\n", 2, ",", [1.234, 5]),
        ("1,234\t5\n", 2, ".", [1234, 5]),
    ],
)
def test_a_mark_in_doubt_needs_the_option(text, width, decimal, expected):
    with pytest.raises(BadRow, match="--decimal"):
        read(text, width)
    assert read(text, width, decimal=decimal) == [expected]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("oops,2", "column 1 holds 'oops'"),
        ("x,y", "column 1 holds 'x'"),
        ("1,", "column 2 is empty"),
        ("1", "expected 2 columns, but got 1"),
        ("1,2,3", "expected 2 columns, but got 3.*--inputs"),
        ("1,\udc92", "0x92.*--encoding"),
        ("1\0,\0002\0", "utf-16"),
        ("\0\1,2", "binary file does$"),
        *((f"1,{value}", "finite number") for value in ("nan", "-inf", "1e39", "1_000", "0x10", "1.2.3")),
    ],
)
def test_bad_rows(line, message):
    with pytest.raises(BadRow, match=message):
        read(f"1,2\n{line}\n")


def test_a_first_row_of_nan_is_no_header():
    with pytest.raises(BadRow):
        read("NaN,NaN\n")


@pytest.mark.parametrize("text", ["a,b\n" * 10 + "1,2\n", "c,c\n1,2\n"])
def test_a_column_that_cannot_be_found_ends_the_run(text):
    with pytest.raises(ElmanError, match="--inputs has 'c'") as caught:
        read(text, 1, inputs=["c"])
    assert not isinstance(caught.value, BadRow)


def test_a_header_is_found_below_other_rows():
    reader = RowReader(1, ["flow"])
    with pytest.raises(BadRow, match="no header so far"):
        reader.read("Station,12", 1)
    assert reader.read("2024,flow", 2) is None
    assert reader.read("7,8", 3) == ([8], ["7"])


def test_joined_files_may_order_named_columns_differently():
    assert read("a,b\n1,2\nb,a\n4,3\n", inputs=["a", "b"]) == [[1, 2], [3, 4]]


def test_a_line_without_end_is_refused():
    with pytest.raises(ElmanError, match="limit"):
        list(whole_lines(["1" * (MAX_ITEM // 2)] * 3))


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_unknown_encoding(name):
    with pytest.raises(ElmanError, match="--encoding"):
        list(read_pieces(io.BytesIO(b"a"), name))


@pytest.mark.parametrize(
    ("text", "inputs"),
    [("day,v\n1,5\nTotal,5\n", "v"), ("v,day\n5,1\n5,Total\n", "v"), ("v,day\n5,1\n5,Total\n", "1")],
)
def test_a_total_is_passed_over_wherever_its_label_stands(text, inputs):
    assert read(text, 1, inputs=[inputs]) == [[5]]


def test_between_semicolons_a_mark_is_in_doubt_until_a_row_shows_it():
    for row in ("1,234;5\n", "1.200;5\n"):
        with pytest.raises(BadRow, match="--decimal"):
            read(row)
    assert read("0,5;5\n1.200;1,234\n") == [[0.5, 5], [1200, 1.234]]
