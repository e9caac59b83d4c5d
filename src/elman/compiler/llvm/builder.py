"""A thin layer over llvmlite's builder, so that generated loops and address arithmetic read like Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import TypeAlias

from llvmlite import ir

I32, I64, F32, PTR, VOID = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.PointerType(), ir.VoidType()
Number: TypeAlias = "Int | int"


# llvmlite spends longer printing types and constants than LLVM does compiling them, but remembers each one's text.
_vector = cache(ir.VectorType)
_integer = lru_cache(maxsize=1024)(I64)


@lru_cache(maxsize=1024)
def _vector_of(kind: ir.Type, numbers: tuple[float, ...], spelling: str = "") -> ir.Constant:
    """`spelling` keeps 0.0 and -0.0, which are equal, apart in the cache."""
    return ir.Constant(_vector(kind, len(numbers)), list(numbers))


class Int:
    """A 64-bit integer in generated code. Comparisons give LLVM conditions."""

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    def _apply(self, instruction: str, other: Number) -> Int:
        return Int(self.code, getattr(self.code.builder, instruction)(self.value, self.code.int(other).value))

    def _compare(self, relation: str, other: Number) -> ir.Value:
        return self.code.builder.icmp_signed(relation, self.value, self.code.int(other).value)

    def __add__(self, other: Number) -> Int:
        return self._apply("add", other) if other else self

    def __sub__(self, other: Number) -> Int:
        return self._apply("sub", other)

    def __rsub__(self, other: Number) -> Int:
        return self.code.int(other) - self

    def __mul__(self, other: Number) -> Int:
        return self._apply("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Number) -> Int:
        """For operands that are not negative, as is `%`."""
        return self._apply("udiv", other)

    def __mod__(self, other: Number) -> Int:
        return self._apply("urem", other)

    def __lt__(self, other: Number) -> ir.Value:
        return self._compare("<", other)

    def __gt__(self, other: Number) -> ir.Value:
        return self._compare(">", other)

    def __ge__(self, other: Number) -> ir.Value:
        return self._compare(">=", other)

    def equals(self, other: Number) -> ir.Value:
        return self._compare("==", other)

    def at_most(self, other: Number) -> Int:
        return self.code.choose(self < other, self, other)

    def at_least(self, other: Number) -> Int:
        return self.code.choose(self > other, self, other)

    def pointer(self) -> Pointer:
        return Pointer(self.code, self.code.builder.inttoptr(self.value, PTR))


class Pointer:
    """An address in generated code. Adding to it moves by floats; indexing it reads 64-bit integers."""

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    def _element(self, kind: ir.Type, index: Number) -> ir.Value:
        return self.code.builder.gep(self.value, [self.code.int(index).value], source_etype=kind)

    def __add__(self, floats: Number) -> Pointer:
        return Pointer(self.code, self._element(F32, floats)) if floats else self

    def __getitem__(self, index: Number) -> Int:
        return Int(self.code, self.code.builder.load(self._element(I64, index), typ=I64))

    def load(self, kind: ir.Type | None = None) -> ir.Value:
        """One whole vector, unless another type is given."""
        return self.code.builder.load(self.value, typ=kind or self.code.vector, align=4)

    def store(self, value: ir.Value) -> None:
        self.code.builder.store(value, self.value, align=4)

    def prefetch(self, level: int = 1) -> None:
        """Start fetching this line into the given level of cache. Any address is safe."""
        self.code.intrinsic("llvm.prefetch.p0", VOID, self.value, I32(0), I32(4 - level), I32(1))


class Variable:
    """A local that can be assigned again. LLVM turns it into a register."""

    def __init__(self, code: Code, start: ir.Value) -> None:
        self.code, self.kind = code, start.type
        self.address = code.reserve(start.type)
        self.set(start)

    def get(self) -> ir.Value:
        return self.code.builder.load(self.address, typ=self.kind)

    def set(self, value: ir.Value) -> None:
        self.code.builder.store(value, self.address)


class Code:
    """One function being written. Its arguments are pointers ("p") and 64-bit integers ("i")."""

    def __init__(self, module: ir.Module, name: str, signature: str, lanes: int) -> None:
        self.module, self.lanes = module, lanes
        self.vector = _vector(F32, lanes)
        kinds = [PTR if letter == "p" else I64 for letter in signature]
        self.function = ir.Function(module, ir.FunctionType(VOID, kinds), name)
        self.function.attributes.add("nounwind")
        self._locals = ir.IRBuilder(self.function.append_basic_block("locals"))
        self.builder = ir.IRBuilder(self.function.append_basic_block("start"))
        self.pointers = [Pointer(self, arg) for arg in self.function.args if arg.type == PTR]
        self.ints = [Int(self, arg) for arg in self.function.args if arg.type == I64]

    def finish(self) -> ir.Function:
        self._locals.branch(self.function.blocks[1])
        self.builder.ret_void()
        return self.function

    def next_block(self) -> None:
        block = self.builder.append_basic_block()
        self.builder.branch(block)
        self.builder.position_at_end(block)

    def reserve(self, kind: ir.Type) -> ir.Value:
        return self._locals.alloca(kind)

    def int(self, number: Number) -> Int:
        return number if isinstance(number, Int) else Int(self, _integer(int(number)))

    def choose(self, condition: ir.Value, a: Number, b: Number) -> Int:
        return Int(self, self.builder.select(condition, self.int(a).value, self.int(b).value))

    def constant(self, number: float) -> ir.Value:
        return _vector_of(F32, (number,) * self.lanes, repr(number))

    def shuffle(self, a: ir.Value, b: ir.Value, picks: Sequence[float]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, _vector_of(I32, tuple(picks)))

    def splat(self, scalar: ir.Value) -> ir.Value:
        empty = ir.Constant(_vector(scalar.type, self.lanes), ir.Undefined)
        return self.shuffle(self.builder.insert_element(empty, scalar, I32(0)), empty, [0] * self.lanes)

    def intrinsic(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [arg.type for arg in args]), name)
        return self.builder.call(self.module.globals[name], args)

    def call(self, target: ir.Function | Int, *args: Pointer | Number, result: ir.Type = VOID) -> ir.Value:
        """Call a function of this module, or the one at an address."""
        values = [arg.value if isinstance(arg, Pointer) else self.int(arg).value for arg in args]
        if isinstance(target, Int):
            kind = ir.FunctionType(result, [value.type for value in values])
            target = self.builder.inttoptr(target.value, kind.as_pointer())
        return self.builder.call(target, values)

    @contextmanager
    def when(self, condition: ir.Value) -> Iterator[None]:
        with self.builder.if_then(condition):
            yield

    @contextmanager
    def loop(self, start: Number, stop: Number, step: Number = 1) -> Iterator[Int]:
        """`for i in range(start, stop, step)`, for a positive step."""
        builder, first = self.builder, self.int(start)
        body, done = builder.append_basic_block(), builder.append_basic_block()
        entry = builder.block
        builder.cbranch(first < stop, body, done)
        builder.position_at_end(body)
        counter = builder.phi(I64)
        counter.add_incoming(first.value, entry)
        yield Int(self, counter)
        following = Int(self, builder.add(counter, self.int(step).value, flags=["nsw"]))
        counter.add_incoming(following.value, builder.block)
        builder.cbranch(following < stop, body, done)
        builder.position_at_end(done)
