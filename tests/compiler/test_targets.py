import re
from dataclasses import replace

import pytest
import torch
from layer_checks import assert_matches_reference, mgu

import elman
from elman.compiler.abi import Offsets
from elman.compiler.llvm.jit import Target, compile_module, host
from elman.compiler.llvm.loops import emit_pass
from elman.compiler.llvm.matmul import emit_routines
from elman.compiler.planner import plan_training
from elman.nn import native


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize(
    ("cell", "D", "H"), [(elman.cells.lnlstm, 5, 19), (mgu, 150, 290)], ids=["lnlstm", "mgu"]
)
def test_each_vector_width_runs_on_this_host(lanes, cell, D, H, monkeypatch):
    torch.manual_seed(0)
    asked = []
    monkeypatch.setattr(native, "host", lambda: asked.append(lanes) or replace(host(), lanes=lanes))
    layer = elman.nn.Recurrent(cell, D, H)
    assert_matches_reference(layer, torch.randn(9, 8, D), lengths=[8, 7, 6, 5, 4, 3, 2, 1, 8], names=[])
    assert asked


@pytest.mark.parametrize(
    ("target", "multiply_add", "mode"),
    [
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4), r"fmla\s+v\d+\.4s", "FPCR"),
        (Target("arm64-apple-darwin", "apple-m1", "+neon", 4), r"fmla\.4s", "FPCR"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16), r"vfmadd\w+\s.*zmm", "ldmxcsr"),
        (Target("x86_64-pc-windows-msvc", "x86-64", "", 4), r"mulps", "ldmxcsr"),
    ],
    ids=lambda value: getattr(value, "triple", ""),
)
def test_vector_code_is_emitted_for_other_processors(target, multiply_add, mode):
    plans = plan_training(elman.cells.lstm.sized(5, 19), target.lanes, ["x"], True)
    emitters = [lambda module, plan=plan: emit_pass(module, Offsets(plan)) for plan in plans]
    emitters.append(lambda module: emit_routines(module, target))
    texts = [compile_module(emit, target, assembly=True).decode() for emit in emitters]
    assert all(re.search(multiply_add, text) for text in texts)
    assert all(mode in text for text in texts[:2])
    assert not re.search(r"\b_?(expf|tanhf|logf|fmaf|memcpy|memset)\b", "".join(texts))
