"""Numbers that a lowering sees now, and that may be others when its prepared call runs again.

Arithmetic on them becomes instructions. A comparison gives today's answer, and guards that later
calls give the same. Using one as a plain number, in `range` for example, guards that very number.
"""

import operator
import struct
from collections.abc import Callable
from typing import Any, cast

from tilewright.calls.script import Register, Script, Word
from tilewright.runtime.instructions import Op

_LARGEST = (1 << 63) - 1
_ARITHMETIC: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.floordiv,
    Op.MINIMUM: min,
    Op.MAXIMUM: max,
    Op.AND: operator.and_,
}
_IDENTITIES = {Op.ADD: 0, Op.SUBTRACT: 0, Op.MULTIPLY: 1, Op.DIVIDE: 1}


class Symbol:
    """An integer. Lowerings treat it as an `int`, and so do their annotations."""

    __slots__ = ("register", "script", "value")
    __array_ufunc__ = None  # NumPy's integers then leave their operators to us

    def __init__(self, script: Script, register: Register, value: int) -> None:
        self.script = script
        self.register = register
        self.value = value

    def __add__(self, other: int) -> int:
        return _compute(Op.ADD, self, other)

    def __sub__(self, other: int) -> int:
        return _compute(Op.SUBTRACT, self, other)

    def __rsub__(self, other: int) -> int:
        return _compute(Op.SUBTRACT, other, self)

    def __mul__(self, other: int) -> int:
        return _compute(Op.MULTIPLY, self, other)

    def __and__(self, other: int) -> int:
        return _compute(Op.AND, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: int) -> int:
        return _divide(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _divide(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> int:
        return 0 - self

    def __abs__(self) -> int:
        return _compute(Op.MAXIMUM, self, -self)

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Symbol) and not hasattr(other, "__index__"):
            return NotImplemented
        if word(other) == self.register:
            return True
        is_equal = self.value == value_of(other)
        self.script.once(Op.GUARD_EQUAL if is_equal else Op.GUARD_UNEQUAL, self.register, word(other))
        return is_equal

    def __lt__(self, other: int) -> bool:
        return _is_less(self.script, self, other)

    def __gt__(self, other: int) -> bool:
        return _is_less(self.script, other, self)

    def __le__(self, other: int) -> bool:
        return not self > other

    def __ge__(self, other: int) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.script.once(Op.GUARD_EQUAL, self.register, self.value)
        return self.value

    def __hash__(self) -> int:
        return hash(operator.index(self))

    def __repr__(self) -> str:
        return repr(self.value)  # only errors print it, and they prepare no call

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


def symbol(script: Script, register: Register, value: int) -> int:
    return cast(int, Symbol(script, register, value))


def is_constant(number: object) -> bool:
    return not isinstance(number, Symbol)


def value_of(number: Any) -> int:
    """Today's value, with no guard. Only a choice that is right whatever the value may rest on it."""
    return number.value if isinstance(number, Symbol) else operator.index(number)


def word(number: Any) -> Word:
    return number.register if isinstance(number, Symbol) else _saturated(operator.index(number))


def smaller(x: int, y: int) -> int:
    """`min(x, y)`, without requiring that it stay the same one of the two."""
    return _compute(Op.MINIMUM, x, y)


def larger(x: int, y: int) -> int:
    """`max(x, y)`, without requiring that it stay the same one of the two."""
    return _compute(Op.MAXIMUM, x, y)


def _saturated(number: int) -> int:
    return number if ~_LARGEST <= number <= _LARGEST else _LARGEST if number > 0 else ~_LARGEST


def _compute(op: Op, x: Any, y: Any) -> int:
    if type(y) is Symbol:
        if type(x) is Symbol and x.register == y.register and op in (Op.MINIMUM, Op.MAXIMUM):
            return cast(int, x)
        script = y.script
    elif type(x) is not Symbol:
        return _saturated(_ARITHMETIC[op](operator.index(x), operator.index(y)))
    elif y == _IDENTITIES.get(op):
        return cast(int, x)
    elif y == 0 and op is Op.MULTIPLY:
        return 0
    else:
        script = x.script
    return symbol(script, script.once(op, word(x), word(y)), _saturated(_ARITHMETIC[op](value_of(x), value_of(y))))


def _divide(x: Any, y: Any) -> int:
    if y <= 0:
        raise ZeroDivisionError(f"a size is divided by {y}; it must be by a positive number")
    return _compute(Op.DIVIDE, x, y)


def _is_less(script: Script, x: Any, y: Any) -> bool:
    is_less = value_of(x) < value_of(y)
    if is_less:
        script.once(Op.GUARD_LESS, word(x), word(y))
    else:
        script.once(Op.GUARD_AT_MOST, word(y), word(x))
    return is_less


class Real:
    """A float. It can be compared, and passed to a kernel. `float()` of it guards that very number."""

    __slots__ = ("bits", "value")

    def __init__(self, bits: Symbol, value: float) -> None:
        self.bits = bits
        self.value = value

    def _is_at_most(self, x: "Real | float", y: "Real | float") -> bool:
        script = self.bits.script
        x_value, y_value = (number.value if isinstance(number, Real) else number for number in (x, y))
        answer = script.once(Op.REAL_AT_MOST, real_word(x), real_word(y))
        script.once(Op.GUARD_EQUAL, answer, int(x_value <= y_value))
        return x_value <= y_value

    def __le__(self, other: "Real | float") -> bool:
        return self._is_at_most(self, other)

    def __ge__(self, other: "Real | float") -> bool:
        return self._is_at_most(other, self)

    def __lt__(self, other: "Real | float") -> bool:
        return self <= other and not self >= other

    def __gt__(self, other: "Real | float") -> bool:
        return self >= other and not self <= other

    def __eq__(self, other: Any) -> bool:
        return bool(self <= other and self >= other) if isinstance(other, Real | int | float) else NotImplemented

    def __abs__(self) -> "Real":
        return Real(cast(Symbol, self.bits & _LARGEST), abs(self.value))

    def __bool__(self) -> bool:
        return self != 0

    def __float__(self) -> float:
        operator.index(self.bits)
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)


def bits_of(number: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", number))[0]
    return bits


def real_word(number: Real | float) -> Word:
    return number.bits.register if isinstance(number, Real) else bits_of(number)
