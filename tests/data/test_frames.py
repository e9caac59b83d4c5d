import sys

import numpy as np
import pandas as pd
import pytest

from elman.data.frames import as_frame
from elman.data.tables import frame_to_csv, read_table


@pytest.mark.parametrize(
    "data",
    [
        np.float32([[0.1, np.nan], [3, 4]]),
        np.arange(3),
        [1.5, 2],
        [[1, 2.5, "a", True], [3, float("nan"), "", False]],
        [{"id": "a", "x": 1}, {"x": 2, "id": "é"}],
        {"id": np.array(["a", "b"]), "x": (np.float32(0.1), np.float32(2)), 7: np.int8([1, 2])},
    ],
)
def test_plain_data_is_read_without_pandas_as_pandas_would_give_it(data, monkeypatch):
    expected = read_table(pd.DataFrame(data))
    monkeypatch.setitem(sys.modules, "pandas", None)
    table = read_table(data)
    assert (table.names, table.has_header) == (expected.names, expected.has_header)
    for name, cells in expected.columns.items():
        np.testing.assert_array_equal(table.columns[name], cells, strict=True)


def test_columns_stand_in_for_a_dataframe(monkeypatch):
    columns = {"label": ["=a", "b"], 3: np.float32([0.1, np.nan]), "rank": [1, 2]}
    expected = as_frame(columns)
    text = frame_to_csv(expected)
    monkeypatch.setitem(sys.modules, "pandas", None)
    found = as_frame(columns)
    assert (list(found), len(found), found.shape) == (list(expected), len(expected), expected.shape)
    assert found["label"].tolist() == ["=a", "b"]
    assert np.asarray(found)[0].tolist() == expected.to_numpy()[0].tolist()
    assert frame_to_csv(found) == text
