"""The arguments that all reductions take."""

import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from tilewright.calls import Shape, View
from tilewright.calls.arrays import element_of
from tilewright.calls.checks import is_integer
from tilewright.dtypes import DType
from tilewright.kernels.expressions.tree import stored_as


def type_of(x: View) -> DType:
    """Kernels take booleans as bytes."""
    return stored_as(element_of(x.dtype, "x"))


def chosen_axes(axis: Any, ndim: int) -> Shape:
    """None, an integer or a tuple of them, as rising numbers from 0."""
    if axis is None:
        return tuple(range(ndim))
    axes = axis if isinstance(axis, tuple) else (axis,)
    if not all(map(is_integer, axes)):
        raise TypeError(f"axis is {axis!r}; it must be None, an integer or a tuple of integers")
    if ndim == 0 and not isinstance(axis, tuple) and axis in (0, -1):  # NumPy lets a scalar pass for a vector
        return ()
    try:
        return tuple(sorted(normalize_axis_tuple(tuple(map(operator.index, axes)), ndim)))
    except OverflowError:
        raise ValueError(f"axis is {axis}; x has only {ndim} axes") from None


def result_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def without_axes(result: View, axes: Sequence[int]) -> View:
    """A result that has kept its reduced axes, as one that has not."""
    return result[tuple(0 if axis in axes else slice(None) for axis in range(result.ndim))]


def as_pair(pair: Any, name: str, parts: str) -> tuple[Any, Any]:
    try:
        first, second = pair
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} is {pair!r}; it must be a pair, {parts}") from None
    return first, second
