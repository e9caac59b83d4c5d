import io

import numpy as np
import pandas as pd
import pytest

from elman.data.options import ReadOptions
from elman.data.tables import Roles, evenly_spaced, read_series, read_table
from elman.errors import ElmanError


def read(data, one_target=False, **given):
    roles = Roles(**{role: given.pop(role) for role in Roles._fields if role in given})
    return read_series(
        io.StringIO(data) if isinstance(data, str) else data, ReadOptions(**given), roles, one_target
    )


def laid_out(data, **given):
    table, schema, line = read(data, **given)
    return schema, evenly_spaced(line, table)


def following(times, header="date", **options):
    line = laid_out(
        f"{header};n\n" + "".join(f"{time};{at % 3}\n" for at, time in enumerate(times)), **options
    )[1]
    return line.frequency.around(line.times.take(line.rows[-1:]), np.arange(1, 3)).astype(str).tolist()


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["11/03/2024", "12/03/2024", "13/03/2024"], ["2024-03-14", "2024-03-15"]),
        (["3/11/24", "3/12/24", "3/13/24"], ["2024-03-14", "2024-03-15"]),
        (["13.03.2024", "11.03.2024", "12.03.2024"], ["2024-03-14", "2024-03-15"]),
        (["29 Apr 2024", "30 Apr 2024", "1 May 2024"], ["2024-05-02", "2024-05-03"]),
        (["May 30, 2024", "May 31, 2024", "June 1, 2024"], ["2024-06-02", "2024-06-03"]),
        (["20240227", "20240228"], ["2024-02-29", "2024-03-01"]),
        (["2023-11-01", "2023-12-01", "2024-01-01"], ["2024-02-01", "2024-03-01"]),
        (["01/11/2023", "01/12/2023", "01/01/2024", "01/02/2024"], ["2024-03-01", "2024-04-01"]),
        (["2023-11-30", "2023-12-31", "2024-01-31"], ["2024-02-29", "2024-03-31"]),
        (["2023-12-30", "2024-01-30", "2024-02-29"], ["2024-03-30", "2024-04-30"]),
        (["1960-11", "1960-12"], ["1961-01-01", "1961-02-01"]),
        (["Nov-23", "Dec-23"], ["2024-01-01", "2024-02-01"]),
        (["2023 Q3", "2023 Q4", "2024 Q1"], ["2024-04-01", "2024-07-01"]),
        (["2020-W52", "2020-W53"], ["2021-01-04", "2021-01-11"]),
        (["2023M11", "2023M12"], ["2024-01-01", "2024-02-01"]),
        (["12 Mar 24", "13 Mar 24"], ["2024-03-14", "2024-03-15"]),
        (["2024-03-01 23:00", "2024-03-01 24:00"], ["2024-03-02 01:00:00", "2024-03-02 02:00:00"]),
        (["2024-06-01 08:00 CEST", "2024-06-01 09:00 CEST"], ["2024-06-01 10:00:00", "2024-06-01 11:00:00"]),
        (["2021-12-31", "2022-12-31", "2023-12-31"], ["2024-12-31", "2025-12-31"]),
        (["2024-01-01", "2024-01-29", "2024-02-26"], ["2024-03-25", "2024-04-22"]),
        (pd.bdate_range("2024-04-03", "2024-04-11").astype(str), ["2024-04-12", "2024-04-15"]),
        (pd.date_range("2024-04-01", "2024-04-05").astype(str), ["2024-04-06", "2024-04-07"]),
        (["3/13/2024 11:30 PM", "3/13/2024 11:45 PM"], ["2024-03-14 00:00:00", "2024-03-14 00:15:00"]),
        (["13/03/2024", "13/03/2024 01:00"], ["2024-03-13 02:00:00", "2024-03-13 03:00:00"]),
        (
            ["2024-10-27T01:00+02:00", "2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00"],
            ["2024-10-27 03:00:00+01:00", "2024-10-27 04:00:00+01:00"],
        ),
        (
            ["2024-03-30 00:00:00+01:00", "2024-03-31 00:00:00+01:00", "2024-04-01 00:00:00+02:00"],
            ["2024-04-02 00:00:00+02:00", "2024-04-03 00:00:00+02:00"],
        ),
        (["2021", "2022", "2023"], ["2024", "2025"]),
        (["0,1", "0,2", "0,3"], ["0.4", "0.5"]),
    ],
)
def test_the_next_times_continue_the_pattern(times, expected):
    assert following(times) == expected


def test_a_time_in_several_columns():
    expected = ["2024-03-14 00:00:00", "2024-03-14 01:00:00"]
    assert following(["13/03/2024;22:00", "13/03/2024;23:00"], "Date;Time") == expected
    assert following(["13/03/2024;22", "13/03/2024;23"], "date;hour") == expected
    assert following(["2024;3;13;22", "2024;3;13;23"], "year;month;day;hour") == expected


def test_a_spreadsheet_s_day_numbers_are_the_time():
    assert following(["45292", "45293", "45294"], "day") == ["2024-01-04", "2024-01-05"]


def test_two_readings_that_fit_equally_need_the_option():
    times = ["01/03/2024", "02/03/2024", "03/03/2024"]
    with pytest.raises(ElmanError, match=r"01/03/2024.*equally.*--date-format day-first"):
        following(times)
    assert following(times, date_format="day-first")[0] == "2024-03-04"
    assert following(times, date_format="month-first")[0] == "2024-04-03"
    assert following(times, date_format="%m/%d/%Y")[0] == "2024-04-03"


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["2024-01-01", "2024-01-02", "2024-01-33"], "line 4.*'2024-01-33'.*not a date"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4.*not a date"),
        (["2024-01-01", "", "2024-01-03"], "line 3.*needs a time"),
        (["2024-01-01", "2024-01-02", "2024-01-03", "2042-01-04"], "gap ends at.*line 5"),
        (["2024-01-01", "2024-01-02"] * 4, "repeat one.*--id"),
    ],
)
def test_a_bad_time_is_named(times, message):
    with pytest.raises(ElmanError, match=message):
        following(times)


def test_a_clock_that_jitters_and_a_row_that_is_copied(caplog):
    seconds = np.r_[0:40, 41:60] * 60 + np.random.default_rng(0).integers(-4, 5, 59)
    times = np.datetime64("2024-01-01T00:00:30") + seconds
    line = laid_out("at,n\n" + "".join(f"{time},1\n" for time in [*times, times[-1]]))[1]
    assert line.rows.tolist() == [*range(40), -1, *range(40, 59)]
    assert "Left out 1 duplicate row" in caplog.text


def test_roles_that_are_evident():
    rows = [
        f"{2 * day + at + 1},{shop},2024-01-{day + 1:02},{day % 4},{20 - day % 3},{'ab'[day % 2]},note {day} {at}"
        for day in range(20)
        for at, shop in enumerate(["north", "south"])
    ]
    text = "\n".join(["No,shop,date,sold,T,kind,remark", *rows])
    schema, line = laid_out(text)
    assert (schema.time, schema.id, schema.targets, schema.inputs) == (
        ["date"],
        ["shop"],
        ["sold", "T"],
        ["kind"],
    )
    assert (line.ids, line.lengths.tolist()) == ([("north",), ("south",)], [20, 20])
    assert laid_out(text, target=["SOLD"], known=["6"])[0].inputs == ["T"]
    with pytest.raises(ElmanError, match="both --target and --inputs"):
        laid_out(text, target=["sold"], inputs=["sold"])


@pytest.mark.parametrize(
    ("header", "times", "expected"),
    [
        ("Year;Quarter", ["2023;Q3", "2023;Q4", "2024;Q1"], "2024-04-01"),
        ("year;quarter", ["2023;3", "2023;4", "2024;1"], "2024-04-01"),
        ("year;week", ["2023;51", "2023;52", "2024;1"], "2024-01-08"),
        ("date;hour", ["2024-03-01;23", "2024-03-01;24", "2024-03-02;1"], "2024-03-02 02:00:00"),
    ],
)
def test_periods_and_hours_in_a_column_of_their_own(header, times, expected):
    assert following(times, header)[0] == expected


def test_an_input_can_be_a_part_of_the_time_too(caplog):
    text = "date,hour,n\n" + "".join(f"2024-03-{1 + at // 24:02},{at % 24},{at % 5}\n" for at in range(720))
    schema, line = laid_out(text, known=["hour"], inputs=["date"])
    assert (schema.time, schema.known, schema.inputs) == (["date", "hour"], ["hour"], [])
    assert line.frequency.noun == "hour"
    assert "'date' is the time" in caplog.text


def test_times_that_are_mostly_absent_get_a_notice(caplog):
    following([f"2024-03-0{day} {hour}:00" for day in (1, 2) for hour in range(10, 15)])
    assert "--time none" in caplog.text


def test_true_is_one_category_however_it_is_spelled(caplog):
    table, schema, _ = read(
        pd.DataFrame({"on": [True, False] * 3, "y": [3.0, 1, 4, 2, 5, 9]}), one_target=True
    )
    schema = schema.fit(table, np.arange(6))
    later = read_table(io.StringIO("on,y\ntrue,1\nFALSE,2\n1,3\n"))
    assert (schema.encode(later, ["on"]).tolist(), caplog.text) == ([[0, 1], [1, 0], [0, 1]], "")
    assert [schema.category("on", cell) for cell in ("TRUE", False, "yes", None)] == [1, 0, -1, None]
