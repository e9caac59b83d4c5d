"""Cells of hundreds of operations, which are planned and compiled in another way."""

import pytest
import torch
from layer_checks import assert_matches_reference
from llvmlite import ir

import elman
from elman.compiler.abi import Offsets
from elman.compiler.llvm import jit
from elman.compiler.llvm.loops import emit_pass
from elman.compiler.planner import LARGE, plan_forward, plan_training
from elman.ops import layer_norm, linear, tanh, vector


def mean(value):
    return value.mean()


def centred(h, count):
    for _ in range(count):
        h = h - 0.5 * mean(h)
    return h


def normalised(h, count):
    for at in range(count // 4):
        h = layer_norm(f"n{at}", h + linear(f"w{at}", h))
    return h


def one_scalar_at_many_widths(h, count):
    scale = mean(h)
    for _ in range(count):
        scale = 0.9 * scale + 0.1
    narrow = [scale * vector(f"v{at}", 1.0) * linear(f"d{at}", h, width=at + 1) for at in range(count // 8)]
    return linear("up", *narrow)


def graph_of(shape, count):
    return elman.cell(lambda x, h: shape(h + linear("in", x), count)).sized(3, 5)


def instructions(plan):
    module = ir.Module()
    emit_pass(module, Offsets(plan))
    return sum(len(block.instructions) for function in module.functions for block in function.blocks)


@pytest.mark.parametrize("shape", [centred, normalised, one_scalar_at_many_widths])
def test_the_code_grows_in_step_with_the_cell(shape):
    small, large = (instructions(plan_forward(graph_of(shape, count), 8)) for count in (100, 200))
    assert large < 2.1 * small


def test_a_long_chain_of_scalars_can_be_planned():
    def chain(h, count):
        scale = mean(h)
        for _ in range(count):
            scale = tanh(scale)
        return linear("a", scale * h) * scale

    assert plan_training(graph_of(chain, 2000), 8, [], True)[1].phases[1].stages


def test_unoptimised_code_of_a_large_cell_is_right(monkeypatch, tmp_path):
    monkeypatch.setenv("ELMAN_CACHE", str(tmp_path))
    monkeypatch.setattr(jit, "_MOST_OPTIMISED", 5000)

    @elman.cell
    def large(x, h):
        h = normalised(centred(h + linear("in", x), 10), 8)
        for _ in range(70):
            h = 0.9 * h + 0.1
        return tanh(one_scalar_at_many_widths(h, 24))

    assert len(large.sized(3, 5).nodes) > LARGE
    torch.manual_seed(0)
    assert_matches_reference(elman.nn.Recurrent(large, 3, 19), torch.randn(3, 4, 3), 1e-4, lengths=[4, 0, 2])
