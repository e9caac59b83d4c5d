"""The matmul routines against NumPy, in both precisions and at every vector width."""

import ctypes
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from elman.compiler.llvm import amx
from elman.compiler.llvm.jit import Library, Target, compile_module, host
from elman.compiler.llvm.matmul import ROUTINES, emit_routines
from elman.compiler.llvm.packing import UNROLL, outer_floats, packed_floats
from elman.compiler.plan import padded

KINDS = [(lanes, bfloat16) for lanes in sorted({host().lanes, 4}) for bfloat16 in (False, True)]
KINDS += [(16, "without AMX")] * amx.is_in(host())
SHAPES = [(1, 1, 1), (3, 19, 5), (7, 300, 70), (133, 37, 400), (515, 20, 17), (50, 530, 790)]  # m, k, n


@cache
def routines(lanes, bfloat16):
    target = amx.as_permitted(replace(host(), lanes=lanes))
    if bfloat16 == "without AMX":
        target = replace(target, features=target.features.replace("+amx", "-amx"))
    return Library(compile_module(lambda module: emit_routines(module, target, bfloat16), target), ROUTINES)


def call(library, name, *arguments):
    numbers = [one.ctypes.data if isinstance(one, np.ndarray) else one for one in arguments]
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(numbers))(library.addresses[ROUTINES.index(name)])(
        *numbers
    )


def operand(rows, columns, lanes, bfloat16):
    """Rows padded with zeros, and their values as the routines should see them."""
    values = np.random.default_rng(rows + columns).normal(size=(rows, columns)).astype(np.float32)
    rounded = torch.tensor(values).bfloat16().double().numpy() if bfloat16 else values.astype(np.float64)
    return np.pad(values, [(0, 0), (0, padded(columns, lanes) - columns)]), rounded


@pytest.mark.parametrize(("lanes", "bfloat16"), KINDS)
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_packed_matmul_is_numpys(lanes, bfloat16, transposed):
    library = routines(lanes, bfloat16)
    for m, k, n in SHAPES:
        a, exact_a = operand(m, k, lanes, bfloat16)
        weight, exact_weight = operand(*((n, k) if transposed else (k, n)), 1, bfloat16)
        depth, panels = padded(k, UNROLL), padded(n, lanes) // lanes
        packed = np.full(packed_floats(depth, panels, lanes), np.nan, np.float32)
        c = np.full((m, panels * lanes), np.nan, np.float32)
        for part in range(2):
            call(
                library,
                "pack",
                weight,
                packed,
                *weight.shape,
                transposed,
                depth,
                panels,
                0,
                depth,
                0,
                part,
                2,
            )
        for first, last in ((0, panels // 2), (panels // 2, panels)):
            call(library, "matmul", a, packed, c, a.shape[1], c.shape[1], m, depth, panels, first, last)
        np.testing.assert_allclose(
            c[:, :n], exact_a @ (exact_weight.T if transposed else exact_weight), atol=1e-4
        )
        assert not c[:, n:].any()


@pytest.mark.parametrize(("lanes", "bfloat16"), KINDS)
def test_outer_adds_to_the_gradient(lanes, bfloat16):
    for m, k, n in SHAPES:
        (a, exact_a), (b, exact_b) = operand(m, k, lanes, bfloat16), operand(m, n, lanes, bfloat16)
        c, space = np.ones((a.shape[1], b.shape[1]), np.float32), np.empty(outer_floats(lanes), np.float32)
        sizes = (a.shape[1], b.shape[1], m, b.shape[1] // lanes, 0, a.shape[1])
        call(routines(lanes, bfloat16), "outer", a, b, c, space, *sizes)
        np.testing.assert_allclose(c[:k, :n], 1 + exact_a.T @ exact_b, atol=2e-4)


def test_rounding_to_bfloat16_keeps_nan():
    lanes = host().lanes
    a, b, c = (np.zeros(shape, np.float32) for shape in (lanes, lanes, (lanes, lanes)))
    a.view(np.uint32)[0] = 0x7FFFFFFF  # rounding this up would carry into the sign, and give zero
    space = np.empty(outer_floats(lanes), np.float32)
    call(routines(lanes, True), "outer", a, b, c, space, lanes, lanes, 1, 1, 0, lanes)
    assert np.isnan(c[0]).all()
    assert not c[1:].any()


def test_amx_is_left_out_when_the_system_refuses_it(monkeypatch):
    monkeypatch.setattr(amx, "_permitted", lambda: False)
    target = amx.as_permitted(Target("x86_64-unknown-linux-gnu", "x86-64", "+avx512bf16,+amx-bf16", 16))
    code = compile_module(lambda module: emit_routines(module, target, True), target, assembly=True)
    assert b"vdpbf16ps" in code
    assert b"tmm" not in code


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "znver4", "+avx512f,+avx512bf16", 16), b"vdpbf16ps"),
        (Target("x86_64-unknown-linux-gnu", "sapphirerapids", "+avx512bf16,+amx-bf16", 16), b"tdpbf16ps"),
        (Target("aarch64-unknown-linux-gnu", "neoverse-v1", "+neon,+bf16", 4), b"bfdot"),
    ],
)
def test_a_cpu_with_a_bfloat16_instruction_uses_it(target, instruction):
    assert instruction in compile_module(
        lambda module: emit_routines(module, target, True), target, assembly=True
    )
