import ctypes
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elman.compiler import int8
from elman.compiler.llvm import int8_matmul
from elman.compiler.llvm.jit import Library, Target, compile_module, host
from elman.compiler.llvm.packing import packed_floats

rng = np.random.default_rng(0)


def without(*words, lanes=4):
    """This processor, with narrower vectors and fewer instructions."""
    kept = [one for one in host().features.split(",") if not any(word in one for word in words)]
    return replace(host(), features=",".join(kept), lanes=min(lanes, host().lanes))


TARGETS = [host(), without("vnni", "dotprod", lanes=8), without("vnni", "dotprod", "sse2")]


@cache
def routine(target):
    library = Library(
        compile_module(lambda module: int8_matmul.emit_routines(module, target), target), ("matmul",)
    )
    return library, ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 10)(library.addresses[0])


def multiply(target, a, w):
    (m, K), lanes = a.shape, target.lanes
    depth, panels, packed = K + -K % 4, -(-len(w) // lanes), int8_matmul.pack([w], lanes)
    assert len(packed) <= packed_floats(depth, panels, lanes)
    rows = np.full((m, depth + lanes), 1e9, np.float32)  # what lies past the depth must not set the scale
    rows[:, :depth] = np.pad(a, ((0, 0), (0, depth - K)))
    c = np.full((m, panels * lanes), np.nan, np.float32)
    for first, last in ((0, panels // 3), (panels // 3, panels)):
        pointers = (array.ctypes.data for array in (rows, packed, c))
        routine(target)[1](*pointers, rows.shape[1], c.shape[1], m, depth, panels, first, last)
    return c[:, : len(w)]


def test_rounding_is_to_the_nearest_of_each_rows_steps_and_loses_nothing_a_second_time():
    w = (rng.standard_normal((400, 9)) * 10.0 ** rng.uniform(-20, 30, (400, 1))).astype(np.float32)
    w[:2] = [[0], [1e-38]]
    rounded = int8.rounded(w)
    assert (np.abs(rounded - w) <= np.abs(w).max(1, keepdims=True) / 254 * 1.0001)[2:].all()
    whole, scales = int8.split(rounded)
    assert_array_equal(np.abs(whole).max(1), [0, 0, *[127] * 398])
    assert_array_equal(whole * scales.astype(np.float64), rounded)
    assert int8.are_rounded(rounded, np.zeros((2, 2), np.float32))
    for other in (w, np.eye(3), np.zeros((2, 2)), np.full((2, 2), np.inf), np.vstack([rounded, w[5]])):
        assert not int8.are_rounded(other.astype(np.float32))


@pytest.mark.parametrize(("m", "K", "N"), [(1, 1, 1), (1, 70, 300), (7, 3, 21), (37, 1100, 90)])
def test_every_lowering_gives_the_same_products_and_they_are_numpys(m, K, N):
    a = (rng.standard_normal((m, K)) * 10.0 ** rng.uniform(-9, 9, (m, 1))).astype(np.float32)
    w = int8.rounded(rng.standard_normal((N, K), np.float32))
    first, *others = (multiply(target, a, w) for target in TARGETS)
    size = np.abs(a).max(1, keepdims=True) * K**0.5
    assert_allclose(first / size, a.astype(np.float64) @ w.T / size, atol=5e-5)
    for other in others:
        assert_allclose(other / size, first / size, atol=2e-7)  # a fused multiply-add may round otherwise


@pytest.mark.parametrize("target", TARGETS, ids=["host", "pairs", "portable"])
def test_the_largest_sums_zeros_and_nan(target):
    a = np.float32([[1], [-1], [0], [1]]).repeat(1024, 1)
    a[3, 700] = np.nan
    expected = [[1024, -1024], [-1024, 1024], [0, 0], [np.nan, np.nan]]
    assert_allclose(multiply(target, a, 127 * a[:2]) / 127, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "znver4", "+avx512f,+avx512vnni", 16), b"vpdpbusd"),
        (Target("x86_64-unknown-linux-gnu", "alderlake", "+avx2,+avxvnni", 8), b"vpdpbusd"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512bw", 16), b"vpmaddwd"),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+dotprod", 4), b"sdot"),
        (Target("aarch64-unknown-linux-gnu", "cortex-a72", "+neon", 4), b"smull"),
    ],
)
def test_a_cpu_with_a_dot_product_instruction_uses_it(target, instruction):
    assert instruction in compile_module(
        lambda module: int8_matmul.emit_routines(module, target), target, True
    )
