"""What a kernel takes: arrays with named axes, and numbers. They reach it as 64-bit words, in this order:

| the extent of each axis | for each array, its address and its strides | each number |
"""

from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from tilewright.dtypes import DType, f64
from tilewright.forks import cached_property
from tilewright.ir import Pointer, Value, select

BATCH = "batch"


@dataclass(frozen=True)
class ArrayParameter:
    """`axes` names each axis, as in "... m k". Axes of one name have one extent, and a number is a fixed extent.

    A leading "..." takes any axes that are left over. They broadcast, and the kernel sees them as one, `batch`.
    An unsigned `dtype` takes any elements of its size, as bits.
    """

    name: str
    dtype: DType
    axes: str
    _: KW_ONLY
    dense: bool = False  # the kernel needs neighbours in memory along the last axis; other arrays are copied

    @cached_property
    def named_axes(self) -> tuple[str, ...]:
        return tuple(self.axes.removeprefix("...").split())

    @property
    def is_batched(self) -> bool:
        return self.axes.startswith("...")

    @property
    def all_axes(self) -> tuple[str, ...]:
        return (BATCH, *self.named_axes) if self.is_batched else self.named_axes


@dataclass(frozen=True, kw_only=True)
class In(ArrayParameter):
    """An array that is only read. It overlaps no array that is written, bar `in_place`."""

    broadcasts: bool = False  # an axis of one element stands for any extent
    in_place: str = ""  # an output that may be this very array, since each element is read before it is written


@dataclass(frozen=True)
class Out(ArrayParameter):
    """An array whose every element is written, and none read."""


@dataclass(frozen=True)
class InOut(ArrayParameter):
    """An array that is read and updated, in whole or in part."""


@dataclass(frozen=True)
class Scalar:
    """A number that may change from call to call."""

    name: str
    dtype: DType


Signature: TypeAlias = Iterable[ArrayParameter | Scalar | None]  # None is an option that this kernel lacks


class Parameters:
    """A signature, sorted into the order of the words."""

    def __init__(self, signature: Signature) -> None:
        given = list(signature)
        self.arrays = [parameter for parameter in given if isinstance(parameter, ArrayParameter)]
        self.scalars = [parameter for parameter in given if isinstance(parameter, Scalar)]
        self.written = [array for array in self.arrays if not isinstance(array, In)]
        axes = (axis for array in self.arrays for axis in array.all_axes if not axis.isdigit())
        self.axes = list(dict.fromkeys(axes))
        self.names = [parameter.name for parameter in given if parameter]
        names = [*self.axes, *self.names]
        if len(set(names)) < len(names):
            raise ValueError(f"axes, arrays and numbers each need a name of their own, and these have {names}")

    def check(self, kernel: str, given: Collection[str]) -> None:
        if set(given) != set(self.names):
            raise TypeError(f"{kernel} takes ({', '.join(self.names)}), and is given ({', '.join(given)})")

    @property
    def words(self) -> int:
        return len(self.axes) + sum(1 + len(array.all_axes) for array in self.arrays) + len(self.scalars)


@dataclass(frozen=True)
class Tensor:
    """An array, as generated code sees it. Strides are in bytes, and are 0 on an axis of one element."""

    data: Pointer
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]

    def at(self, *index: Value | int) -> Pointer:
        """The address of an element. Missing indices are 0."""
        pointer = self.data
        for position, stride in zip(index, self.strides, strict=False):
            pointer = pointer.skip(position * stride)
        return pointer

    @property
    def has_dense_rows(self) -> Value:
        return self.strides[-1].eq(self.data.dtype.size) | (self.shape[-1] <= 1)

    @property
    def is_transposed(self) -> Value:
        """Whether its columns are dense, and its rows are not."""
        return ~self.has_dense_rows & self.strides[-2].eq(self.data.dtype.size)


class Arguments:
    """A launch's arguments, by the signature's names: a `Tensor` for each array, a `Value` for each axis and number."""

    def __init__(self, parameters: Parameters, words: Pointer) -> None:
        places = (words + index for index in range(parameters.words))
        self._named: dict[str, Any] = {axis: next(places).load() for axis in parameters.axes}
        for array in parameters.arrays:
            address = next(places).load()
            strides = [next(places).load() for _ in array.all_axes]
            self._named[array.name] = self._tensor(array, address, strides)
        for scalar in parameters.scalars:
            word = next(places).view(f64) if scalar.dtype.is_float else next(places)
            self._named[scalar.name] = word.load().to(scalar.dtype)

    def _tensor(self, array: ArrayParameter, address: Value, strides: list[Value]) -> Tensor:
        fn = address.fn
        shape = [fn.index(int(axis)) if axis.isdigit() else self._named[axis] for axis in array.all_axes]
        strides = [select(extent > 1, stride, 0) for extent, stride in zip(shape, strides, strict=True)]
        if array.dense:
            strides[-1] = fn.index(array.dtype.size)
        return Tensor(Pointer.at(address, array.dtype), tuple(shape), tuple(strides))

    def get(self, name: str) -> Any:
        """None if the signature lacks it."""
        return self._named.get(name)

    def __getattr__(self, name: str) -> Any:
        if name not in self._named:
            raise AttributeError(f"the signature has no {name!r}, only {', '.join(self._named)}")
        return self._named[name]
