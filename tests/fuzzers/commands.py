"""Runs a command in this process, as if on a terminal, and a sound file for each of the tiny models."""

import copy
import io
import logging
import re
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from unittest import mock

from elman.cli import main
from elman.runtime.model_file import read
from fuzzers.sealing import opened

TESTS = Path(__file__).parents[1]
TASKS = TESTS / "tasks" / "version1"
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")
_STEPS = "".join(f"{n // 4},{n % 4},{n % 3},{n % 2},{['up', 'down'][n // 4 % 2]}\n" for n in range(32))
_TEXTS = "text,label\n" + "a good day,yes\nso very bad,no\n" * 4
_TEXT = "the red fox ran\nthe grey café shut\n" * 6
_DATA = {
    "text": ("a.txt", _TEXT),
    "subwords": ("a.txt", _TEXT),
    "classify_text": ("a.csv", _TEXTS),
    "classify_series": ("a.ts", "@classLabel true up down\n@data\n" + "1,2,3:0,1,0:up\n3,1:1,0:down\n" * 4),
    "tag": ("a.conll", "the DET\nhen NOUN\nran VERB\n\nfoxes NOUN\nsat VERB\n\n" * 4),
    "translate": ("a.tsv", "abc\tC B A\ncab\tB A C\nba\tA B\n" * 2),
    "caption": ("a.csv", "image,caption\n0.png,A red ball\n1.png,A blue ball lies on grey.\n"),
}
# No tiny classifier was trained on a table, so these two are given the columns that one would have.
_COLUMNS = {"target": "label", "categories": {}, "has_header": True}
_TABLES = {
    "classify_text": ({"layout": "text", "inputs": ["text"], "id": [], "time": [], "width": 2}, _TEXTS),
    "classify_series": (
        {"layout": "long", "inputs": ["a", "b"], "id": ["id"], "time": ["t"], "width": 5},
        "id,t,a,b,label\n" + _STEPS,
    ),
}


class _Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def command(*arguments, given="", terminal=True, statuses=(0, 2)):
    """The status, the results and the notices. A terminal must be sent no control code."""
    out = (_Terminal if terminal else io.TextIOWrapper)(io.BytesIO(), "utf-8", newline="")
    err, log = io.StringIO(), logging.getLogger("elman")
    log.addHandler(handler := logging.StreamHandler(err))
    stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(given.encode())))
    try:
        with (
            redirect_stdout(out),
            redirect_stderr(err),
            mock.patch.object(sys, "stdin", stdin),
            warnings.catch_warnings(action="ignore"),
        ):
            main(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code or 0
    finally:
        log.removeHandler(handler)
    out.flush()
    results, notices = out.buffer.getvalue().decode(), err.getvalue()
    assert status in statuses, status
    assert "Usage:" not in notices, notices
    assert not _CONTROL.search(results * terminal + notices), f"{arguments[0]} printed a control code"
    return status, results, notices


@cache
def originals():
    """By name: a model's description and arrays, and the name and text of a file that it reads."""
    found = {}
    for path in sorted(TESTS.glob("*/version1/*.elman")):
        description, arrays = opened(path)
        if description["task"] == "layer":
            network = read(path).network
            width = network.input_size if network.embedding is None else 1
            data = "a.csv", "".join(",".join([str(n % 3)] * width) + "\n" for n in range(40))
        else:
            data = _DATA.get(path.stem) or ("a.csv", (TASKS / "series.csv").read_text())
        found[path.stem] = description, arrays, data
    for name, (columns, text) in _TABLES.items():
        description, arrays, _ = found[name]
        settings = description["settings"] | {"columns": _COLUMNS | columns}
        found[f"{name}_table"] = description | {"settings": settings}, arrays, ("a.csv", text)
    description, arrays, (file, text) = copy.deepcopy(found["forecast"])
    description["settings"]["columns"] |= {"inputs": ["price"], "known": ["sky"]}
    arrays["arrays.ridge"] = arrays["arrays.ridge"][:30]
    future = "".join(
        f"{shop},2024-{day},,2,sun\n" for day in ("01-31", "02-01", "02-02") for shop in ("north", "south")
    )
    found["forecast_known"] = description, arrays, (file, text + future)
    return found


def uses(name, model, folder):
    """The arguments of every command that takes a model, on data that suits the original of this name."""
    file, text = originals()[name][2]
    (data := folder / file).write_text(text, "utf-8")
    more = []
    if name == "caption":
        from images import draw

        more = ["--encoder", TASKS / "caption_encoder"]
        for at, colour in enumerate(("red", "blue")):
            draw(folder / f"{at}.png", colour, at)
    return {
        "info": ["info", model],
        "info as JSON": ["info", model, "--json"],
        "eval": ["eval", model, data, *more],
        "predict": ["predict", model, data, *more],
        "generate": ["generate", model, "--length", 8, "--prompt", "a?", "--seed", 0],
        "search": ["generate", model, "--length", 4, "--beam", 2],
        "stream": ["stream", model],
        "C": ["export", model, "-o", folder / "a.c"],
        "ONNX": ["export", model, "-o", folder / "a.onnx"],
        "probe": ["probe", model, data, "--window", 2, *more],
        "page": ["probe", model, data, "--window", 2, "--report", folder / "a.html", *more],
    }, text[:200] + text[-150:]
