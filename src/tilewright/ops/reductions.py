"""`min`, `max` and `minmax`."""

import operator
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilewright.dtypes import BYTES, FLOATS, Array, bf16, from_numpy
from tilewright.isa import Isa
from tilewright.ops.arrays import as_array, as_result, element_type
from tilewright.ops.control import current_isa, forced_isa
from tilewright.ops.folding import Folder, Shape

Axis: TypeAlias = int | tuple[int, ...] | None

_SMALL = 4096  # values; below this, even a poor route through them takes less time than planning a good one
_ndarray, _forced_isa = np.ndarray, forced_isa.get  # every lookup shows in a call of under 1 us
_usual_folders: dict[np.dtype[Any], Folder] = {}  # those of the default instruction set


def min(x: Any, axis: Axis = None, *, initial: Any = None, keepdims: bool = False) -> Any:
    """The least value, as in NumPy, of floats, int8 or uint8. NaN propagates, and -0 is less than +0."""
    return _reduce(x, axis, None if initial is None else {0: initial}, keepdims)[0]


def max(x: Any, axis: Axis = None, *, initial: Any = None, keepdims: bool = False) -> Any:
    """The greatest value, as in NumPy, of floats, int8 or uint8. NaN propagates, and +0 is greater than -0."""
    return _reduce(x, axis, None if initial is None else {1: initial}, keepdims)[1]


def minmax(x: Any, axis: Axis = None, *, initial: Any = None, keepdims: bool = False) -> tuple[Any, Any]:
    """`(min(x), max(x))` from one pass. `initial` is such a pair, so a stream can be folded chunk by chunk."""
    pair = _reduce(x, axis, None if initial is None else _named_pair(initial), keepdims)
    return pair[0], pair[1]


def _reduce(x: Any, axis: Axis, starts: dict[int, Any] | None, keepdims: bool) -> Any:
    """The lows as item 0 and the highs as item 1. `starts` holds initial values, by the same numbers."""
    array = x if type(x) is _ndarray else as_array(x, "x")
    if _forced_isa() or not (folder := _usual_folders.get(array.dtype)):
        array = as_array(array, "x")
        folder = _folder(current_isa(), array.dtype)
        if not _forced_isa():
            _usual_folders[array.dtype] = folder
    is_whole = axis is None and starts is None and not keepdims and array.size
    if is_whole and array.ndim == 1:
        pairs = folder.of_vector(array)
    elif is_whole and array.flags.forc:
        pairs = folder.of_vector(array.ravel("K"))
    else:
        pairs = _reduce_axes(folder, array, axis, starts or {}, bool(keepdims))
    return pairs if array is x else (as_result(pairs[0, ...], x), as_result(pairs[1, ...], x))


def _reduce_axes(folder: Folder, x: Array, axis: Axis, starts: dict[int, Any], keepdims: bool) -> Array:
    shapes = _shapes(x.shape, axis if axis is None or type(axis) is int else _integers(axis))
    shape = shapes.kept if keepdims else shapes.result
    pairs = folder.empty_pairs(shape)
    for n, start in starts.items():
        pairs[n] = _start(start, x.dtype, shape)
    if not x.size:
        if shapes.reduced == 0 and not starts:
            raise ValueError(f"x has shape {x.shape}, so there is nothing to reduce; that needs `initial`")
    elif shapes.three and x.size <= _SMALL and x.flags.c_contiguous:
        folder.fold_small(x.reshape(shapes.three), pairs)
    else:
        folder.fold(x, pairs.reshape(2, *shapes.kept))
    return pairs


class _Shapes(NamedTuple):
    result: Shape
    kept: Shape  # with 1 for each axis that is reduced
    reduced: int  # values for each result
    three: Shape | None  # (before, reduced, after), if the reduced axes are neighbours


@lru_cache(256)
def _shapes(shape: Shape, axis: Axis) -> _Shapes:
    try:
        axes = range(len(shape)) if axis is None else sorted(normalize_axis_tuple(axis, len(shape)))
    except OverflowError:
        raise ValueError(f"axis is {axis}; x has only {len(shape)} axes") from None
    result = tuple(extent for n, extent in enumerate(shape) if n not in axes)
    kept = tuple(1 if n in axes else extent for n, extent in enumerate(shape))
    reduced, three = prod(shape[n] for n in axes), None
    if axes and axes[-1] - axes[0] < len(axes):
        three = prod(shape[: axes[0]]), reduced, prod(shape[axes[-1] + 1 :])
    return _Shapes(result, kept, reduced, three)


@cache
def _folder(isa: Isa, dtype: np.dtype[Any]) -> Folder:
    return Folder(isa, element_type(dtype, "x", (*FLOATS, *BYTES)))


def _integers(axis: Any) -> Shape:
    axes = axis if isinstance(axis, tuple) else (axis,)
    if any(isinstance(n, bool) or not hasattr(n, "__index__") or np.ndim(n) for n in axes):
        raise TypeError(f"axis is {axis!r}; it must be None, an integer or a tuple of integers")
    return tuple(map(operator.index, axes))


def _named_pair(initial: Any) -> dict[int, Any]:
    try:
        low, high = initial
    except (TypeError, ValueError) as error:
        raise type(error)(f"initial is {initial!r}; it must be a pair, (low, high)") from None
    return {0: low, 1: high}


def _start(initial: Any, dtype: np.dtype[Any], shape: Shape) -> Any:
    """An initial value in the result's type. Floats are rounded to it; integers must fit."""
    if type(initial) is dtype.type:
        return initial
    given = as_array(initial, "initial")
    if given.dtype.kind not in "biuf" and from_numpy(given.dtype) is not bf16:
        raise TypeError(f"initial is {initial!r}; it must be real numbers of at most 64 bits")
    if given.shape not in ((), shape):
        try:
            given = np.broadcast_to(given, shape)
        except ValueError:
            raise ValueError(f"initial has shape {given.shape}; it must broadcast to {shape}") from None
    with np.errstate(all="ignore"):
        start = given.astype(dtype)
    if dtype.kind in "iu" and np.count_nonzero(start != given):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        raise ValueError(f"initial is {initial}; for {dtype} it must be an integer from {low} to {high}")
    return start
