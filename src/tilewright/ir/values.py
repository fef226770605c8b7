"""Scalars and vectors, with Python's operators. Numbers and scalars spread over a vector's lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import TYPE_CHECKING, Literal, NoReturn, TypeAlias, TypeVar

from llvmlite import ir as ll

from tilewright.dtypes import SIGNED, UNSIGNED, DType, bf16, boolean, f16, f32, f64, i32, i64
from tilewright.ir.constants import as_mask, check_type, llvm_type

if TYPE_CHECKING:
    from tilewright.ir.function import Function

Operand: TypeAlias = "Value | int | float"
Size = TypeVar("Size", "Value", int)


def _arithmetic(
    integer: str | None, floating: str, *, swap: bool = False, identity: int | None = None
) -> Callable[[Value, Operand], Value]:
    def operator(self: Value, other: Operand) -> Value:
        instruction = floating if self.dtype.is_float else integer
        if instruction is None or self.dtype in (f16, bf16, boolean):
            raise TypeError(f"{self.dtype} has no {integer or floating}: convert it with .to() first")
        if isinstance(other, int) and other == identity and not self.dtype.is_float:
            return self  # unrolled addresses are full of these, and each would cost compile time
        x, y = unify(other, self) if swap else unify(self, other)
        return x._like(getattr(x.fn._builder, instruction)(x._llvm, y._llvm))

    return operator


def _bitwise(instruction: str) -> Callable[[Value, Operand], Value]:
    def operator(self: Value, other: Operand) -> Value:
        if self.dtype.is_float:
            raise TypeError(f"{self.dtype} has no bitwise operators: .view() it as an integer first")
        x, y = unify(self, as_mask(self.dtype, other) if isinstance(other, int) else other)
        return x._like(getattr(x.fn._builder, instruction)(x._llvm, y._llvm))

    return operator


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def operator(self: Value, other: Operand) -> Value:
        x, y = unify(self, other)
        if x.dtype in (f16, bf16):
            x, y = x.to(f32), y.to(f32)
        builder = x.fn._builder
        compare = {
            "int": builder.icmp_signed,
            "uint": builder.icmp_unsigned,
            "float": builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered,  # NaN as in Python
        }[x.dtype.kind]
        return Value(x.fn, compare(symbol, x._llvm, y._llvm), boolean, x.lanes)

    return operator


class Value:
    """A scalar (one lane) or a vector. Integers wrap around; floats round once per operation."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to us

    def __init__(self, fn: Function, value: ll.Value, dtype: DType, lanes: int = 1) -> None:
        self.fn = fn
        self._raw = value
        self.dtype = dtype
        self.lanes = lanes

    def __repr__(self) -> str:
        return f"{self.lanes} x {self.dtype}"

    @property
    def _llvm(self) -> ll.Value:
        return self.fn._scopes.checked(self._raw)

    @property
    def is_in_scope(self) -> bool:
        return self.fn._scopes.holds(self._raw)

    def _like(self, value: ll.Value) -> Value:
        return Value(self.fn, value, self.dtype, self.lanes)

    def __bool__(self) -> NoReturn:
        raise TypeError("a run-time value has no truth while code is generated: use fn.when or select")

    def __index__(self) -> NoReturn:
        raise TypeError("a run-time value is no number while code is generated: use fn.loop, .to() or our functions")

    __add__ = __radd__ = _arithmetic("add", "fadd", identity=0)
    __mul__ = __rmul__ = _arithmetic("mul", "fmul", identity=1)
    __sub__ = _arithmetic("sub", "fsub", identity=0)
    __rsub__ = _arithmetic("sub", "fsub", swap=True)
    __truediv__ = _arithmetic(None, "fdiv")
    __rtruediv__ = _arithmetic(None, "fdiv", swap=True)
    __and__ = __rand__ = _bitwise("and_")
    __or__ = __ror__ = _bitwise("or_")
    __xor__ = __rxor__ = _bitwise("xor")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = eq = _comparison("==")  # type: ignore[assignment]
    __ne__ = ne = _comparison("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __floordiv__(self, other: Value | int) -> Value:
        return integers.floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Value:
        return integers.floor_divide(other, self)

    def __mod__(self, other: Value | int) -> Value:
        return integers.remainder(self, other)

    def __rmod__(self, other: int) -> Value:
        return integers.remainder(other, self)

    def __divmod__(self, other: Value | int) -> tuple[Value, Value]:
        quotient = self // other
        return quotient, self - quotient * other

    def __lshift__(self, other: Value | int) -> Value:
        return integers.shift("<<", self, other)

    def __rlshift__(self, other: int) -> Value:
        return integers.shift("<<", other, self)

    def __rshift__(self, other: Value | int) -> Value:
        return integers.shift(">>", self, other)

    def __rrshift__(self, other: int) -> Value:
        return integers.shift(">>", other, self)

    def __neg__(self) -> Value:
        if self.dtype in (f16, bf16):
            return (self.view(SIGNED[16]) ^ 0x8000).view(self.dtype)
        return self._like(self.fn._builder.fneg(self._llvm)) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if not self.dtype.is_float:
            return maximum(self, -self) if self.dtype.kind == "int" else self
        return (self.view(SIGNED[self.dtype.bits]) & (1 << self.dtype.bits - 1) - 1).view(self.dtype)

    def to(self, dtype: DType, *, in_range: bool = False) -> Value:
        """Convert each lane. Floats round to nearest even, and integers wrap around.

        A float becomes an integer by truncating toward zero and saturating, and NaN becomes 0. `in_range` saves the
        saturating: it promises that every lane fits, or else is dropped by a `select`.
        """
        check_type(dtype)
        return self if dtype is self.dtype else conversions.convert(self, dtype, in_range=in_range)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type, in as many lanes as they fill."""
        check_type(dtype)
        lanes, rest = divmod(self.lanes * self.dtype.bits, dtype.bits)
        if rest:
            raise TypeError(f"{self} is no whole number of {dtype}")
        return Value(self.fn, self.fn._builder.bitcast(self._llvm, llvm_type(dtype, lanes)), dtype, lanes)

    def take(self, indices: Iterable[int], then: Value | None = None) -> Value:
        """Pick lanes. Indices past our last lane go on into `then`, which is of our own type and width."""
        if then is not None and (then.dtype, then.lanes) != (self.dtype, self.lanes):
            raise TypeError(f"cannot take lanes from {self} and {then} together")
        picks = list(indices)
        lanes = self.lanes if then is None else 2 * self.lanes
        if not picks or min(picks) < 0 or max(picks) >= lanes:
            raise IndexError(f"cannot take lanes {picks} of {lanes}")
        if len(picks) == 1:
            source = self if then is None or picks[0] < self.lanes else then
            return source[picks[0] % self.lanes]
        mask = ll.Constant(ll.VectorType(ll.IntType(32), len(picks)), picks)
        first = self._as_vector()
        second = first if then is None else then._as_vector()
        return Value(self.fn, self.fn._builder.shuffle_vector(first, second, mask), self.dtype, len(picks))

    def _as_vector(self) -> ll.Value:
        if self.lanes > 1:
            return self._llvm
        return self.fn._builder.bitcast(self._llvm, ll.VectorType(llvm_type(self.dtype), 1))

    def __getitem__(self, index: int | slice) -> Value:
        """A lane or a slice of lanes, counted as in a list."""
        if isinstance(index, slice):
            return self.take(range(self.lanes)[index])
        if isinstance(index, Value):
            raise TypeError("a lane is chosen while code is generated: store the vector, and index the pointer")
        if not -self.lanes <= index < self.lanes:
            raise IndexError(f"{self} has no lane {index}")
        if self.lanes == 1:
            return self
        lane = self.fn.const(i32, index % self.lanes)
        return Value(self.fn, self.fn._builder.extract_element(self._llvm, lane._llvm), self.dtype)

    def __iter__(self) -> Iterator[Value]:
        return (self[lane] for lane in range(self.lanes))

    def repeat(self, times: int) -> Value:
        """All lanes, `times` over. Up to 64 bits go as one word, which is what CPUs can broadcast."""
        word = UNSIGNED.get(self.lanes * self.dtype.bits)
        if self.lanes > 1 and word:
            return self.view(word).repeat(times).view(self.dtype)
        return self.take(list(range(self.lanes)) * times)

    def reduce(self, operation: Literal["add", "min", "max", "and", "or"]) -> Value:
        """Fold a vector into a scalar. Floats have only "min" and "max", which are NaN if any lane is."""
        if self.dtype.is_float and operation in ("min", "max"):
            return _extreme(self, minimum if operation == "min" else maximum)
        if self.dtype.is_float or (self.dtype is boolean and operation == "add"):
            raise TypeError(f"{self.dtype} cannot be reduced by {operation}: see sum_lanes and .to()")
        if operation not in ("add", "min", "max", "and", "or"):
            raise ValueError(f"there is no reduction by {operation!r}")
        if self.lanes == 1:
            return self
        sign = ("s" if self.dtype.kind == "int" else "u") if operation in ("min", "max") else ""
        return self.fn.intrinsic(f"llvm.vector.reduce.{sign}{operation}.{self.suffix}", self[0], self)

    def bitmask(self) -> Value:
        """Up to 64 booleans as an int64, with lane `i` in bit `i`."""
        if self.dtype is not boolean or self.lanes > 64:
            raise TypeError(f"a bitmask is made of up to 64 booleans, not of {self}")
        packed = self.fn._builder.bitcast(self._llvm, ll.IntType(self.lanes))
        return Value(self.fn, self.fn._builder.zext(packed, llvm_type(i64)), i64)

    def bit_count(self) -> Value:
        """The 1 bits of each lane, the sign bit among them, in the lane's own type."""
        return self._count("ctpop")

    def trailing_zeros(self) -> Value:
        return self._count("cttz", self.fn.const(boolean, 0))

    def leading_zeros(self) -> Value:
        return self._count("ctlz", self.fn.const(boolean, 0))

    def _count(self, intrinsic: str, *flags: Value) -> Value:
        if self.dtype.is_float:
            raise TypeError(f"{self.dtype} has no bits to count: .view() it as an integer first")
        return self.fn.intrinsic(f"llvm.{intrinsic}.{self.suffix}", self, self, *flags)

    def times_plus(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, fused where the CPU can. For the same bits everywhere, see `fma`."""
        x, factor, addend = unify(self, factor, addend)
        if x.dtype not in (f32, f64):
            raise TypeError(f"times_plus takes float32 or float64, not {x.dtype}")
        return x.fn.intrinsic(f"llvm.fmuladd.{x.suffix}", x, x, factor, addend)

    @property
    def suffix(self) -> str:
        """This type as LLVM spells it in the name of an overloaded intrinsic."""
        element = f"{'f' if self.dtype in (f32, f64) else 'i'}{self.dtype.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"


def unify(*operands: Operand) -> tuple[Value, ...]:
    """The operands as values of one type and width. Types never change by themselves."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not values:
        raise TypeError("at least one operand must be a run-time value: see fn.const")
    fn, dtype = values[0].fn, values[0].dtype
    lanes = max(value.lanes for value in values)
    for value in values:
        if value.dtype is not dtype or value.lanes not in (1, lanes):
            raise TypeError("cannot combine " + " with ".join(map(repr, values)))
        if value.fn is not fn:
            raise TypeError(f"cannot combine a value of {fn.name} with one of {value.fn.name}")

    def spread(operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand if operand.lanes == lanes else operand.repeat(lanes)
        if not isinstance(operand, int | float | Real):
            advice = ": use its .value" if type(operand).__name__ == "Var" else ""
            raise TypeError(f"cannot combine {values[0]} with a {type(operand).__name__}{advice}")
        return fn.const(dtype, operand, lanes)

    return tuple(map(spread, operands))


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Lane by lane. Between two plain numbers, the result is an int64."""
    if not isinstance(condition, Value) or condition.dtype is not boolean:
        raise TypeError(f"a condition is a run-time comparison, not {condition!r}")
    if not isinstance(chosen, Value) and not isinstance(otherwise, Value):
        chosen = condition.fn.const(i64, chosen)
    x, y = unify(chosen, otherwise)
    if x.lanes == 1 and condition.lanes > 1:
        x, y = x.repeat(condition.lanes), y.repeat(condition.lanes)
    if condition.lanes not in (1, x.lanes):
        raise TypeError(f"{condition} cannot select among {x}")
    return x._like(x.fn._builder.select(condition._llvm, _fenced(x)._llvm, _fenced(y)._llvm))


def _fenced(x: Value) -> Value:
    """Keeps `a & mask | b` apart from a choice. Up to LLVM 22, their one masked `vpternlog` may have a wrong table."""
    source = x._llvm
    while getattr(source, "opname", None) == "bitcast":
        source = source.operands[0]
    merges = getattr(source, "opname", None) == "or" and any(getattr(y, "opname", "") == "and" for y in source.operands)
    if not merges or x.lanes == 1 or x.dtype.bits < 32:
        return x
    real = x.view(f32 if x.dtype.bits == 32 else f64)
    return x.fn.intrinsic(f"llvm.arithmetic.fence.{real.suffix}", real, real).view(x.dtype)


def minimum(x: Operand, y: Operand) -> Value:
    """Gives `y` if either is NaN."""
    x, y = unify(x, y)
    return select(x < y, x, y)


def maximum(x: Operand, y: Operand) -> Value:
    """Gives `y` if either is NaN."""
    x, y = unify(x, y)
    return select(x > y, x, y)


def _extreme(x: Value, pick: Callable[[Value, Value], Value]) -> Value:
    while x.lanes > 1:
        half = (x.lanes + 1) // 2  # an odd lane in the middle is seen twice
        lower, upper = x[:half], x[-half:]
        x = select(lower != lower, lower, pick(lower, upper))
    return x


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """NaN stays NaN."""
    return minimum(high, maximum(low, x))


def ceil_div(size: Size, divisor: Size | int) -> Size:
    """For a positive divisor."""
    return (size + (divisor - 1)) // divisor


def round_up(size: Size, multiple: Size | int) -> Size:
    return ceil_div(size, multiple) * multiple


from tilewright.ir import conversions, integers  # noqa: E402  (they are written in terms of all the above)
