import pytest

from elman.errors import ElmanError
from elman.models.config import find_cell

HEADER = "import elman\nfrom elman.ops import linear, tanh\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def mine(x, h):\n    return h", r"no cell named 'mine' \(it has none\).*@elman.cell"),
        ("@elman.cell\ndef other(x, h):\n    return tanh(linear('h', x, h))", "it has other"),
        ("import absent_module", r"cells\.py, line 3: ModuleNotFoundError"),
        ("def mine(x, h:", r"SyntaxError.*line 3"),
        ("@elman.cell\ndef mine(x, h):\n    return h if h > 0 else x", r"(?s)line 5.*where"),
    ],
)
def test_a_fault_in_the_file_is_placed(tmp_path, source, message):
    (tmp_path / "cells.py").write_text(HEADER + source)
    with pytest.raises(ElmanError, match=message):
        find_cell(f"{tmp_path / 'cells.py'}:mine")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("ltsm", "one of rnn, .*lstm"),
        ("cells.py", "FILE.py:NAME"),
        ("absent.py:a", "does not exist"),
        (3, "not 3"),
    ],
)
def test_an_unknown_choice_lists_the_known(choice, message):
    with pytest.raises(ElmanError, match=message):
        find_cell(choice)


def test_a_cells_file_imports_the_files_beside_it(tmp_path):
    (tmp_path / "beside_the_cell.py").write_text(
        "from elman.ops import linear\nmix = lambda x, h: linear('a', x, h)"
    )
    (tmp_path / "mine.py").write_text("import elman, beside_the_cell\nmine = elman.cell(beside_the_cell.mix)")
    assert find_cell(f"{tmp_path / 'mine.py'}:mine").states == ("h",)
