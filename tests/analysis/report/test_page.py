import io
import re

import PIL.Image
import pytest
from browser import open_page

from elman.analysis.report.charts import Line, bar_chart, line_chart
from elman.analysis.report.page import (
    Code,
    Gallery,
    Image,
    Section,
    Shaded,
    Table,
    check_page,
    shown,
    write_page,
)
from elman.errors import ElmanError

TYPED = '_$a^$ <script>"&amp;'


def every_block(text):
    image = io.BytesIO()
    PIL.Image.new("RGB", (60, 40), "teal").save(image, "jpeg")
    lines = [Line(text, [1, 10, 100], [1, 1e-3, 0]), Line("记忆", [1, 100], [None, 1e-7], dashed=True)]
    return [
        text,
        line_chart(text, lines, text, text, log_x=True, log_y=True, levels={text: 0.01}, marks={text: 20}),
        bar_chart(
            text, [text, "b"], {text: [662352, 2e6], "c": [1e5, 3e6]}, text, stacked=True, caption=text
        ),
        Table([text, "n"], [[text, 1234567], [None, 0.5]], text),
        Code(text),
        Gallery([Image(image.getvalue(), text, [text])]),
        Shaded(text, [(text, 0.5), ("b", float("nan"))], text),
    ]


def test_users_text_stays_text_in_every_place_and_the_page_suits_a_phone(tmp_path):
    path = tmp_path / "page.html"
    write_page(path, TYPED, [TYPED, "x" * 200], [Section(TYPED, every_block(TYPED))], figures={TYPED: 90})
    seen = open_page(path, width=360)
    assert seen.problems == []
    assert (seen.title, seen.charts, seen.pictures) == (TYPED, 2, 1)
    assert seen.text.count(TYPED) == 25
    assert "记忆" in seen.text
    assert "mathdefault" not in seen.text


def test_the_browser_finds_what_is_wrong_with_a_page(tmp_path):
    path = tmp_path / "bad.html"
    path.write_text(
        '<img src="absent.png"><script></script><svg width="900"><text y="9" font-size="4">a</text></svg>'
    )
    problems = " ".join(open_page(path, width=400).problems)
    for expected in ("requests file:", "logs", "script", "broken picture", "sideways", "under 9 pixels"):
        assert expected in problems


@pytest.mark.parametrize(
    ("name", "reason"), [("model.elman", "ends in .html"), ("no/page.html", "Cannot write")]
)
def test_a_page_that_could_not_be_written_is_refused_early(tmp_path, name, reason):
    with pytest.raises(ElmanError, match=reason):
        check_page(tmp_path / name)
    check_page(tmp_path / "page.html")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("x", "log_x"), [([1], True), ([1, 2, 3], True), ([0, 1, 2], False)])
def test_ticks_are_whole_steps_and_cover_the_range_that_is_shown(x, log_x):
    line = Line("", x, [1, 0.7, 0.4][: len(x)])
    svg = line_chart("", [line], "x", "y", log_x=log_x, log_y=True, y_range=(3e-3, 2)).svg
    assert re.findall(r">([^<]+)</text>", svg) == [*map(str, x), "x", "0.01", "0.1", "1", "y"]


def test_numbers_are_shown_to_three_figures():
    values = [1234567, 0.5, 99.99, 1234.5, 1.5e-7, 0.0, float("nan"), None, True]
    assert list(map(shown, values)) == ["1,234,567", "0.500", "100", "1,234", "1.50e-07", "0", "", "", "yes"]
