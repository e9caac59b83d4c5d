"""Element-wise operations on vectors of float32.

LLVM's own `exp` and `tanh` become one library call a lane, so these are written out. They are accurate to a few
units in the last place, tails included, saturate exactly, and let NaN through.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from llvmlite import ir

from elman.compiler.llvm.builder import F32, I32, Code

Vector: TypeAlias = ir.Value

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LN2_HIGH = 0.693359375  # few enough bits that a multiple of it is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, interpolated at the Chebyshev points.
_EXPM1 = (0.5, 0.16666577, 0.0416665517, 0.00836317307, 0.00139263749)
_ATANH = tuple(2 / n for n in range(1, 14, 2))  # 2 atanh(s) / s, in powers of s^2, for |s| <= 1/3
# sin(pi r) / r, in powers of r^2, for |r| <= 1/2.
_SINE = tuple((-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7))
# erf(a) / a, in powers of a^2, for |a| <= 1.
_ERF = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10))
# log(1 - erf(a)), in powers of a - 2.5, for 1 <= a <= 4, interpolated at the Chebyshev points.
_LOG_ERFC = (
    -7.80681528,
    -5.35268075,
    -0.943893645,
    -0.0108581129,
    0.00216516987,
    -0.000420791651,
    7.73876038e-05,
    -1.29256956e-05,
    1.6155811e-06,
    -7.58268783e-08,
)
_CONTRACT = ("contract",)


class Maths:
    """One method for each element-wise operation of the graph."""

    def __init__(self, code: Code) -> None:
        self.code, self.builder, self.number = code, code.builder, code.constant
        self.integers = ir.VectorType(I32, code.lanes)

    def add(self, a: Vector, b: Vector) -> Vector:
        return self.builder.fadd(a, b, flags=_CONTRACT)

    def sub(self, a: Vector, b: Vector) -> Vector:
        return self.builder.fsub(a, b, flags=_CONTRACT)

    def mul(self, a: Vector, b: Vector) -> Vector:
        return self.builder.fmul(a, b, flags=_CONTRACT)

    def div(self, a: Vector, b: Vector) -> Vector:
        return self.builder.fdiv(a, b)

    def neg(self, a: Vector) -> Vector:
        return self.builder.fneg(a)

    def abs(self, a: Vector) -> Vector:
        return self._intrinsic("fabs", a)

    def sqrt(self, a: Vector) -> Vector:
        return self._intrinsic("sqrt", a)

    def broadcast(self, a: Vector) -> Vector:
        return a  # a scalar is already held in every lane

    def detach(self, a: Vector) -> Vector:
        return a

    def relu(self, a: Vector) -> Vector:
        return self._at_least(a, 0)

    def maximum(self, a: Vector, b: Vector) -> Vector:
        return self._unless_nan(b, self.builder.select(self.builder.fcmp_ordered(">", b, a), b, a))

    def minimum(self, a: Vector, b: Vector) -> Vector:
        return self._unless_nan(b, self.builder.select(self.builder.fcmp_ordered("<", b, a), b, a))

    def lt(self, a: Vector, b: Vector) -> Vector:
        return self._indicator(self.builder.fcmp_ordered("<", a, b))

    def le(self, a: Vector, b: Vector) -> Vector:
        return self._indicator(self.builder.fcmp_ordered("<=", a, b))

    def eq(self, a: Vector, b: Vector) -> Vector:
        return self._indicator(self.builder.fcmp_ordered("==", a, b))

    def ne(self, a: Vector, b: Vector) -> Vector:
        return self._indicator(self.builder.fcmp_unordered("!=", a, b))

    def where(self, condition: Vector, a: Vector, b: Vector) -> Vector:
        return self.builder.select(self.builder.fcmp_unordered("!=", condition, self.number(0)), a, b)

    def exp(self, a: Vector) -> Vector:
        # Half the power of two, doubled afterwards: the whole one does not fit a float near the top of the range.
        rest, half = self._exponential(self._at_most(self._at_least(a, -87.5), 89), 1, shift=-1)
        return self.builder.fmul(self.fma(rest, self.number(2), self.number(2)), half)

    def sigmoid(self, a: Vector) -> Vector:
        # At the lower limit the result is too small for a normal float, and is flushed to zero.
        rest, power = self._exponential(self._at_most(self._at_least(a, -88), 87), -1)
        return self.div(self.number(1), self.fma(rest, power, self.builder.fadd(power, self.number(1))))

    def tanh(self, a: Vector) -> Vector:
        rest, power = self._exponential(self._at_most(self._at_least(a, -10), 10), 2)
        expm1 = self.fma(rest, power, self.builder.fsub(power, self.number(1)))
        return self.div(expm1, self.builder.fadd(expm1, self.number(2)))

    def softplus(self, a: Vector) -> Vector:
        small = self.exp(self.neg(self.abs(a)))
        return self.add(self.relu(a), self._twice_atanh(self.div(small, self.add(small, self.number(2)))))

    def log(self, a: Vector) -> Vector:
        builder = self.builder
        bits = builder.bitcast(a, self.integers)
        # a = m 2^n, with m between sqrt(1/2) and sqrt(2).
        n = builder.ashr(builder.sub(bits, self._integer(0x3F3504F3)), self._integer(23))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, self._integer(23))), self.code.vector)
        log_m = self._twice_atanh(self.div(self.sub(m, self.number(1)), self.add(m, self.number(1))))
        result = self.fma(builder.sitofp(n, self.code.vector), self.number(math.log(2)), log_m)
        for relation, edge, value in (("==", 0, -math.inf), ("==", math.inf, math.inf), ("<", 0, math.nan)):
            result = builder.select(
                builder.fcmp_ordered(relation, a, self.number(edge)), self.number(value), result
            )
        return self._unless_nan(a, result)

    def sin(self, a: Vector) -> Vector:
        return self._sine(a, 0.0)

    def cos(self, a: Vector) -> Vector:
        return self._sine(a, 0.5)

    def erf(self, a: Vector) -> Vector:
        size = self._at_most(self.abs(a), 4)  # where the result has rounded to 1
        tail = self.sub(
            self.number(1), self.exp(self._polynomial(_LOG_ERFC, self.sub(size, self.number(2.5))))
        )
        near_zero = self.mul(a, self._polynomial(_ERF, self.mul(a, a)))
        small = self.builder.fcmp_unordered("<", size, self.number(1))
        return self.builder.select(small, near_zero, self._intrinsic("copysign", tail, a))

    def fma(self, a: Vector, b: Vector, c: Vector) -> Vector:
        return self._intrinsic("fmuladd", a, b, c)

    def across_lanes(self, combine: str, a: Vector) -> Vector:
        """All the lanes combined by the named operation, in every lane."""
        lanes = self.code.lanes
        for distance in (lanes >> bit for bit in range(1, lanes.bit_length())):
            a = getattr(self, combine)(a, self.code.shuffle(a, a, [lane ^ distance for lane in range(lanes)]))
        return a

    def _exponential(self, a: Vector, scale: float, shift: int = 0) -> tuple[Vector, Vector]:
        """`rest` and `power` such that exp(scale a) = (1 + rest) power / 2^shift. The scale is a power of two."""
        rounder = self.number(_ROUNDER + 127 + shift)  # which also adds the exponent's bias
        rounded = self.fma(a, self.number(scale / math.log(2)), rounder)
        n = self.builder.fsub(rounded, rounder)
        r = self.fma(n, self.number(-_LN2_LOW / scale), self.fma(n, self.number(-_LN2_HIGH / scale), a))
        terms = [term * scale ** (i + 1) for i, term in enumerate((1, *_EXPM1))]
        power = self.builder.shl(self.builder.bitcast(rounded, self.integers), self._integer(23))
        return self.builder.fmul(self._polynomial(terms, r), r), self.builder.bitcast(power, self.code.vector)

    def _sine(self, a: Vector, half_turns: float) -> Vector:
        """sin(a + pi half_turns). The angle is reduced in float64, which keeps it accurate up to about 1e9."""
        builder, kind = self.builder, ir.VectorType(ir.DoubleType(), self.code.lanes)

        def number(value: float) -> ir.Value:
            return ir.Constant(kind, [value] * self.code.lanes)

        turns = builder.fadd(builder.fmul(builder.fpext(a, kind), number(1 / math.pi)), number(half_turns))
        whole = self.code.intrinsic(f"llvm.rint.v{self.code.lanes}f64", kind, turns)
        odd = builder.fmul(whole, number(0.5))
        odd = builder.fsub(odd, self.code.intrinsic(f"llvm.floor.v{self.code.lanes}f64", kind, odd))
        sign = builder.fsub(number(1), builder.fmul(odd, number(4)))
        r = builder.fptrunc(builder.fmul(builder.fsub(turns, whole), sign), self.code.vector)
        return self.mul(r, self._polynomial(_SINE, self.mul(r, r)))

    def _twice_atanh(self, s: Vector) -> Vector:
        return self.mul(s, self._polynomial(_ATANH, self.mul(s, s)))

    def _polynomial(self, terms: Sequence[float], a: Vector) -> Vector:
        result = self.number(terms[-1])
        for term in reversed(terms[:-1]):
            result = self.fma(result, a, self.number(term))
        return result

    def _at_least(self, a: Vector, low: float) -> Vector:
        return self.builder.select(self.builder.fcmp_ordered(">", self.number(low), a), self.number(low), a)

    def _at_most(self, a: Vector, high: float) -> Vector:
        return self.builder.select(self.builder.fcmp_ordered("<", self.number(high), a), self.number(high), a)

    def _unless_nan(self, a: Vector, result: Vector) -> Vector:
        return self.builder.select(self.builder.fcmp_unordered("uno", a, a), a, result)

    def _indicator(self, condition: ir.Value) -> Vector:
        return self.builder.select(condition, self.number(1), self.number(0))

    def _integer(self, number: int) -> ir.Value:
        return ir.Constant(self.integers, [number] * self.code.lanes)

    def _intrinsic(self, name: str, *args: Vector) -> Vector:
        return self.code.intrinsic(
            f"llvm.{name}.v{self.code.lanes}{F32.intrinsic_name}", self.code.vector, *args
        )
