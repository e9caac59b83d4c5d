import json

import pytest

from elman.cli import main


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["bench", *arguments])
    return stop.value.code, *capsys.readouterr()


def test_bench_gives_a_row_for_each_layer_and_shape(capsys):
    arguments = ["--layer", "gru", "--shape", "2,5,3,4", "--shape", "1,9,3,4", "--rounds", "1"]
    status, out, _ = run(capsys, *arguments, "--json")
    rows = json.loads(out)
    assert (status, [(row["layer"], row["time"]) for row in rows]) == (0, [("GRU", 5), ("GRU", 9)])
    assert rows[0]["speedup"] == pytest.approx(rows[0]["torch_ms"] / rows[0]["elman_ms"])
    assert "geometric mean" in run(capsys, *arguments, "--inference")[1]


@pytest.mark.parametrize(
    "arguments",
    [["--shape", "1,2,3"], ["--shape", "0,2,3,4"], ["--shape", "9,9,9,9999999"], ["--layer", "tcn"]],
)
def test_a_wrong_option_is_named(capsys, arguments):
    status, _, error = run(capsys, *arguments)
    assert status == 2
    assert all(word in error for word in arguments)
