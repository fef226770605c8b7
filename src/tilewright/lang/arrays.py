"""A user's view of a kernel's arrays. It refuses the accesses that would pass unseen, or crash far from their cause."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NoReturn, TypeAlias

from tilewright.dtypes import DType
from tilewright.ir import Pointer, Value
from tilewright.ir.values import Operand
from tilewright.runtime import Arguments, In, Tensor
from tilewright.runtime.signature import ArrayParameter, Parameters

_Index: TypeAlias = Value | int


class CheckedArguments:
    """An array for each of the signature's arrays, and a value for each axis and number."""

    def __init__(self, args: Arguments, parameters: Parameters) -> None:
        vars(self).update({name: args.get(name) for name in (*parameters.axes, *parameters.names)})
        vars(self).update({array.name: _Array(array, args.get(array.name)) for array in parameters.arrays})

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the signature has no {name!r}, only {', '.join(vars(self))}")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise TypeError(f"args.{name} cannot be assigned to: store in an array's elements, as in args.y[i] = value")


@dataclass(frozen=True)
class _Array:
    _parameter: ArrayParameter
    _tensor: Tensor

    def __repr__(self) -> str:
        return f"the array {self._parameter.name}"

    @property
    def shape(self) -> tuple[Value, ...]:
        return self._tensor.shape

    def at(self, *index: _Index) -> Pointer:
        """The address of an element."""
        name, axes = self._parameter.name, self._parameter.axes
        if len(index) != len(self.shape):
            raise IndexError(f"{name} has the axes ({axes}), and so takes {len(self.shape)} indices, not {len(index)}")
        for position in index:
            if not isinstance(position, Value | Integral):
                advice = "loop over a run from its .start to its .stop, and read a vector with .at(...).load(lanes)"
                raise TypeError(f"an index of {name} is one integer, not a {type(position).__name__}: {advice}")
            if isinstance(position, Integral) and position < 0:
                raise IndexError(f"an index of {name} is {position}; indices do not count from the end")
        fn = self._tensor.data.fn
        return _ArrayPointer(self._parameter, self._tensor.at(*map(fn.index, index)))

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Value:
        return self._element(index)[0]

    def __setitem__(self, index: _Index | tuple[_Index, ...], value: Operand) -> None:
        self._element(index)[0] = value

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self} has no length while code is generated: use fn.loop")

    def _element(self, index: _Index | tuple[_Index, ...]) -> Pointer:
        return self.at(*index) if isinstance(index, tuple) else self.at(index)


class _ArrayPointer(Pointer):
    def __init__(self, array: ArrayParameter, pointer: Pointer) -> None:
        vars(self).update(vars(pointer))
        self._array, self._unchecked = array, pointer

    def _derived(self, value: Any, dtype: DType) -> Pointer:
        return _ArrayPointer(self._array, super()._derived(value, dtype))

    def load(self, lanes: int = 1, count: Value | None = None) -> Value:
        if not isinstance(lanes, int):
            raise TypeError(f"lanes are counted while code is generated, and this is {lanes!r}: use load(lanes, count)")
        self._check_vector(lanes, count)
        return self._unchecked.load(lanes, count)

    def store(self, value: Operand, count: Value | None = None) -> None:
        if isinstance(self._array, In):
            raise TypeError(f"{self._array.name} is an In, which is only read")
        lanes = value.lanes if isinstance(value, Value) else 1
        if lanes == 1 and count is not None:
            raise TypeError("a scalar fills one element, whatever the count: use fn.const with lanes, or .repeat()")
        self._check_vector(lanes, count)
        self._unchecked.store(value, count)

    def _check_vector(self, lanes: int, count: Value | None) -> None:
        name = self._array.name
        if lanes > 1 and not self._array.dense:
            raise TypeError(f"a vector runs along a named axis, and {name} has none")
        if count is None and self.fn.overruns_sweep(self, lanes):
            raise IndexError(f"{lanes} lanes may pass the end of {name}: give the sweep's count too")
