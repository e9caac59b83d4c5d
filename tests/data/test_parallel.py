import io

import pandas as pd
import pytest

from elman.data.options import ReadOptions
from elman.data.parallel import read_pairs, read_sources
from elman.data.tables import Roles, Schema, upgrade_schema
from elman.errors import ElmanError

PAIRS = [("Go.", "Va !"), ("Yes, please.", "Oui, merci."), ("NA", "0,50"), ("total", "null")]
TSV = "".join(f"{a}\t{b}\n" for a, b in PAIRS)
CSV = "".join(f'"{a}","{b}"\n' for a, b in PAIRS)


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def trained(source, target):
    """As format 1 saved it."""
    return Schema(
        **upgrade_schema({"source": source, "target": target, "header": source.isalpha(), "width": 2})
    )


def pairs_of(data, header=None, source=None, target=None):
    roles = Roles([target] if target else (), [source] if source else ())
    read = read_pairs(data, ReadOptions(header=header), roles)
    return list(zip(read.sources, read.targets, strict=True))


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("a.tsv", TSV, {}),
        ("a.txt", "\ufeff" + TSV.replace("\n", "\r\n\r\n"), {}),
        ("a.txt", TSV.replace("\t", "|||"), {}),
        ("a.csv", CSV, {}),
        ("a.csv", "English,French\n" + CSV, {}),
        ("a.csv", "My pairs,\n\nsource_text,target_text\n" + CSV, {}),
        ("a.csv", "left,right\n" + CSV, {"header": True}),
        ("a.csv", "left,right\n" + CSV, {"target": "Right"}),
        ("a.tsv", "target\tsource\n" + "".join(f"{b}\t{a}\n" for a, b in PAIRS), {}),
        ("a.tsv", "".join(f"{b}\t{a}\tCC-BY\n" for a, b in PAIRS), {"source": "2", "target": "1"}),
        ("a.tsv", "\ten\tfr\n" + "".join(f"{n}\t{a}\t{b}\n" for n, (a, b) in enumerate(PAIRS)), {}),
        ("a.jsonl", "".join(f'{{"en": "{a}", "fr": "{b}"}}\n' for a, b in PAIRS), {}),
    ],
)
def test_a_table_gives_every_pair_and_no_more(saved, name, text, wanted):
    assert pairs_of(saved(name, text), **wanted) == PAIRS


def test_python_data():
    sources, targets = map(list, zip(*PAIRS, strict=True))
    frame = pd.DataFrame({"target": targets, "source": sources})
    for data in (PAIRS, (sources, targets), frame, [frame.source, frame.target], io.StringIO(TSV)):
        assert pairs_of(data) == PAIRS
    for data in (PAIRS[:2], tuple(PAIRS[:2]), [*map(list, PAIRS[:2])], (sources[:2], targets[:2])):
        assert pairs_of(data) == PAIRS[:2]
    with pytest.raises(ElmanError, match=r"no file 'hello'.* in a list"):
        read_sources("hello", ReadOptions(), None)


def test_two_tables_are_joined_and_not_aligned(saved):
    assert pairs_of([saved("a.tsv", TSV), saved("b.csv", CSV)]) == PAIRS * 2


@pytest.mark.parametrize("stray", ["\u2028", "\u2029", "\x85", "\x0b", "\x0c", "\x1c", "\r", "\t"])
def test_only_a_line_feed_ends_a_line(saved, stray):
    files = [saved("a", f"one{stray}1\r\n\r\nthree\r\n\r\n"), saved("b", f"un\ndeux\ntrois{stray}3")]
    got = [(a.split(), b.split()) for a, b in pairs_of(files)]
    assert got == [(["one", "1"], ["un"]), ([], ["deux"]), (["three"], ["trois", "3"])]


def test_returns_end_lines_where_nothing_else_does(saved):
    assert pairs_of([saved("a", "one\rtwo\r"), saved("b", "un\ndeux\n")]) == [("one", "un"), ("two", "deux")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "1\n2\n3\n", "b": "1\n2\n"}, "a has 3 lines and .*b has 2"),
        ({"a": "1\n\n2\n", "b": "1\n2\n"}, "Line 2 is blank in only one"),
        ({"a.txt": TSV, "b.txt": TSV}, "end their names in .tsv"),
        ({"a": "one\ntwo\n"}, "has one column"),
        ({"a": "1", "b": "1", "c": "1"}, "two aligned files"),
        ({"a.csv": CSV + "one,two,three\n"}, "line 5: expected 2 cells, but got 3"),
        ({"a.tsv": "a\tb\tc\nd\te\tf\n"}, "--inputs and --target"),
    ],
)
def test_what_cannot_be_paired_is_explained(saved, files, message):
    with pytest.raises(ElmanError, match=message):
        pairs_of([saved(name, text) for name, text in files.items()])


@pytest.mark.parametrize(
    ("name", "text", "schema", "wanted"),
    [
        ("a.txt", "one two\n\nthree\n", None, ["one two", "", "three"]),
        ("a.txt", "fr\na, b\n\n", trained("fr", "en"), ["fr", "a, b", ""]),
        ("a.csv", "Yes, please.\nNo.\n\n", trained("1", "2"), ["Yes, please.", "No.", ""]),
        ("a.tsv", "one\n\nthree\n", trained("1", "2"), ["one", "", "three"]),
        ("a.txt", "un\tone\ndeux\ttwo\n", trained("2", "1"), ["one", "two"]),
        ("a.txt", "un\tone\n\ndeux\ttwo\n", trained("2", "1"), ["one", "", "two"]),
        ("a.csv", 'left\n"a, b"\n\nc\n', trained("left", "right"), ["a, b", "", "c"]),
        ("a.csv", "n,left\n1,a\n2,\n3,c\n", trained("left", "right"), ["a", "", "c"]),
        ("a.csv", "target,source\nx,a\n", None, ["a"]),
    ],
)
def test_sources_to_predict_on(saved, name, text, schema, wanted):
    assert read_sources(saved(name, text), ReadOptions(), schema) == wanted


def test_sources_from_python():
    frame = pd.DataFrame({"note": ["x", "y"], "de": ["a", None]})
    for data in (["a", ""], frame, frame.de, [("a", "x"), ("", "y")]):
        assert read_sources(data, ReadOptions(), trained("de", "en")) == ["a", ""]
