"""The C functions that layers call, and the layout of the weights that they read.

In these templates, @ stands for the prefix, and $ for the prefix in capitals.
"""

from __future__ import annotations

import re

import numpy as np

from elman.runtime.network import Array

PANEL = 16  # columns of a product whose weights lie together

# Everything that is not C99 is here, behind a test for the compilers that have it.
EXTENSIONS = """#ifndef $_LANES /* floats in a vector. With 1, the matmul is plain C */
#if !defined(__GNUC__)
#define $_LANES 1
#elif defined(__SSE2_MATH__) && defined(__AVX512F__)
#define $_LANES 16
#elif defined(__SSE2_MATH__) && defined(__AVX__)
#define $_LANES 8
#elif defined(__SSE2_MATH__) && defined(__x86_64__) && (defined(__linux__) || defined(__APPLE__)) && __STDC_HOSTED__
#define $_LANES 8
#define $_DISPATCH /* the layers are compiled twice, and use AVX2 where the processor has it */
#elif defined(__SSE2_MATH__) || defined(__ARM_NEON) || defined(__wasm_simd128__)
#define $_LANES 4
#else
#define $_LANES 1
#endif
#endif

#ifndef $_BLOCK /* steps that go through a layer together */
#define $_BLOCK ($_LANES > 1 ? {block} : 1)
#endif

#if $_LANES > 1
typedef float @_vector __attribute__((vector_size(4 * $_LANES), aligned(4), may_alias));
#define $_ALIGNED __attribute__((aligned(4 * $_LANES)))
#else
typedef float @_vector;
#define $_ALIGNED
#endif

#ifdef __GNUC__
#define $_INLINE static inline __attribute__((always_inline))
#else
#define $_INLINE static inline
#endif

#ifdef $_DISPATCH
#define $_LAYER $_INLINE
#elif defined(__clang__) && $_LANES == 16
#define $_LAYER static inline __attribute__((min_vector_width(512)))
#else
#define $_LAYER static inline
#endif

#if defined(__clang__) && defined(__OPTIMIZE__)
#define $_UNROLL _Pragma("clang loop unroll_count(16)")
#define $_ROLLED _Pragma("clang loop unroll(disable)")
#elif defined(__GNUC__) && __GNUC__ >= 8 && defined(__OPTIMIZE__)
#define $_UNROLL _Pragma("GCC unroll 16")
#define $_ROLLED _Pragma("GCC unroll 1")
#define $_GCC
#else
#define $_UNROLL
#define $_ROLLED
#endif

/* A loop over j from 0 to n, in whole vectors of up to `most` numbers. The last may overlap the one before. */
#if $_LANES > 1
#define $_SPAN(most) (most < $_LANES ? most : $_LANES)
#define $_EACH(n, most) \\
    for (int at = 0; at < n; at += $_SPAN(most)) \\
        $_ROLLED for (int j = at < n - $_SPAN(most) ? at : n - $_SPAN(most), end = j + $_SPAN(most); j < end; j++)
#else
#define $_EACH(n, most) for (int j = 0; j < n; j++)
#endif

#ifdef __INT32_TYPE__
typedef __INT32_TYPE__ @_int;
#else
typedef int @_int;
#endif
typedef union { float value; @_int bits; } @_word;

#ifdef $_GCC /* for the layers alone. No sum changes its order */
#pragma GCC push_options
#pragma GCC optimize("fp-contract=fast", "no-trapping-math")
#if $_LANES > 1
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic")
#endif
#if $_LANES == 16 && defined(__AVX512F__)
#pragma GCC target("prefer-vector-width=512")
#endif
#endif"""

# Follows `@_layers`, whose input is of the type {input}.
RUN = """#ifdef $_DISPATCH
__attribute__((target("avx2,fma")))
static inline void @_layers_avx2(@_state *state, const {input} *xs, float *ys, int steps)
{
    @_layers(state, xs, ys, steps);
}
#endif

static inline void @_run(@_state *state, const {input} *xs, float *ys, int steps)
{
#ifdef $_DISPATCH
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) @_layers_avx2(state, xs, ys, steps);
    else
#endif
    @_layers(state, xs, ys, steps);
}

#ifdef $_GCC
#pragma GCC pop_options
#endif"""

# Each follows those that it calls. NaN passes through all of them, as it does in the runtime; fmaxf would hide it.
_ROUTINES = {
    "tile": """/* Some columns of y = x w, for `count` rows of x. The sums of `rows` rows stay in registers. */
$_INLINE void @_tile(const float *w, const float *x, float *y, int count, int depth, int width, int rows,
                     int columns, int pitch)
{
    const int vectors = (columns + $_LANES - 1) / $_LANES;
    const @_vector zero = {0};
    for (int row = 0; row < count; row += rows, x += rows * depth, y += rows * width) {
        @_vector sums[16];
        $_UNROLL for (int s = 0; s < 16; s++) sums[s] = zero;
        for (int k = 0; k < depth; k++) {
            $_UNROLL for (int s = 0; s < 16; s++) {
                const int r = s / vectors, j = s % vectors * $_LANES;
                if (r >= rows) continue;
                sums[s] += x[r * depth + k] * *(const @_vector *)(w + j / 16 * 16 * depth + j % 16 + k * pitch);
            }
        }
        $_UNROLL for (int s = 0; s < 16; s++) {
            if (s / vectors < rows) *(@_vector *)(y + s / vectors * width + s % vectors * $_LANES) = sums[s];
        }
    }
}""",
    "tiles": """$_INLINE void @_tiles(const float *w, const float *x, float *y, int count, int depth, int width,
                      int rows, int span)
{
    const int whole = width / 16 * 16, tiled = whole / span * span, rest = width - whole;
    /* First, since its last vector may reach into the next row. */
    if (rest) @_tile(w + (long)whole * depth, x, y + whole, count, depth, width, rows, rest, rest);
    for (int j = 0; j < tiled; j += span, w += span * depth) @_tile(w, x, y + j, count, depth, width, rows, span, 16);
    if (tiled < whole) @_tile(w, x, y + tiled, count, depth, width, rows, whole - tiled, 16);
}""",
    "matmul": """/* y [count, width] = x [count, depth] w, where y has a vector to spare.
   The weights lie in panels [depth, 16], of which the last may be narrower. */
$_INLINE void @_matmul(const float *w, const float *x, float *y, int count, int depth, int width)
{
    const int rows = $_LANES > 4 ? 4 : 2, tall = $_LANES > 1 ? count / rows * rows : 0;
    if (tall) @_tiles(w, x, y, tall, depth, width, rows, $_LANES == 16 ? 64 : 16);
    @_tiles(w, x + tall * depth, y + tall * width, count - tall, depth, width, 1, $_LANES > 1 ? 8 * $_LANES : 16);
}""",
    "dots": """/* Adds to y the products of n whole numbers with `rows` rows of w. */
$_INLINE void @_dots(const signed char *w, const float *scales, const short *a, float unit, float *y, int n, int depth,
                     int rows)
{
    @_int sums[4] = {0, 0, 0, 0};
    for (int k = 0; k < n; k++) {
        sums[0] += (@_int)w[k] * a[k];
        if (rows == 1) continue;
        sums[1] += (@_int)w[depth + k] * a[k];
        sums[2] += (@_int)w[2 * depth + k] * a[k];
        sums[3] += (@_int)w[3 * depth + k] * a[k];
    }
    for (int j = 0; j < rows; j++) y[j] += (float)sums[j] * scales[j] * unit;
}""",
    "block8": """/* Rounds n numbers to 16 bits, and adds their products to y. */
$_INLINE void @_block8(const signed char *w, const float *scales, const float *x, short *a, float *y, int n, int depth,
                       int width)
{
    const int whole = width / 4 * 4;
    @_word size, one;
    @_int largest = 0x0d800000; /* compared as an integer, NaN is the largest of all */
    for (int k = 0; k < n; k++) {
        one.value = fabsf(x[k]);
        largest = one.bits > largest ? one.bits : largest;
    }
    size.bits = largest;
    const float factor = 32639.0f / size.value, unit = size.value * (1.0f / 32639.0f);
    for (int k = 0; k < n; k++) {
        one.value = x[k] * factor + 12582912.0f; /* the nearest integer is left in the low bits */
        a[k] = (short)one.bits;
    }
    for (int j = 0; j < whole; j += 4, w += 4 * depth) @_dots(w, scales + j, a, unit, y + j, n, depth, 4);
    for (int j = whole; j < width; j++, w += depth) @_dots(w, scales + j, a, unit, y + j, n, depth, 1);
}""",
    "matmul8": """/* y [count, width] = x [count, depth] times int8 weights [width, depth]. `a` is working space. */
$_INLINE void @_matmul8(const signed char *w, const float *scales, short *a, const float *x, float *y, int count,
                        int depth, int width)
{
    const int whole = depth / 512 * 512; /* the sum of 512 products fits 32 bits */
    for (int row = 0; row < count; row++, x += depth, y += width) {
        for (int j = 0; j < width; j++) y[j] = 0.0f;
        for (int k = 0; k < whole; k += 512) @_block8(w + k, scales, x + k, a, y, 512, depth, width);
        if (whole < depth) @_block8(w + whole, scales, x + whole, a, y, depth - whole, depth, width);
    }
}""",
    "maximum": "$_INLINE float @_maximum(float a, float b) { return ((a > b) | (a != a)) ? a : b; }",
    "minimum": "$_INLINE float @_minimum(float a, float b) { return ((a < b) | (a != a)) ? a : b; }",
    "relu": "$_INLINE float @_relu(float a) { return a < 0.0f ? 0.0f : a; }",
    **{
        name: f"""/* In eight parts, which a compiler may put in one vector. */
$_INLINE float @_{name}(const float *a, int n)
{{
    float parts[8], all = {start};
    const int whole = n / 8 * 8;
    for (int k = 0; k < 8; k++) parts[k] = all;
    for (int j = 0; j < whole; j += 8)
        for (int k = 0; k < 8; k++) parts[k] = {combine.format("parts[k]", "a[j + k]")};
    for (int j = whole; j < n; j++) all = {combine.format("all", "a[j]")};
    for (int k = 0; k < 8; k++) all = {combine.format("all", "parts[k]")};
    return all;
}}"""
        for name, start, combine in (("sum", "0.0f", "{} + {}"), ("max", "-INFINITY", "@_maximum({}, {})"))
    },
    "clip": """/* With masks: a compiler may turn ?: into branches, and then fail to vectorise the loop. */
$_INLINE float @_clip(float a, float low, float high)
{
    @_word word, limit;
    const @_int below = -(@_int)(a < low), above = -(@_int)(a > high);
    word.value = a;
    word.bits &= ~(below | above);
    limit.value = low;
    word.bits |= limit.bits & below;
    limit.value = high;
    word.bits |= limit.bits & above;
    return word.value;
}""",
    "split": """/* exp(a) = (1 + result) power / 2^shift. The C library's functions take one number at a time. */
$_INLINE float @_split(float a, int shift, float *power)
{
    @_word word;
    word.value = a * 1.44269504f + 12582912.0f; /* the nearest integer is left in the low bits */
    const @_int whole = (word.bits & 0x7fffff) - 0x400000;
    const float n = (float)whole, r = a - n * 0.693359375f + n * 2.12194440e-4f;
    word.bits = ((whole + 127 + shift) & 0xff) << 23;
    *power = word.value;
    return r + r * r * (0.5f + r * 0.16666577f + r * r * (0.0416665517f + r * 0.00836317307f + r * r * 0.00139263749f));
}""",
    "exp": """$_INLINE float @_exp(float a)
{
    float half;
    const float rest = @_split(@_clip(a, -87.5f, 89.0f), -1, &half);
    return (rest * 2.0f + 2.0f) * half;
}""",
    "sigmoid": """$_INLINE float @_sigmoid(float a)
{
    float power;
    const float rest = @_split(@_clip(-a, -87.0f, 87.0f), 0, &power);
    return 1.0f / (rest * power + (power + 1.0f));
}""",
    "tanh": """$_INLINE float @_tanh(float a)
{
    float power;
    const float rest = @_split(@_clip(a + a, -20.0f, 20.0f), 0, &power), less = rest * power + (power - 1.0f);
    return less / (less + 2.0f);
}""",
    "softplus": """$_INLINE float @_softplus(float a)
{
    const float tail = @_exp(-fabsf(a)), s = tail / (tail + 2.0f), q = s * s; /* log(1 + tail) = 2 atanh(s) */
    const float terms = 0.285714286f + q * (0.222222222f + q * (0.181818182f + q * 0.153846154f));
    return @_relu(a) + s * (2.0f + q * (0.666666667f + q * (0.4f + q * terms)));
}""",
}


def called_by(source: str) -> list[str]:
    """The routines that some source needs, in order. A compiler may warn of any other."""
    needed: list[str] = []
    for name, routine in reversed(_ROUTINES.items()):
        if any(re.search(rf"@_{name}\(", caller) for caller in (source, *needed)):
            needed.insert(0, routine)
    return needed


def in_panels(matrix: Array) -> Array:
    """A weight [N, K] as `matmul` reads it. A vector that is loaded from a narrow last panel may pass its end."""
    panels = [matrix[at : at + PANEL].T.ravel() for at in range(0, len(matrix), PANEL)]
    return np.concatenate([*panels, np.zeros(-len(matrix) % PANEL, np.float32)])
