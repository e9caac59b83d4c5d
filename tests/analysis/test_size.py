import io
import json
import math
import subprocess
import sys

import pytest
import torch
from browser import open_page
from commands import command
from torch.utils.flop_counter import FlopCounterMode

import elman
from elman.cells import BUILT_IN, projected_lstm
from elman.ops import Output, hidden_size, linear, outer, vecmat, with_shape

PARTS = ("recurrent", "input", "bias", "output")


def weights(module, word=""):
    return sum(weight.numel() for name, weight in module.named_parameters() if word in name)


def test_elmans_cell_follows_the_textbook_formula(capsys):
    arguments = "size --cell rnn --input 128 --vocab 10000 --hidden 64,128,256,512,1024 --json"
    rows = json.loads(command(capsys, *arguments.split()).out)
    assert [row["total"] for row in rows] == [662_352, 1_322_896, 2_668_560, 5_458_192, 11_430_672]
    for row in rows:
        H = row["hidden"]
        assert [row[part] for part in PARTS] == [H * H, H * 128, H, 10_000 * H + 10_000]
        assert (row["embedding"], row["state_bytes"], row["state_bits"]) == (1_280_000, 4 * H, 32 * H)
        assert row["sequence_bits"] == pytest.approx(1000 * math.log2(10_000))


@pytest.mark.parametrize(
    ("cell", "kind", "options", "biases"),
    [
        ("rnn", "RNN", {}, 1),
        ("gru", "GRU", {}, 4),
        ("lstm", "LSTM", {}, 4),
        (projected_lstm(5), "LSTM", {"proj_size": 5}, 4),
    ],
)
def test_matrices_are_counted_as_torch_counts_them(cell, kind, options, biases):
    (row,) = elman.size(cell, hidden=12, input=7, vocab=30, layers=3)
    layer = getattr(torch.nn, kind)(7, 12, 3, **options)
    assert row["recurrent"] == weights(layer, "weight_h")
    assert row["input"] == weights(layer, "weight_ih")
    assert row["bias"] == 3 * 12 * biases  # torch keeps two biases wherever one will do
    assert row["output"] == weights(torch.nn.Linear(options.get("proj_size", 12), 30))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_cell_has_the_weights_and_state_of_its_layer(name):
    D = 9 if name == "rwkv7" else 4  # its token shift is a state as wide as the input
    (row,) = elman.size(name, hidden=9, input=D, vocab=11, layers=2)
    layer = elman.nn.Recurrent(BUILT_IN[name], D, 9, 2)
    assert row["total"] - row["output"] == weights(layer)
    assert row["state_bytes"] == 2 * 4 * sum(layer.state_sizes.values())


@pytest.mark.parametrize("name", ["deltanet", "mamba", "gru"])
def test_the_parts_add_up_to_a_trained_models_parameters(name):
    text = io.StringIO("abcdefg " * 40)
    options = {"hidden": 8, "layers": 2, "steps": 1, "batch": 2, "window": 4, "progress": False}
    with elman.backend("reference"):
        facts = elman.train("text", text, cell=name, **options).info()
    sizes = {"input": facts["input_size"], "vocab": facts["vocabulary_size"], "tie": facts["tied"]}
    (row,) = elman.size(name, hidden=8, layers=2, **sizes)
    assert row["total"] + row["embedding"] + row["blocks"] == facts["parameters"]
    assert (row["blocks"] > 0) == (name != "gru")


def test_a_matrix_state_is_counted_whole_and_its_projections_are_not_recurrent():
    (row,) = elman.size("deltanet", hidden=128, vocab=2)
    assert row["state_bytes"] == 4 * (
        2 * 64 * 64 + 3 * 3 * 128
    )  # two heads, and three convolutions' past inputs
    assert (row["recurrent"], row["input"] // 128**2) == (0, 5)


@pytest.mark.parametrize("name", ["deltanet", "mamba2"])
def test_the_largest_size_of_a_cell_with_heads(name):
    rows = elman.size(name, hidden=range(120, 170), vocab=2, budget="120k" if name == "deltanet" else "150k")
    assert (
        rows[0]["largest_hidden"] == max(row["hidden"] for row in rows if row["total"] <= row["budget"]) < 160
    )


def test_a_vector_that_multiplies_a_state_is_recurrent():
    indrnn, peephole, mingru = elman.size("indrnn,peephole,mingru", hidden=10)
    assert (indrnn["recurrent"], indrnn["bias"]) == (10, 10)
    assert (peephole["recurrent"], peephole["bias"]) == (4 * 100 + 3 * 10, 40)
    assert mingru["recurrent"] == 0


def test_operations_are_torchs_matmuls_plus_the_element_wise_work():
    cell, head = torch.nn.RNNCell(7, 12), torch.nn.Linear(12, 30)
    with FlopCounterMode(display=False) as counter:
        head(cell(torch.zeros(1, 7)))
    (row,) = elman.size("rnn", hidden=12, input=7, vocab=30)
    assert row["operations"] == counter.get_total_flops() + 3 * 12 + 30  # two sums and tanh; the head's bias


@pytest.mark.parametrize("width", [12, 7])
def test_tying_saves_what_it_saves_in_torch(width, caplog):
    def model(width):
        return torch.nn.Sequential(
            torch.nn.Embedding(30, width), torch.nn.RNN(width, 12), torch.nn.Linear(12, 30)
        )

    tied = model(12)
    tied[2].weight = tied[0].weight
    (apart,), (joined,) = (
        elman.size("rnn", hidden=12, input=width, vocab=30, tie=tie) for tie in (False, True)
    )
    assert apart["tie_saves"] == weights(model(width)) - weights(tied)
    assert joined["total"] + joined["embedding"] == weights(tied) - 12  # torch's second bias
    assert ("--input is ignored" in caplog.text) == (width != 12)


@pytest.mark.parametrize(
    ("budget", "most"), [("2.5M", 2_500_000), ("662,352", 662_352), ("1e6", 10**6), (662_351, 662_351)]
)
def test_the_largest_size_within_a_budget(budget, most):
    wanted = max(H for H in range(1, 2000) if most >= H * H + H * 128 + H + 10_000 * H + 10_000)
    rows = elman.size("rnn", input=128, budget=budget)
    assert {row["largest_hidden"] for row in rows} == {wanted}
    assert wanted in [row["hidden"] for row in rows]
    assert elman.size("rnn", budget=5)[0]["largest_hidden"] == 0


def test_operations_on_a_matrix_are_counted_for_each_element():
    @elman.cell
    def hebbian(x, S):
        S = with_shape(S, (3, hidden_size())) + outer(linear("k", x, width=3, bias=False), x)
        return Output(vecmat(linear("q", x, width=3, bias=False), S)), S

    (row,) = elman.size(hebbian, hidden=5, vocab=2)
    # Two matmuls of 3 x 5; the outer product, the sum, and a multiply and an add to read; the output layer.
    assert row["operations"] == 2 * 30 + 4 * 15 + (2 * 10 + 2)


def test_the_usual_range_follows_the_vocabulary():
    ranges = [elman.size(vocab=vocab)[0]["usual_hidden"] for vocab in (65, 10_000, 250_000)]
    assert ranges == [[128, 256], [512, 1024], [1024, 2048]]


def test_a_users_cell_is_counted_without_torch(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import elman\nfrom elman.ops import linear\n\n@elman.cell\ndef leaky(x, h):\n    return linear('a', h) + x\n"
    )
    code = (
        "import sys, elman.cli\n"
        "try: elman.cli.main('size --cell mine.py:leaky --hidden 8 --vocab 2 --json'.split())\n"
        "finally: assert not {'torch', 'matplotlib'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    assert [json.loads(done.stdout)[0][part] for part in PARTS] == [64, 0, 8, 18]


def test_the_terminal_and_the_page_show_stacked_bars(capsys, tmp_path):
    arguments = ["size", "--cell", "gru,lstm", "--vocab", 100, "--hidden", "50,100", "--budget", "1k"]
    shown = command(capsys, *arguments, "--report", tmp_path / "size.html").out
    (bar,) = (line for line in shown.splitlines() if line.startswith("lstm 100  █"))
    assert bar.count("█") == pytest.approx(4 * bar.count("░"), abs=4)
    seen = open_page(tmp_path / "size.html", width=390)
    assert (seen.problems, seen.charts) == ([], 2)
    for text in (shown, seen.text):
        assert "90,500" in text
        assert "With its embedding it has 100,500" in text
        assert "The largest within 1,000 weights: gru 6 units, lstm 5 units." in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--hidden 64,abc", "--hidden must be a whole number"),
        ("--hidden 0", "--hidden must be a whole number"),
        ("--hidden 512,1,024", "write 1,024 as 1024"),
        ("--hidden ,", "at least one value"),
        ("--vocab -1", "--vocab must be"),
        ("--budget 5GB", "--budget is a number of weights"),
        ("--cell transformer", "elman compare"),
        ("--cell lsmt", "--cell must be one of"),
        ("--report size.txt", ".html"),
    ],
)
def test_mistakes_are_named(capsys, arguments, message):
    assert message in command(capsys, "size", *arguments.split(), status=2).err


def test_the_python_function_writes_the_page_too(tmp_path):
    assert elman.size("rnn", input=128, hidden=64, report=tmp_path / "size.html")[0]["total"] == 662_352
    assert "662,352" in (tmp_path / "size.html").read_text(encoding="utf-8")


def test_keywords_are_read_as_train_reads_them():
    assert elman.size(hidden=["8", 8, "16,8"], vocab=None) == elman.size(hidden=[8, 16])
    with pytest.raises(elman.ElmanError, match="Did you mean --hidden"):
        elman.size(hiden=8)
