import datetime as dt
import zipfile

import pandas as pd
import pytest
from openpyxl import Workbook
from tiny_tasks import tiny

import elman
from elman.data.options import ReadOptions
from elman.data.parallel import read_sources
from elman.data.tables import Schema, read_table, workbook
from elman.errors import ElmanError


def saved(folder, rows, merged=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def cells(table):
    return {name: table.texts(name).tolist() for name in table.names}


def test_a_sheet_as_people_lay_it_out(tmp_path, caplog):
    book = Workbook()
    rows = [
        [dt.datetime(2024, 3, day), dt.datetime(2024, 3, 1, day - 1), day * 1.125, 'a, "b"']
        for day in range(1, 7)
    ]
    for row in [["River flows"], [], ["day", "read at", "flow", "note"], *rows, ["Total", None, 23.625]]:
        book.active.append(row)
    book.create_sheet("Notes").append(["Read weekly."])
    book.save(tmp_path / "flow.XLSX")
    table = read_table(tmp_path / "flow.XLSX")
    assert table.lines.tolist() == [4, 5, 6, 7, 8, 9]
    assert [table.texts(name)[0] for name in table.names] == [
        "2024-03-01",
        "2024-03-01 00:00:00",
        "1.125",
        'a, "b"',
    ]
    assert table.numbers("flow").tolist() == [row[2] for row in rows]
    assert "'Sheet' is read" in caplog.text


@pytest.mark.parametrize("task", ["classify", "regress", "forecast", "translate", "caption"])
def test_a_workbook_serves_as_its_csv_file_does(task, tmp_path):
    text, options = tiny(task, tmp_path)
    frame, book = pd.read_csv(text).round(3), text.with_suffix(".xlsx")
    frame.to_csv(text, index=False)
    frame.to_excel(book, index=False)
    first, second = (elman.train(task, path, steps=2, progress=False, **options) for path in (text, book))
    assert first.training["valid_loss"] == second.training["valid_loss"]
    more = {"encoder": options["encoder"]} if task == "caption" else {}
    assert pd.DataFrame(first.predict(text, **more)).equals(pd.DataFrame(second.predict(book, **more)))


def test_what_is_no_workbook_or_too_large_is_named(tmp_path, monkeypatch):
    path = tmp_path / "flow.xlsx"
    with pytest.raises(ElmanError, match="No such file"):
        read_table(path)
    path.write_text("day,flow\n1,2\n")
    with pytest.raises(ElmanError, match=r"end its name in \.csv"):
        read_table(path)
    Workbook().save(path)
    with pytest.raises(ElmanError, match="has none"):
        read_table(path)
    monkeypatch.setattr(workbook, "MAX_BYTES", 1000)
    with pytest.raises(ElmanError, match="the limit is 1,000"):
        read_table(path)


def test_a_cell_merged_downwards_serves_each_row_beside_it(tmp_path):
    rows = [
        ["shop", "Counts"],
        [None, "sold", "left"],
        ["A", 1, 2],
        [None, 3, 4],
        [],
        ["B", 5, 6],
        [None, 7, 8],
    ]
    table = read_table(saved(tmp_path, rows, ["A1:A2", "B1:C1", "A3:A5", "A6:A7"]))
    assert cells(table) == {"shop": [*"AABB"], "sold": [*"1357"], "left": [*"2468"]}


@pytest.mark.parametrize("decimal", [None, ","])
def test_stored_numbers_ignore_the_mark_of_those_typed_as_text(tmp_path, decimal):
    table = read_table(
        saved(tmp_path, [["a", "b"], [1.125, "4,5"], [2.375, "3,25"]]), ReadOptions(decimal=decimal)
    )
    assert [table.numbers(name).tolist() for name in "ab"] == [[1.125, 2.375], [4.5, 3.25]]


def test_a_cell_is_never_cut(tmp_path):
    texts = ["a; b", 'c, "d"; e', "f; g"]
    assert cells(read_table(saved(tmp_path, [["text"], *zip(texts)]))) == {"text": texts}
    assert read_sources(saved(tmp_path, zip(texts)), ReadOptions(), None) == texts


def test_a_text_file_left_in_one_column_is_cut(tmp_path):
    table = read_table(saved(tmp_path, [["n;flow"], ["1;4.25"], ["2;4.5"]]))
    assert table.numbers("flow").tolist() == [4.25, 4.5]


def test_wrapped_text_keeps_its_name_and_moves_no_row(tmp_path):
    table = read_table(saved(tmp_path, [["n", "flow_x000D_\n(m3/s)"], [1, 2.5]]))
    assert (table.find("flow\n(m3/s)", ""), table.lines.tolist()) == ("flow (m3/s)", [2])


def test_a_model_finds_its_time_under_a_wrapped_name(tmp_path):
    names, rows = ["t\n(s)", "rain", "flow"], [[30 - at, at % 7, at % 5] for at in range(30)]
    frame = pd.DataFrame(rows, columns=names)
    model = elman.train("regress", frame, target="flow", time=names[:1], steps=1, hidden=8, progress=False)
    from_file = model.predict(saved(tmp_path, [names, *rows])).astype({names[0]: int})
    pd.testing.assert_frame_equal(from_file, model.predict(frame))


def test_hidden_and_empty_sheets_are_passed_over(tmp_path, caplog):
    book = Workbook()
    book.create_sheet("Lists").append(["yes", "no"])
    book["Lists"].sheet_state = "hidden"
    sheet = book.create_sheet("Data")
    sheet["A1"], sheet["A2"] = "a", 1
    book.save(tmp_path / "a.xlsx")
    assert (cells(read_table(tmp_path / "a.xlsx")), caplog.text) == ({"a": ["1"]}, "")


def test_formulas_that_were_never_computed_are_refused_but_in_a_total(tmp_path):
    with pytest.raises(ElmanError, match="not computed, as in B3"):
        read_table(saved(tmp_path, [["a", "b"], [1, 2], [2, "=A3*2"]]))
    assert (
        len(read_table(saved(tmp_path, [["a", "b"], [1, 2], [2, 3], [3, 5], ["Total", "=SUM(B2:B4)"]]))) == 3
    )


@pytest.mark.parametrize("value", [0, 4])
def test_a_formula_that_xlsxwriter_saved_is_refused_unless_it_was_given_a_value(tmp_path, value):
    with pytest.importorskip("xlsxwriter").Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write(1, 0, 2)
        sheet.write_formula(1, 1, "=A2*2", None, value)
    if value:
        assert read_table(tmp_path / "a.xlsx").numbers("b") == 4
    else:
        with pytest.raises(ElmanError, match="not computed, as in B2"):
            read_table(tmp_path / "a.xlsx")


def test_tables_on_two_sheets_need_the_option(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsm", engine="openpyxl") as writer:
        for year in (2023, 2024):
            pd.DataFrame({"a": [year], "b": [1]}).to_excel(writer, sheet_name=str(year), index=False)
    with pytest.raises(ElmanError, match=r"'2023', '2024'.*--sheet"):
        read_table(path)
    assert read_table(path, ReadOptions(sheet=2024)).numbers("a") == 2024
    with pytest.raises(ElmanError, match="--sheet is '2025'"):
        read_table(path, ReadOptions(sheet="2025"))
    later = saved(tmp_path, [["a"], [7]])
    assert read_table(later, ReadOptions(sheet="2024"), trained=Schema([], ["a"])).numbers("a") == 7


def test_drifting_times_durations_and_escapes(tmp_path):
    late = dt.datetime(2024, 3, 1, 23, 59, 59, 999_000)
    rows = [
        [late - dt.timedelta(hours=1), dt.timedelta(hours=23), "a_x0009_b"],
        [late, dt.timedelta(hours=25), "c"],
    ]
    assert cells(read_table(saved(tmp_path, [["at", "took", "note"], *rows]))) == {
        "at": ["2024-03-01 23:00:00", "2024-03-02 00:00:00"],
        "took": ["82800", "90000"],
        "note": ["a\tb", "c"],
    }


def test_strict_open_xml_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr(
            "xl/workbook.xml", '<workbook xmlns="http://purl.oclc.org/ooxml/spreadsheetml/main"/>'
        )
    with pytest.raises(ElmanError, match="Strict Open XML"):
        read_table(tmp_path / "a.xlsx")


def test_thousands_points_in_text_cells_follow_the_sheet_s_decimal_comma(tmp_path):
    table = read_table(saved(tmp_path, [["a", "b", "c"], ["1.250", "4,5", 1.125], ["950", "3,25", "n/a"]]))
    assert [table.numbers(name)[0] for name in "abc"] == [1250, 4.5, 1.125]
