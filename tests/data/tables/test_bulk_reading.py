import io

import pytest
from numpy.testing import assert_array_equal

from elman.data.options import ReadOptions
from elman.data.tables import read_table, reader

HEADER = "item,day,sold\n"
ROWS = "".join(f"caf\u00e9{n % 3},2024-01-{n % 28 + 1:02},{n}\n" for n in range(300))
ODD = (
    "Total,,9\n",
    "\n",
    HEADER,
    "a,2024-01-01\n",
    'a,2024-01-01,"1"\n',
    "a, 2024-01-01,1\n",
    "a,2024-01-01,\n",
    "a" * 300 + ",2024-01-01,1\n",
)


@pytest.mark.parametrize(
    ("text", "in_bulk"),
    [(HEADER + ROWS, True), (ROWS[:-1], True), (f"Sales\n\n{HEADER}{ROWS}", True)]
    + [((HEADER + ROWS).replace("\n", "\r\n"), True)]
    + [(HEADER + ROWS + ",,1\n" + "\u65e5" * 42 + ",2024-01-01,-1.5e3\n" + ROWS, True)]
    + [(HEADER + ROWS + odd + after, False) for odd in ODD for after in ("", ROWS)],
    ids=range(5 + 2 * len(ODD)),
)
def test_a_large_table_reads_as_it_does_row_by_row(text, in_bulk, monkeypatch):
    expected, gather, gathered = read_table(io.StringIO(text), ReadOptions()), reader._gather, []
    monkeypatch.setattr(reader, "_BULK_CHARACTERS", 500)
    monkeypatch.setattr(reader, "_gather", lambda *given: gathered.append(1) or gather(*given))
    table = read_table(io.StringIO(text), ReadOptions())
    assert (table.names, not gathered) == (expected.names, in_bulk)
    assert table.place(len(table) - 1) == expected.place(len(expected) - 1)
    for name in table.names:
        assert_array_equal(table.columns[name], expected.columns[name])
