"""A length that may change, as a recorded function sees it. It acts like an `int`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.calls.symbols import value_of
from tilewright.graph.nests import holds, mapped
from tilewright.graph.operators import of_python
from tilewright.programs.values import Recorded, RecordedOperand

_LARGEST = 1 << 62  # arithmetic on lengths is that of 64-bit words


def _arithmetic(function: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Length", other: Any) -> Any:
        if isinstance(other, RecordedOperand):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        if _stays_a_length(function, *operands):
            return self._recording.take(of_python(function), *operands)
        return function(*as_numbers(operands))

    return method


def _stays_a_length(function: Callable[[Any, Any], Any], x: Any, y: Any) -> bool:
    if function not in _SYMBOLIC or not {type(x), type(y)} <= {int, Length}:
        return False
    x, y = (value_of(number._value) if isinstance(number, Length) else number for number in (x, y))
    if function in (operator.floordiv, operator.mod) and y <= 0:
        return False
    return all(abs(number) < _LARGEST for number in (x, y, function(x, y)))


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _arithmetic(function), _arithmetic(function, is_reflected=True)


def _as_int(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(operator.index(self), *args, **kwargs)


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_SYMBOLIC = {operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, *_COMPARISONS}


class Length(Recorded):
    """Whole arithmetic gives another. A comparison guards its answer, and any other use guards the number itself."""

    __slots__ = ()
    # For `isinstance`. A true subclass would let C code read the number with no guard.
    __class__: Any = property(lambda self: int)

    def __index__(self) -> int:
        number: int = self._recording.guard(self, value_of(self._value))
        return number

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __repr__(self) -> str:
        return repr(operator.index(self) if self._recording.is_open else "a length from a tw.program")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(operator.index(self), name)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_arithmetic, _COMPARISONS)
    __int__ = __pos__ = __floor__ = __ceil__ = __trunc__ = _as_int(int)
    __float__, __round__, __invert__ = _as_int(float), _as_int(round), _as_int(operator.invert)
    __hash__, __format__, __array__ = _as_int(hash), _as_int(format), _as_int(np.asarray)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (operator.index(self),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy gets a Python int, which unlike an array of one number takes the type of the arrays that it meets."""
        if holds((args, kwargs), RecordedOperand):
            return NotImplemented
        return function(*as_numbers(args), **as_numbers(kwargs))


def as_numbers(nest: Any) -> Any:
    """With each length in it guarded, and replaced by its number."""
    return mapped(lambda leaf: operator.index(leaf) if isinstance(leaf, Length) else leaf, nest)


def as_length(number: Any) -> Any:
    return number if isinstance(number, Length) else operator.index(number)
