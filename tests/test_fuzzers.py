"""A few seconds of each fuzzer. Every case is refused with our own error, or works."""

import pytest
from fuzzers import run_case

CASES = {"models": 50, "graphs": 20, "ts": 1000, "conll": 1000, "onnx_files": 40, "checkpoints": 6}


@pytest.mark.parametrize("name", CASES)
def test_odd_files_are_refused_or_work(name, tmp_path):
    accepted = 0
    for seed in range(CASES[name]):
        try:
            accepted += run_case(name, seed, tmp_path)
        except Exception as error:
            error.add_note(f"Repeat it with: python benchmarks/fuzz.py {name} --seeds {seed}")
            raise
    assert 0.05 < accepted / CASES[name] < 0.95
