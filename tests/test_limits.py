"""Every row of the tables in docs/limits.md is accepted at the figure that it states, and refused just past it."""

import io
import re
import struct
import zipfile
import zlib
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from fuzzers.commands import TASKS, originals
from fuzzers.sealing import seal
from onnx import helper
from onnx_models import make_model, one_node, saved
from random_networks import CELLS, bare, dense

import elman
from elman.analysis.trip.options import TripOptions
from elman.compiler.graph import Graph, Node
from elman.data.arriving import whole_lines
from elman.data.images import read_image
from elman.data.tables import BadRow, read_table
from elman.data.tokenizers import TOKENIZERS
from elman.data.ts import read_ts
from elman.data.vocabulary import whole_blocks
from elman.runtime.architectures import TransformerDesign, check_windows
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer, Network, Step
from elman.tasks import as_model, find_task

PAGE = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
STATED = {
    name: int(figure.replace(",", ""))
    for name, figure in re.findall(r"^\| ([^|]+) \| ([\d,]+) \|", PAGE, re.MULTILINE)
}


def chain(operations, width=1):
    """A cell without weights: its input, its state, and negations."""
    nodes = [Node("input", name="x", shape=(width,)), Node("state", name="h", shape=(width,))]
    nodes += [Node("neg", (at,), shape=(width,)) for at in range(1, operations - 1)]
    graph = Graph(tuple(nodes), {"h": operations - 1}, {"y": operations - 1})
    return Layer((Step("chain", graph, {}, width),))


def transformer(**sizes):
    usual = dict.fromkeys(["input_size", "hidden_size", "layers", "window", "heads", "inner_size"], 1)
    return TransformerDesign(**usual | {"head_size": 2} | sizes, positions="rotary", bidirectional=False)


def option(task, name, **others):
    return lambda n: find_task(task).training_options(**{name: n}, **others)


def networks(count):
    description, arrays, _ = originals()["layer"]
    seal(Path("a.elman"), description | {"stacks": {str(at): {} for at in range(count)}}, arrays)
    elman.load("a.elman")


def forecast_window(cells):
    bundle = elman.load(TASKS / "forecast.elman").bundle
    geometry = bundle.settings["geometry"] | {"segment": 1, "lookback": cells // 10_000, "horizon": 10_000}
    as_model(replace(bundle, settings=bundle.settings | {"geometry": geometry})).info()


def onnx_bytes(size):
    with open("a.onnx", "wb") as file:
        file.truncate(size)
    elman.import_onnx("a.onnx")


def onnx_nodes(count):
    model = one_node("GRU")
    model.graph.node.extend([helper.make_node("Identity", ["X"], ["unused"])] * (count - 1))
    elman.import_onnx(saved(model, Path()))


def onnx_numbers(count):
    zeros = helper.make_node("ConstantOfShape", ["shape"], ["Y"])
    elman.import_onnx(saved(make_model([zeros], {"X": [1, 1, 1]}, ["Y"], {"shape": [count]}), Path()))


def onnx_weights(count):
    pair = dense(1000, 2000), dense(2000, 1000)
    as_model(Bundle("layer", Network(pair * (count // 4_000_000 + 1)))).export("a.onnx")


def picture(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">II5B", pixels, 1, 1, 0, 0, 0, 0))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    read_image(Path("a.png"), 8)


def workbook(size):
    with zipfile.ZipFile("a.xlsx", "w") as archive:
        archive.writestr("sheet", "")
        archive.filelist[0].file_size = size
    read_table("a.xlsx")


def uneven(missing):
    read_ts(io.StringIO("@data\n" + ",".join("1" * (missing // 8192 + 2)) + ":1" * 8192))


def watch(name, lines):
    """Gives the lines to `elman stream`'s watcher, once it is full of series or of planned rows."""

    def run(count):
        seal(Path("a.elman"), *originals()[name][:2])
        model = elman.load("a.elman")
        watcher = model.watcher()
        earlier = {str(10**6 + at): {} for at in range(count - 1)}
        series = {"a": watcher.fresh | {"plan": earlier}} if name == "forecast_known" else earlier
        watcher.progress.state["series"] = series
        for number, line in enumerate(lines, 1):
            watcher.answer(line, number)

    return run


HEADER = "shop,day,sold,price,sky\n"
train = partial(elman.train, steps=1, progress=False)
PAST = {
    "Operations in a cell": chain,
    "Operations in one step of a network": lambda n: Network(
        (chain(4096),) * 7 + (chain(2048), chain(n - 30_720))
    ),
    "Units in a value, and rows or columns in a weight": lambda n: dense(1, n),
    "Units in all the values of one step": lambda n: Network((chain(-(-n // 2**20), 2**20),)),
    "Layers in a saved network": lambda n: Network((dense(1, 1),) * n),
    "Networks in a model file": networks,
    "Layers in a module of `elman.nn`": lambda n: elman.nn.GRU(1, 1, n),
    "Layers in a saved baseline backbone": lambda n: transformer(layers=n),
    "Steps in a baseline backbone's window": lambda n: transformer(window=n),
    "Numbers that one stream keeps in such windows": lambda n: check_windows(
        transformer(window=2**16, heads=n // 2**26 + 1, head_size=512)
    ),
    "Numbers in one window of a forecast": forecast_window,
    "`--hidden`": option("text", "hidden"),
    "`--layers`": option("text", "layers"),
    "`--layers` for translate and caption": option("caption", "layers"),
    "`--vocab`": option("text", "vocab"),
    "`--batch`": option("text", "batch"),
    "`--window`": option("text", "window"),
    "`--window` for regress": option("regress", "window"),
    "`--window` for forecast": option("forecast", "window", horizon=1),
    "`--season`": option("forecast", "season", horizon=1),
    "`--horizon`": option("forecast", "horizon"),
    "`--folds`": option("classify", "folds"),
    "`--threads`": option("text", "threads"),
    "`--beam` and `--n-best`": lambda n: elman.load(TASKS / "subwords.elman").generate(length=1, beam=n),
    "`--window` for `elman probe`": lambda n: elman.probe(TASKS / "subwords.elman", "a.txt", window=n),
    "`--distances` and `--test-distances` for `elman trip`": lambda n: TripOptions(distances=n).trials(),
    "`--items` for `elman trip`": lambda n: TripOptions(task="copy", items=n, distances=1000).trials(),
    "Runs in one `elman trip`": lambda n: TripOptions(cell="gru", distances=5, seed=range(n)).trials(),
    "Backbones in one `elman compare`": lambda n: elman.compare(
        "text", "a.txt", cell=[*elman.cells.BUILT_IN][:n]
    ),
    "`--lengths` for `elman compare`": lambda n: elman.compare("text", "a.txt", lengths=[n]),
    "`--parameters` for `elman compare`": lambda n: elman.compare("text", "a.txt", parameters=n),
    "`--hidden` for `elman size`, which builds nothing": lambda n: elman.size(hidden=n),
    "`--vocab` for `elman size`": lambda n: elman.size(vocab=n),
    "`--layers` for `elman size`": lambda n: elman.size(layers=n),
    "Characters in a line that is a row or an example": lambda n: read_ts(io.StringIO("1" * n)),
    "Characters in a word of a text": lambda n: list(whole_blocks(["a" * n], TOKENIZERS["word"])),
    "Characters in a word or row of `elman stream`": lambda n: list(whole_lines(["1" * n])),
    "Columns in a table": lambda n: read_table(io.StringIO(",".join("1" * n))),
    "Classes": lambda n: train("classify", [("a b", str(at)) for at in range(n)] * 2),
    "Tags": lambda n: train("tag", [[("a", str(at))] for at in range(n)], valid=[[("a", "0")]]),
    "Pixels in an image": picture,
    "Bytes that a workbook unpacks to": workbook,
    "Values left out of a `.ts` file's shorter channels, or of JSON objects": uneven,
    "Streams in one batch": lambda n: as_model(Bundle("layer", bare(CELLS["gru"]))).streams(n),
    "Series in `elman stream`": watch("regress", [HEADER, "a,2024-01-01,1,2,sun\n"]),
    "Planned rows of one series in `elman stream`": watch(
        "forecast_known", [HEADER, "a,2024-01-01,,2,sun\n"]
    ),
    "Bytes in an ONNX file, with its weights": onnx_bytes,
    "Nodes in an ONNX file, with its functions written out": onnx_nodes,
    "Numbers computed in following an ONNX graph": onnx_numbers,
    "Weights in a model exported to ONNX": onnx_weights,
}


def test_the_page_and_this_file_list_the_same_limits():
    assert list(STATED) == list(PAST)


def figure(name):
    limit = STATED[name]
    return "2 GiB" if name.startswith("Bytes in an ONNX") else rf"\b({limit:,}|{limit})\b(?!,\d)"


@pytest.mark.parametrize("name", PAST)
def test_a_refusal_names_the_stated_limit(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((elman.ElmanError, BadRow), match=figure(name)):
        PAST[name](STATED[name] + 1)


# At its limit, each of these takes gigabytes or many seconds, or is a product that these inputs cannot hit exactly.
TOO_LARGE = (
    "Layers in a module of `elman.nn`",
    "Numbers that one stream keeps in such windows",
    "Numbers in one window of a forecast",
    "Columns in a table",
    "Classes",
    "Tags",
    "Values left out of a `.ts` file's shorter channels, or of JSON objects",
    "Bytes in an ONNX file, with its weights",
    "Nodes in an ONNX file, with its functions written out",
    "Numbers computed in following an ONNX graph",
    "Weights in a model exported to ONNX",
)
# These inputs are only sound as far as the limit's check, and so meet this next.
NEXT_ERROR = {
    "Networks in a model file": "main",
    "`--window` for `elman probe`": "a.txt",
    "Backbones in one `elman compare`": "a.txt",
    "`--lengths` for `elman compare`": "a.txt",
    "`--parameters` for `elman compare`": "a.txt",
    "Characters in a line that is a row or an example": "expected a header line",
    "Pixels in an image": "truncated",
    "Bytes that a workbook unpacks to": "not a workbook",
}


@pytest.mark.parametrize("name", [name for name in PAST if name not in TOO_LARGE])
def test_the_limit_itself_is_accepted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(elman.ElmanError, match=NEXT_ERROR[name]) if name in NEXT_ERROR else nullcontext():
        PAST[name](STATED[name])
