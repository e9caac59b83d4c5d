import io
import re

import pytest

from elman.data import text as module
from elman.data.text import read_records, read_text
from elman.errors import ElmanError

CLEAN = "the kettle\u2019s on\ncafé opens\n"


@pytest.fixture(autouse=True, params=[1 << 20, 9], ids=["whole", "in pieces"])
def _piece(request, monkeypatch):
    monkeypatch.setattr(module, "_PIECE", request.param)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("saved", "named"),
    [("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-16", "utf-16"), ("cp1252", "cp1252")],
)
def test_line_ends_and_byte_order_marks_change_nothing(tmp_path, line_end, saved, named):
    path = write(tmp_path / "a.txt", CLEAN.replace("\n", line_end).encode(saved))
    assert read_text(path, named) == CLEAN


@pytest.mark.parametrize("size", range(4, 12))
def test_no_cut_between_pieces_shows(tmp_path, monkeypatch, size):
    monkeypatch.setattr(module, "_PIECE", size)
    text = "é\r\n\r\n☃\r\U0001f600\r\nab" * 3
    for saved, named in [("utf-8-sig", "utf-8"), ("utf-16-le", "utf-16"), ("utf-32", "utf-32")]:
        path = write(tmp_path / "a.txt", text.encode(saved))
        assert read_text(path, named) == "é\n\n☃\n\U0001f600\nab" * 3
        assert read_text(path, named, as_written=True) == text
    for ending in (b"\xe2\x98", b"\xe2\x98 and on"):
        with pytest.raises(ElmanError, match=r"line 13, column 3 holds the byte 0xe2"):
            read_text(write(tmp_path / "a.txt", text.encode() + ending))


def test_an_undecodable_byte_is_placed_and_never_dropped(tmp_path):
    path = write(tmp_path / "kettle.txt", b"tea\r\nthe kettle\x92s on\ncaf\xe9 opens\n")
    with pytest.raises(ElmanError, match=r"kettle\.txt.*line 2, column 11.*0x92.*--encoding"):
        read_text(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b" \n\n", "empty but for white space"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (b"valid\0utf-8", "binary"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_a_file_without_text_is_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(ElmanError, match=rf"a\.txt.*{cause}"):
        read_text(write(tmp_path / "a.txt", data))


def test_other_mistakes_are_named(tmp_path):
    with pytest.raises(ElmanError, match=r"absent\.txt: No such file"):
        read_text(tmp_path / "absent.txt")
    with pytest.raises(ElmanError, match="not 'klingon'"):
        read_text(write(tmp_path / "a.txt", b"text"), "klingon")
    for text in ("To be,\nor/not", "To be"):
        with pytest.raises(ElmanError, match="StringIO"):
            read_text(text)
    with pytest.raises(ElmanError, match="got a bytes"):
        read_text(b"a.txt")
    with pytest.raises(ElmanError, match="got none"):
        read_text([])


def test_several_sources_keep_their_order_and_each_starts_a_line(tmp_path):
    second, first = write(tmp_path / "a.txt", b"two\n"), write(tmp_path / "b.txt", b"one")
    assert read_text([first, str(second), io.StringIO("three")]) == "one\ntwo\nthree"


def test_a_folder_gives_its_texts_and_names_what_it_skips(tmp_path, caplog):
    files = {"b.txt": b"two\n", "a/1.md": b"one\n", "c.png": b"\x89\0", "d.txt": b"", ".git/HEAD": b"ref\n"}
    for name, data in files.items():
        write(tmp_path / name, data)
    assert read_text(tmp_path) == "one\ntwo\n"
    assert "c.png, d.txt" in caplog.text


def test_a_folder_never_skips_text_in_another_encoding(tmp_path):
    with pytest.raises(ElmanError, match="holds no text files"):
        read_text(tmp_path)
    write(tmp_path / "a.txt", b"tea\n")
    write(tmp_path / "b.txt", b"caf\xe9\n")
    with pytest.raises(ElmanError, match=r"b\.txt.*--encoding"):
        read_text(tmp_path)


def test_an_open_file_in_the_wrong_encoding_is_named(tmp_path):
    path = write(tmp_path / "a.txt", b"caf\xe9 opens\n")
    with path.open(encoding="utf-8") as file, pytest.raises(ElmanError, match=r"a\.txt as utf-8: invalid"):
        read_text(file)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("as_written", [False, True])
def test_only_a_line_that_is_a_record_has_a_limit(tmp_path, monkeypatch, line_end, as_written):
    monkeypatch.setattr(module, "_PIECE", 9)
    monkeypatch.setattr(module, "MAX_LINE", 20)
    fitting = line_end.join(["{", "a" * 20, "", "b" * 20, "c" * 20])
    path = write(tmp_path / "a.txt", fitting.encode())
    assert read_records(path, "utf-8", as_written=as_written) == read_text(path, as_written=as_written)
    for rest in ("", line_end + "d" * 30 + "\0"):  # the refusal comes before the rest is read
        write(path, f"{fitting}c{rest}".encode())
        with pytest.raises(ElmanError, match=r"a\.txt, line 5: .* over 20 characters"):
            read_records(path, "utf-8", as_written=as_written)
    write(path, f"{fitting}c".encode())
    assert read_records(path, "utf-8", one_value=re.compile("{")) == read_text(path)
