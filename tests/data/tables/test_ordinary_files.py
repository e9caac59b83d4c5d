"""Files as R, Excel, Yahoo, weather stations and meters write them: read right, or refused with the option to give."""

import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import zipfile
from dataclasses import asdict, fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from elman.data.options import ReadKeywords, ReadOptions
from elman.data.tables import (
    BadRow,
    Frequency,
    LineReader,
    Roles,
    Schema,
    evenly_spaced,
    read_series,
    read_series_for,
    read_table,
    upgrade_schema,
)
from elman.data.text import read_text
from elman.errors import ElmanError


def lines(header, rows):
    return "".join(f"{row}\n" for row in [header, *rows])


def opened(data):
    return io.StringIO(data) if isinstance(data, str) else data


def read(data, one_target=False, **given):
    roles = Roles(**{role: given.pop(role).split(",") for role in Roles._fields if role in given})
    table, schema, line = read_series(opened(data), ReadOptions(**given), roles, one_target)
    return table, schema.fit(table, np.arange(len(table))), evenly_spaced(line, table)


def next_times(data, count=2, **given):
    line = read(data, **given)[2]
    return line.frequency.around(line.times.take(line.rows[-1:]), 1 + np.arange(count)).astype(str).tolist()


def dated(times, form=None):
    texts = times.strftime(form) if form else times
    return lines("date;v", (f"{time};{at % 5}" for at, time in enumerate(texts)))


def daily(name, values):
    days = pd.date_range("2024-01-01", periods=len(values))
    return lines(f"date\t{name}", (f"{day.date()}\t{value}" for day, value in zip(days, values, strict=True)))


def column(values, **options):
    return read_table(opened(daily("v", values)), ReadOptions(**options)).numbers("v")


@pytest.mark.parametrize(
    "text",
    [
        '"a","y"\n"1",2.5,0\n"2",3.5,1\n',
        '"a" "y"\n"140" 2.5 0\n"141" 3.5 1\n',
        "a\ty\nfirst\t2.5\t0\nsecond\t3.5\t1\n",
        "a,y\n2.5,0,\n3.5,1,\n",
    ],
)
@pytest.mark.parametrize("names", [[], ["y"]])
def test_row_names_move_no_column(text, names):
    table = read_table(opened(text), names=names)
    assert (table.numbers("a").tolist(), table.numbers("y").tolist()) == ([2.5, 3.5], [0, 1])


def test_unquoted_decimal_commas_are_not_row_names():
    with pytest.raises(ElmanError, match="line 2: expected 2 cells as in the header"):
        read_table(opened("day,flow\n2024-03-01,4,25\n2024-03-02,4,5\n"))


@pytest.mark.parametrize("name", ["datatraining.txt", "datatest.txt", "datatest2.txt"])
def test_occupancy_as_r_wrote_it(data_dir, name):
    path = data_dir / "occupancy" / name
    table, schema, line = read(path, one_target=True, target="Occupancy")
    assert (schema.time, len(schema.inputs), line.frequency.noun) == (["date"], 5, "minute")
    np.testing.assert_allclose(table.numbers("Light"), pd.read_csv(path).Light)


def test_a_header_of_several_levels(caplog):
    table = read_table(opened("Price,Close\nTicker,ZZZ\nDate,\n2023-11-01,50.5\n"))
    assert (table.names, table.numbers("Close").tolist()) == (["Date", "Close"], [50.5])
    assert "Skipped lines 2 to 3" in caplog.text


@pytest.mark.parametrize(
    "second", ["Year,v\n2021,5\n2022,6", "Year,a,b\n" + "\n".join(f"{1950 + n},1,2" for n in range(60))]
)
@pytest.mark.parametrize("between", ["\nBy year\n", "By year,\n", "\n"])
def test_a_second_table_is_placed(between, second):
    first = lines("Month,v", (f"2023-{month:02},{month}" for month in range(1, 13)))
    with pytest.raises(ElmanError, match=f"line {14 + between.startswith(chr(10))}: a second table"):
        read_table(opened(first + between + second))


QUARTERS = [f"{year},{quarter},{quarter}" for year in range(2000, 2020) for quarter in range(1, 5)]
DAYS = [f"2023,{day},{day % 5}" for day in range(296, 305)]
HOURS = pd.date_range("2024-03-01", periods=24 * 21, freq="h")
OPEN = HOURS[(HOURS.hour >= 7) & (HOURS.hour <= 21)]
MONTHS = pd.date_range("2022-01-01", "2023-12-01", freq="MS")


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (lines("Year,Qtr,gdp", QUARTERS), {"time": "Year,Qtr"}, ["2020-01-01", "2020-04-01"]),
        (lines("Year,Qtr,gdp", QUARTERS), {}, ["2020-01-01", "2020-04-01"]),
        (lines("a,b,gdp", QUARTERS), {"time": "a,b", "date_format": "%Y %q"}, ["2020-01-01", "2020-04-01"]),
        (lines("YEAR,DOY,temp", DAYS), {"time": "YEAR,DOY"}, ["2023-11-01", "2023-11-02"]),
        (
            lines("YEAR,DOY,temp", DAYS),
            {"time": "YEAR,DOY", "date_format": "%Y %j"},
            ["2023-11-01", "2023-11-02"],
        ),
        ("date,HR\n2024-03-01,61\n2024-03-02,64\n", {}, ["2024-03-03", "2024-03-04"]),
        ("year,month,week,v\n2024,2,8,1\n2024,2,9,2\n", {}, ["2024-03-04", "2024-03-11"]),
        ("Month,Year,v\nNov,2023,1\nDec,2023,2\n", {}, ["2024-01-01", "2024-02-01"]),
        (
            "#YY MM DD hh mm v\n24 03 01 23 40 1\n24 03 01 23 50 2\n",
            {},
            ["2024-03-02 00:00:00", "2024-03-02 00:10:00"],
        ),
        ("date,hour,v\n20240301,23,1\n20240301,24,2\n", {}, ["2024-03-02 01:00:00", "2024-03-02 02:00:00"]),
        (
            "date,time,v\n2024-03-01,900,1\n2024-03-01,930,2\n",
            {},
            ["2024-03-01 10:00:00", "2024-03-01 10:30:00"],
        ),
        (
            lines("Day;Clock;v", HOURS.strftime("%d/%m/%Y;%H.%M.%S;2,5")),
            {},
            ["2024-03-22 00:00:00", "2024-03-22 01:00:00"],
        ),
        (dated(pd.date_range("1949", "1960-12", freq="MS"), "%b-%y"), {}, ["1961-01-01", "1961-02-01"]),
        (dated(pd.date_range("1960", "2023-12", freq="MS"), "%b-%y"), {}, ["2024-01-01", "2024-02-01"]),
        (dated(pd.date_range("2024-03-13", "2024-03-31"), "%d/%m/%y"), {}, ["2024-04-01", "2024-04-02"]),
        (dated(pd.date_range("2024-01-01", "2024-12-31"), "%y-%m-%d"), {}, ["2025-01-01", "2025-01-02"]),
        (dated(HOURS[::24], "%y-%m-%d"), {"date_format": "year-first"}, ["2024-03-22", "2024-03-23"]),
        (dated(MONTHS.union(MONTHS + pd.Timedelta(days=14))), {}, ["2024-01-01", "2024-01-15"]),
        (dated(pd.date_range("2023-01-15", "2024-02-15", freq="SME")), {}, ["2024-02-29", "2024-03-15"]),
        (dated(OPEN), {}, ["2024-03-22 07:00:00", "2024-03-22 08:00:00"]),
        (dated(OPEN[OPEN.day_of_week < 4]), {}, ["2024-03-25 07:00:00", "2024-03-25 08:00:00"]),
        (
            dated(pd.bdate_range("2024-01-01", "2024-03-01", freq="C", weekmask="Mon Wed Fri")),
            {},
            ["2024-03-04", "2024-03-06"],
        ),
        (dated([45350, 45351]), {}, ["2024-03-01", "2024-03-02"]),
        (dated([45350, 45351]), {"date_format": "number"}, ["45352", "45353"]),
        (dated([1709078400000, 1709164800000]), {"date_format": "unix"}, ["2024-03-01", "2024-03-02"]),
        (
            dated(["2024-10-27 01:00 CEST", "2024-10-27 02:00 CEST", "2024-10-27 02:00 CET"]),
            {},
            ["2024-10-27 03:00:00+01:00", "2024-10-27 04:00:00+01:00"],
        ),
        (
            pd.Series(np.arange(12.0) % 5, pd.period_range("2021Q1", periods=12, freq="Q-MAR")),
            {},
            ["2023-04-01", "2023-07-01"],
        ),
        (
            pd.Series(
                [3.0, 1, 2], pd.date_range("2024-03-30 22:00", periods=3, freq="h", tz="Europe/Berlin")
            ),
            {},
            ["2024-03-31 01:00:00+01:00", "2024-03-31 03:00:00+02:00"],
        ),
        (
            pd.Series([3.0, 1, 2], pd.date_range("2024-03-28", periods=3, tz="Europe/Berlin")),
            {},
            ["2024-03-31 00:00:00+01:00", "2024-04-01 00:00:00+02:00"],
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_the_next_times(data, options, expected):
    assert next_times(data, **options) == expected


def test_the_seasons_of_fixed_days_and_of_opening_hours():
    halves, hours = (read(dated(times))[2] for times in (MONTHS.union(MONTHS + pd.Timedelta(days=14)), OPEN))
    assert (halves.frequency.seasons[0], hours.frequency.seasons) == (24, [15, 105])
    assert hours.rows.tolist() == list(range(len(OPEN)))
    assert Frequency(**json.loads(json.dumps(asdict(hours.frequency)))).is_sound()
    assert not Frequency("months", slots=[15, 1]).is_sound()


SALES = pd.DataFrame(
    {
        "at": np.datetime64("2024-01-01T00:00:00")
        + np.sort(np.random.default_rng(0).integers(0, 200 * 86_400, 1999)),
        "amount": np.random.default_rng(1).integers(1, 50, 1999),
    }
)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (lines("a,b,gdp", QUARTERS), {"time": "a,b"}, "which part of the time.*--date-format"),
        ("year,month,day,v\n2023,2,28,1\n2023,2,29,2\n", {}, "line 3.*no date"),
        ("day;sales\n1;1.200\n2;950\n", {}, "line 2.*'1.200'.*--decimal"),
        ("day;sales\n1;7\n2;1,234\n", {}, "line 3.*'1,234'.*--decimal"),
        ("day\tsales\n1\t1.200\n2\t950\n", {}, "line 2.*--decimal"),
        (dated(pd.date_range("2024-03-01", "2024-03-31"), "%y-%m-%d"), {}, "--date-format year-first"),
        (dated(["01/02/2024", "01/03/2024", "01/04/2024", "02/05/2024"]), {}, "--date-format day-first"),
        (dated([f"{day} maggio 2024" for day in range(9, 0, -1)]), {}, "line 2.*--date-format.*--time none"),
        (lines("giorno,v", (f"{day} maggio 2024,{day % 3}" for day in range(9, 0, -1))), {}, "--date-format"),
        ("2024-03-01,5\n2024-03-01,7\n", {}, "line 2.*--resample.*--aggregate"),
        (lines("day,at,v", HOURS.strftime("%Y-%m-%d,%Hh%M,%d")), {}, "--resample.*--time"),
        (daily("v", ["2 kg", "500 g", "3 kg"]), {}, "line 3.*not a number in kg"),
        (SALES, {}, "--resample.*--aggregate"),
        ("v\n1\n5\n2\n", {"resample": "1d", "aggregate": "sum"}, "needs a column of times"),
        ("t,v\n1,1\n2,5\n", {"resample": "1d", "aggregate": "sum"}, "plain number.*--date-format unix"),
        ("Month,kayak\n2015-03,<1\n2015-04,5\n", {}, "line 2.*'<1'.*--missing"),
        ("Month,kayak\n2015-03,<1\n2015-04,<1\n2015-05,5\n", {}, "line 2.*'<1'.*--missing"),
        (
            daily("v", [f"{n} {'kg' if n % 9 else 'lb'}" for n in range(1, 40)]),
            {},
            "line 10.*not a number in kg",
        ),
        (
            "shop,day,v\na,2024-01-01,1\n,2024-01-02,2\n",
            {"id": "shop"},
            "line 3: the --id column 'shop' is empty",
        ),
        (
            lines(
                "day,a,b,v",
                (f"2024-01-{1 + n // 2:02},{'xy'[n % 2]},{'pq'[n % 4 % 3 > 0]},{n % 5}" for n in range(20)),
            ),
            {},
            "--id a or --id b",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_in_doubt_is_refused_with_its_place_and_option(data, options, message):
    with pytest.raises(ElmanError, match=message):
        read(data, **options)


@pytest.mark.parametrize("how", ["sum", "mean", "last", "count"])
@pytest.mark.parametrize(("period", "rule"), [("1d", "D"), ("6h", "6h"), ("1mo", "MS"), ("w", "W-MON")])
def test_resampling_agrees_with_pandas(how, period, rule):
    shuffled = SALES.sample(frac=1, random_state=0)
    table, _, line = read(shuffled, target="amount", resample=period, aggregate=how)
    expected = SALES.set_index("at").amount.resample(rule, closed="left", label="left").agg(how)
    np.testing.assert_allclose(line.arrange(table.numbers("amount")), expected)
    assert line.times.values[line.rows[-1]] == expected.index[-1]


def test_a_log_of_events_is_counted_for_each_id_at_prediction_too():
    text = "at,shop\n2024-01-01 09:10,a\n2024-01-01 09:10,a\n2024-01-03 11:00,a\n2024-01-02 08:00,b\n"
    table, schema, line = read(text, id="shop", resample="1d", aggregate="count")
    assert (line.arrange(table.numbers("count")).tolist(), line.lengths.tolist()) == ([2, 0, 1, 1], [3, 1])
    options = ReadOptions(**table.options.saved())
    later = read_series_for(opened(text), options, schema, line.frequency, ["shop", "at", "count"])
    assert later.table.numbers("count").tolist() == [2, 0, 1, 1]


def test_codes_of_nines_are_missing_only_far_outside_the_range(caplog):
    assert_array_equal(column([8, 12, -999, 9999.9, -999]), [8, 12, np.nan, np.nan, np.nan])
    assert "line 4: -999 and 9999.9 is far outside the range of 'v'" in caplog.text
    for real in ([8, 12, 99], [400, 999, 650], [-700, -999, 20], [1.5, 9.99], [999, 999]):
        assert column(real).tolist() == real
    assert column([8, 12, -999], missing="none").tolist() == [8, 12, -999]
    assert_array_equal(column([8, "-200.0", "<1", -999], missing="-200,<1"), [8, np.nan, np.nan, -999])


def test_a_later_table_and_a_stream_know_the_range_and_the_unit_of_training():
    _, schema, line = read(daily("v", ["800 kg", "1200 kg", "950 kg"]))
    later = read_series_for(opened(daily("v", [5, 999, -999])), ReadOptions(), schema, line.frequency, ["v"])
    assert_array_equal(later.table.numbers("v"), [5, 999, np.nan])
    reader = LineReader(schema, ReadOptions(), ["v"])
    assert [reader.values({"v": cell}, ["v"])["v"] for cell in ("999", "-999", "7 kg", "True")] == [
        999,
        None,
        7,
        1,
    ]
    with pytest.raises(BadRow, match="'7 lb'"):
        reader.values({"v": "7 lb"}, ["v"])


def test_the_mark_of_training_decides_only_what_is_in_doubt():
    _, schema, line = read("t;v\n1;1.200\n2;950\n", decimal=",")
    for text, expected in [("t;v\n1;1.300\n", 1300), ("t,v\n1,1.375\n", 1.375), ("t;v\n1;1.25\n", 1.25)]:
        assert (
            read_series_for(opened(text), ReadOptions(), schema, line.frequency, ["v"]).table.numbers("v")
            == expected
        )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12 kg", "7.5 kg", "3"], [12, 7.5, 3]),
        (["21,5 °C", "4 °C"], [21.5, 4]),
        (["3.1B", "850M", "1.5K", "7"], [3.1e9, 850e6, 1500, 7]),
        (["'-0.108", "0.5"], [-0.108, 0.5]),
        (["True", "FALSE", "1"], [1, 0, 1]),
        (["EUR 5.5", "EUR 6"], [5.5, 6]),
    ],
)
def test_numbers_with_more_than_digits(cells, expected):
    assert column(cells).tolist() == expected


def test_a_column_for_each_year_gives_a_series_for_each_row():
    rows = [
        f"{name},{name[:2]}," + ",".join(str(at + year % 7) for year in range(44))
        for at, name in enumerate(["North", "South"])
    ]
    text = lines("name,code," + ",".join(map(str, range(1980, 2024))), rows)
    table, schema, line = read(text)
    assert (schema.targets, schema.inputs, line.ids) == (["value"], [], [("North",), ("South",)])
    assert line.arrange(table.numbers("value"))[42:46].tolist() == [0, 1, 1, 2]
    assert next_times(text) == ["2024", "2025"]
    later = read_series_for(
        pd.read_csv(opened(text)), ReadOptions(), schema, line.frequency, ["name", "time", "value"]
    )
    assert later.line.lengths.tolist() == [44, 44]


@pytest.mark.parametrize(
    "header", ["unit,cycle,sensor,rul", "bearing,cycle,sensor,rul", "engine,age,sensor,rul", "a,b,sensor,rul"]
)
def test_a_count_that_starts_again_gives_a_series_for_each_unit(header):
    rows = [
        f"{unit},{at},{at * unit % 7}.5,{n - at}"
        for unit, n in enumerate([26, 9, 17], 1)
        for at in range(1, n + 1)
    ]
    _, schema, line = read(lines(header, rows), one_target=True, target="rul")
    unit, cycle, *_ = header.split(",")
    assert (schema.id, schema.time, schema.inputs) == ([unit], [cycle], [cycle, "sensor"])
    assert line.lengths.tolist() == [26, 9, 17]


def test_two_columns_can_make_the_id():
    rows = (
        f"2024-01-{day:02},{store},{item},{day % 4}"
        for day in range(1, 9)
        for store in (1, 2)
        for item in "ab"
    )
    assert read(lines("date,store,product,sold", rows))[1].id == ["product", "store"]


def test_a_constant_is_no_target():
    rows = (f"900000000000000123,230,2023-11-{day:02},{8 + day % 3}" for day in range(1, 9))
    schema = read(lines("meter,volts,date,kwh", rows))[1]
    assert (schema.targets, "meter" in schema.inputs) == (["kwh"], False)


@pytest.mark.parametrize(
    "text", ["a,b\n1,1\n2,2\n,\n4,4\n", "b\n1\n2\n\n4\n", "a,b\n,\n1,1\n\n2,2\n,\n4,4\n,\n,\n"]
)
def test_an_empty_row_among_rows_without_times_is_a_gap(text):
    table, _, line = read(text, target="b")
    assert_array_equal(line.arrange(table.numbers("b")), [1, 2, np.nan, 4])


@pytest.mark.parametrize("every", [2, 5])
def test_a_flag_that_is_one_or_empty_keeps_both_values(every):
    rows = [f"{at % 7},{'' if at % every else 1}" for at in range(20)]
    table, schema, _ = read(lines("sales,promo", rows))
    assert (schema.targets, schema.categories) == (["sales"], {"promo": ["", "1"]})
    assert schema.encode(table, ["promo"])[:2].tolist() == [[0, 1], [1, 0]]
    assert [schema.category("promo", cell) for cell in (1.0, "0", None)] == [1, 0, 0]


def test_a_rare_value_is_no_category_and_numbers_can_be_categories():
    rows = [f"{at % 7},{'007' if at % 2 else '10'},{'ab'[at % 2] if at else '555-0199'}" for at in range(20)]
    schema = read(lines("v,zone,note", rows), as_text="zone")[1]
    assert schema.categories == {"zone": ["007", "10"], "note": ["a", "b"]}


def test_format_1_schemas_read_times_as_they_did():
    def times(text, names):
        saved = {"targets": ["v"], "inputs": [], "known": [], "id": [], "time": names, "file": [*names, "v"]}
        schema = Schema(**upgrade_schema(saved | {"date_format": None}))
        frequency = Frequency("months" if names[1:] else "numbers")
        return read_series_for(
            opened(text), ReadOptions(), schema, frequency, ["v"]
        ).line.times.values.tolist()

    assert times("day,v\n45352,1\n", ["day"]) == [45352]
    assert times("a,b,v\n2024,3,1\n", ["a", "b"]) == times("Month,Year,v\n3,2024,1\n", ["Month", "Year"])
    assert times("a,b,v\n2024,3,1\n", ["a", "b"]) == [dt.datetime(2024, 3, 1)]


def zipped(data, names=("t.csv", "__MACOSX/._t.csv")):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "pack"),
    [("t.csv.gz", gzip.compress), ("t.csv.BZ2", bz2.compress), ("t.xz", lzma.compress), ("t.zip", zipped)],
)
def test_compressed_tables_and_texts(tmp_path, name, pack):
    text, path = "a;b\n1;2,5\n2;3\n", tmp_path / name
    path.write_bytes(pack(text.encode()))
    assert (read_table(path).numbers("b").tolist(), read_text(path)) == ([2.5, 3], text)
    path.write_bytes(pack(text.encode())[:-12])
    with pytest.raises(ElmanError, match="Cannot unpack"):
        read_table(path)


def test_an_archive_of_several_files_and_a_binary_file_are_named_as_such(tmp_path):
    (tmp_path / "t.zip").write_bytes(zipped("a\n1\n", ["a.csv", "b.csv"]))
    with pytest.raises(ElmanError, match=r"Expected one file in .* has 2"):
        read_table(tmp_path / "t.zip")
    (tmp_path / "t.csv").write_bytes(zipped("a\n1\n"))
    with pytest.raises(ElmanError, match=r"as a binary file does\.$"):
        read_table(tmp_path / "t.csv")


def test_parquet_feather_polars_and_arrow(tmp_path):
    arrow, polars = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=2),
            "id": pd.array([900000000000000123, None]),
            "x": [1.5, None],
        }
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    for data in (
        tmp_path / "t.parquet",
        tmp_path / "t.feather",
        arrow.table(frame),
        polars.from_pandas(frame),
    ):
        table = read_table(data)
        assert [table.texts(name).tolist() for name in frame] == [
            ["2024-01-01", "2024-01-02"],
            ["900000000000000123", ""],
            ["1.5", ""],
        ]
    (tmp_path / "t.parquet").write_text("a,b\n")
    with pytest.raises(ElmanError, match=r"Cannot read .* as Parquet"):
        read_table(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resample": "1h"}, "go together"),
        ({"resample": "5m", "aggregate": "sum"}, "--resample must be a period"),
        ({"resample": "1h", "aggregate": "max"}, "--aggregate must be mean or"),
        ({"decimal": ";"}, "--decimal must be"),
        ({"date_format": "dmy"}, "--date-format must be"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ElmanError, match=message):
        ReadOptions(**options)


def test_the_keywords_are_the_options():
    assert list(ReadKeywords.__annotations__) == [one.name for one in fields(ReadOptions)]


@pytest.mark.parametrize(
    "text",
    ["2024-03-01,oops\n2024-03-02,5\n2024-03-03,6\n", "It was a very good film\t#REF!\nBad\t0\nFine\t1\n"],
)
def test_a_first_row_with_a_bad_cell_is_no_header(text):
    assert len(read_table(opened(text))) == 3


def test_a_stream_keeps_the_date_format_that_its_rows_have_shown():
    reader = LineReader(read(daily("v", [1, 5, 2]))[1], ReadOptions(), ["v"])
    times = [str(reader.time({"date": text}).values[0])[:10] for text in ("29/02/2024", "01/03/2024")]
    assert times == ["2024-02-29", "2024-03-01"]


@pytest.mark.parametrize(("delimiter", "mark"), [(",", ""), (" ", "# "), (" ", "")])
def test_a_long_preamble_of_comments(delimiter, mark):
    comments = [f"# Please cite these data, as note {at} of the station's log says" for at in range(70)]
    rows = (delimiter.join([str(2000 + at // 12), str(1 + at % 12), f"{at % 7}.5"]) for at in range(120))
    text = lines("\n".join([*comments, mark + delimiter.join(["year", "month", "ppm"])]), rows)
    table, schema, _ = read(text)
    assert (len(table), schema.time, schema.targets) == (120, ["year", "month"], ["ppm"])


def test_a_column_of_empty_texts_keeps_its_rows():
    assert read_table(opened('text\n""\n""\n'), names=["text"]).texts("text").tolist() == ["", ""]
