"""Scalars and vectors, with Python's operators. Numbers and scalars spread over a vector's lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, NoReturn, TypeAlias, TypeVar

from llvmlite import ir as ll

from tilewright.dtypes import SIGNED, UNSIGNED, DType, bf16, boolean, f16, f32, f64, i32

if TYPE_CHECKING:
    from tilewright.ir.function import Function

Operand: TypeAlias = "Value | int | float"
Size = TypeVar("Size", "Value", int)


def llvm_type(dtype: DType, lanes: int = 1) -> ll.Type:
    # 16-bit floats are only stored and converted, so LLVM sees their bits and never calls a library for them.
    element = {f32: ll.FloatType(), f64: ll.DoubleType()}.get(dtype) or ll.IntType(dtype.bits)
    return element if lanes == 1 else ll.VectorType(element, lanes)


def _arithmetic(
    *, swap: bool = False, identity: int | None = None, **by_kind: str
) -> Callable[[Value, Operand], Value]:
    def operator(self: Value, other: Operand) -> Value:
        if isinstance(other, int) and other == identity and not self.dtype.is_float:
            return self  # unrolled addresses are full of these, and each would cost compile time
        x, y = unify(other, self) if swap else unify(self, other)
        instruction = by_kind.get(x.dtype.kind) or by_kind.get("int" if x.dtype.kind == "uint" else "")
        if instruction is None or x.dtype in (f16, bf16):
            raise TypeError(f"{x.dtype} has no {' or '.join(by_kind.values())}")
        return x.like(getattr(x.fn.builder, instruction)(x.raw, y.raw))

    return operator


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def operator(self: Value, other: Operand) -> Value:
        x, y = unify(self, other)
        builder = x.fn.builder
        compare = {
            "int": builder.icmp_signed,
            "uint": builder.icmp_unsigned,
            "float": builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered,  # NaN as in Python
        }[x.dtype.kind]
        return Value(x.fn, compare(symbol, x.raw, y.raw), boolean, x.lanes)

    return operator


class Value:
    """A scalar (one lane) or a vector. Integers wrap around; floats round once per operation."""

    def __init__(self, fn: Function, value: ll.Value, dtype: DType, lanes: int = 1) -> None:
        self.fn, self._raw, self.dtype, self.lanes = fn, value, dtype, lanes

    @property
    def raw(self) -> ll.Value:
        return self.fn.reach(self._raw)

    def like(self, value: ll.Value) -> Value:
        return Value(self.fn, value, self.dtype, self.lanes)

    def __bool__(self) -> NoReturn:
        raise TypeError("a run-time value has no truth while code is generated: use fn.when or select")

    __add__ = __radd__ = _arithmetic(int="add", float="fadd", identity=0)
    __mul__ = __rmul__ = _arithmetic(int="mul", float="fmul", identity=1)
    __sub__ = _arithmetic(int="sub", float="fsub")
    __rsub__ = _arithmetic(int="sub", float="fsub", swap=True)
    __truediv__ = _arithmetic(float="fdiv")
    __rtruediv__ = _arithmetic(float="fdiv", swap=True)
    # Only sizes are divided, and they are never negative.
    __floordiv__ = _arithmetic(int="udiv")
    __rfloordiv__ = _arithmetic(int="udiv", swap=True)
    __mod__ = _arithmetic(int="urem")
    __and__ = __rand__ = _arithmetic(int="and_")
    __or__ = __ror__ = _arithmetic(int="or_")
    __xor__ = _arithmetic(int="xor")
    __lshift__ = _arithmetic(int="shl")
    __rshift__ = _arithmetic(int="ashr", uint="lshr")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    eq, ne = _comparison("=="), _comparison("!=")

    def __divmod__(self, other: Value | int) -> tuple[Value, Value]:
        return self // other, self % other

    def __neg__(self) -> Value:
        return self.like(self.fn.builder.fneg(self.raw)) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if not self.dtype.is_float:
            return maximum(self, -self)
        return (self.view(SIGNED[self.dtype.bits]) & (1 << self.dtype.bits - 1) - 1).view(self.dtype)

    def to(self, dtype: DType) -> Value:
        """Convert each lane. Floats round to nearest even, and truncate toward zero to become integers."""
        from tilewright.ir import halves  # written in terms of this module

        source, builder = self.dtype, self.fn.builder
        if dtype is source:
            return self
        if source in (f16, bf16):
            return halves.widen(self).to(dtype)
        if dtype in (f16, bf16):
            return halves.narrow(self.to(f32), dtype)
        wider = dtype.bits > source.bits
        if source.is_float and dtype.is_float:
            convert = builder.fpext if wider else builder.fptrunc
        elif source.is_float:
            convert = builder.fptosi if dtype.kind == "int" else builder.fptoui
        elif dtype.is_float:
            convert = builder.sitofp if source.kind == "int" else builder.uitofp
        elif wider:
            convert = builder.sext if source.kind == "int" else builder.zext
        else:
            convert = builder.trunc
        return Value(self.fn, convert(self.raw, llvm_type(dtype, self.lanes)), dtype, self.lanes)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.bits // dtype.bits
        return Value(self.fn, self.fn.builder.bitcast(self.raw, llvm_type(dtype, lanes)), dtype, lanes)

    def take(self, indices: Iterable[int], then: Value | None = None) -> Value:
        """Pick lanes. Indices past our last lane go on into `then`."""
        picks, builder = list(indices), self.fn.builder
        if len(picks) == 1 and then is None:
            return self[picks[0]]
        mask = ll.Constant(ll.VectorType(ll.IntType(32), len(picks)), picks)
        first = self._as_vector()
        second = first if then is None else then._as_vector()
        return Value(self.fn, builder.shuffle_vector(first, second, mask), self.dtype, len(picks))

    def _as_vector(self) -> ll.Value:
        if self.lanes > 1:
            return self.raw
        return self.fn.builder.bitcast(self.raw, ll.VectorType(llvm_type(self.dtype), 1))

    def __getitem__(self, index: int | slice) -> Value:
        if isinstance(index, slice):
            return self.take(range(self.lanes)[index])
        if self.lanes == 1:
            return self
        return Value(self.fn, self.fn.builder.extract_element(self.raw, self.fn.const(i32, index).raw), self.dtype)

    def repeat(self, times: int) -> Value:
        """All lanes, `times` over. Up to 64 bits go as one word, which is what CPUs can broadcast."""
        word = UNSIGNED.get(self.lanes * self.dtype.bits)
        if self.lanes > 1 and word:
            return self.view(word).repeat(times).view(self.dtype)
        return self.take(list(range(self.lanes)) * times)

    def reduce(self, operation: Literal["add", "min", "max", "and", "or"]) -> Value:
        """Fold an integer vector into a scalar."""
        sign = ("s" if self.dtype.kind == "int" else "u") if operation in ("min", "max") else ""
        return self.fn.intrinsic(f"llvm.vector.reduce.{sign}{operation}.{self.suffix}", self[0], self)

    def trailing_zeros(self) -> Value:
        return self.fn.intrinsic(f"llvm.cttz.{self.suffix}", self, self, self.fn.const(boolean, 0))

    def times_plus(self, factor: Value, addend: Value) -> Value:
        """`self * factor + addend`, fused where the CPU can: not for results that must match everywhere."""
        return self.fn.intrinsic(f"llvm.fmuladd.{self.suffix}", self, self, factor, addend)

    @property
    def suffix(self) -> str:
        """This type as LLVM spells it in the name of an overloaded intrinsic."""
        element = f"{'f' if self.dtype in (f32, f64) else 'i'}{self.dtype.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"


def unify(*operands: Operand) -> tuple[Value, ...]:
    """The operands as values of one type and width. Types never change by themselves."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    fn, dtype, lanes = values[0].fn, values[0].dtype, max(value.lanes for value in values)
    if any(value.dtype is not dtype or value.lanes not in (1, lanes) for value in values):
        raise TypeError("cannot combine " + " with ".join(f"{v.lanes} x {v.dtype}" for v in values))

    def spread(operand: Operand) -> Value:
        if not isinstance(operand, Value):
            return fn.const(dtype, operand, lanes)
        return operand if operand.lanes == lanes else operand.repeat(lanes)

    return tuple(map(spread, operands))


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Lane by lane. Between two plain numbers, the result is an int64."""
    if not isinstance(chosen, Value) and not isinstance(otherwise, Value):
        chosen = condition.fn.const(SIGNED[64], chosen, condition.lanes)
    x, y = unify(chosen, otherwise)
    return x.like(x.fn.builder.select(condition.raw, x.raw, y.raw))


def minimum(x: Operand, y: Operand) -> Value:
    """Gives `y` if either is NaN."""
    x, y = unify(x, y)
    return select(x < y, x, y)


def maximum(x: Operand, y: Operand) -> Value:
    """Gives `y` if either is NaN."""
    x, y = unify(x, y)
    return select(x > y, x, y)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """NaN stays NaN."""
    return minimum(high, maximum(low, x))


def ceil_div(size: Size, divisor: Size | int) -> Size:
    return (size + (divisor - 1)) // divisor


def round_up(size: Size, multiple: Size | int) -> Size:
    return ceil_div(size, multiple) * multiple
