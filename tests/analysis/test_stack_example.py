import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "stack.py"))


def reduces_to_nothing(string):
    shorter = string.replace("()", "").replace("[]", "")
    return not string or (shorter != string and reduces_to_nothing(shorter))


def test_it_judges_every_short_string_rightly():
    strings = ["".join(marks) for length in range(8) for marks in product("([)]", repeat=length)]
    assert EXAMPLE["balanced"](strings) == list(map(reduces_to_nothing, strings))


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float32, 24), (torch.float64, 53)])
def test_a_level_takes_two_bits_of_the_significand(dtype, bits):
    assert EXAMPLE["share_accepted"](bits // 2, dtype, 100) == 1
    assert EXAMPLE["share_accepted"](bits // 2 + 1, dtype, 100) < 1


@pytest.mark.parametrize("depth", [4, 5, 6, 12])
def test_the_training_task_asks_for_the_top_of_the_cells_stack(depth):
    rng = np.random.default_rng(0)
    tokens, tops = map(torch.tensor, zip(*(EXAMPLE["closers"](depth, rng) for _ in range(256)), strict=True))
    stack = EXAMPLE["checker"]()(torch.eye(4)[tokens])[0][..., 0]
    assert torch.equal((stack > 0).long() + (stack > 0.5), tops)
    assert (torch.where(tokens < 2, 1, -1).cumsum(1).amax(1) == depth).all()
