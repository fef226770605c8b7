"""Takes entries out of quantized arrays, and joins them, with every value unchanged.

`parts` are the codes, then each array of factors with as many axes. A factor broadcasts along an axis of one element.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilewright.dtypes import Array
from tilewright.formats import Format


def select(parts: Sequence[Array], format: Format, key: object) -> tuple[list[Array], Format]:
    """`part[key]` of each, and their format."""
    codes = parts[0]
    indices = _for_each_axis(key, codes.ndim)
    for axis in _whole_axes(format):
        index, extent = indices[axis], codes.shape[axis]
        if not (isinstance(index, slice) and range(extent)[index] == range(extent)):
            raise IndexError(_stays_whole(codes.ndim + axis))

    def selected(part: Array) -> Array:
        pairs = zip(indices, part.shape, codes.shape, strict=True)
        own = (index if extent == full else _over_shared(index) for index, extent, full in pairs)
        return part[(*own, ...)]  # the ellipsis keeps a lone element an array

    drops_last_axis = bool(indices) and isinstance(indices[-1], int)
    return list(map(selected, parts)), format.along(-1) if drops_last_axis else format


def join(operands: Sequence[Sequence[Array]], format: Format, axis: int) -> list[Array]:
    """The parts of operands of one format, end to end."""
    codes, *factors = zip(*operands, strict=True)
    joined = np.concatenate(codes, operator.index(axis))
    axis = normalize_axis_index(axis, joined.ndim)
    if axis - joined.ndim in _whole_axes(format):
        raise ValueError(_stays_whole(axis))
    return [joined, *(_joined_factors(each, [part.shape[axis] for part in codes], axis) for each in factors)]


def _joined_factors(factors: Sequence[Array], lengths: Sequence[int], axis: int) -> Array:
    others = np.broadcast_shapes(*((*x.shape[:axis], 1, *x.shape[axis + 1 :]) for x in factors))
    spread = [
        np.broadcast_to(x, (*others[:axis], length, *others[axis + 1 :]))
        for x, length in zip(factors, lengths, strict=True)
    ]
    joined = np.concatenate(spread, axis)
    grows = any(x.shape[-2:] != y.shape[-2:] and y.size for x, y in zip(factors, spread, strict=True))
    if grows and joined.ndim > 1 and min(joined.shape[-2:]) > 1:
        shapes = ", ".join(str(x.shape) for x in factors)
        raise ValueError(f"scales of shapes {shapes} do not follow axis {axis}, so each code would need its own")
    return joined


def _whole_axes(format: Format) -> set[int]:
    return {axis for axis in (format.block_length and format.block_axis, format.rotated) if axis}


def _stays_whole(axis: int) -> str:
    return f"blocks or a rotation run along axis {axis}, so it must stay whole; use dequantize() to change it"


def _for_each_axis(key: object, axes: int) -> list[Any]:
    indices = list(map(_index, key if isinstance(key, tuple) else (key,)))
    gaps = [place for place, index in enumerate(indices) if index is ...]
    if len(gaps) > 1 or len(indices) - len(gaps) > axes:
        raise IndexError(f"there are too many indices for {axes} axes")
    if any(isinstance(x, np.ndarray) for x in indices) and sum(isinstance(x, np.ndarray | int) for x in indices) > 1:
        raise IndexError("beside an array of indices there can be only slices")
    gap = gaps[0] if gaps else len(indices)
    indices[gap : gap + 1] = [slice(None)] * (axes - len(indices) + len(gaps))
    return indices


def _index(index: Any) -> Any:
    if index is ... or isinstance(index, slice):
        return index
    array = np.asarray(index)
    if array.ndim == 0 and array.dtype.kind in "iu":
        return int(array)
    if array.ndim == 1 and (array.dtype.kind in "iub" or not array.size):
        return array if array.size else array.astype(np.intp)
    raise IndexError(f"an index is an integer, a slice, or one axis of integers or booleans, not {index!r}")


def _over_shared(index: Any) -> int | slice:
    """For an axis of factors that has one element for all codes, or else one for each block and is taken whole."""
    return 0 if isinstance(index, int) else slice(None)
