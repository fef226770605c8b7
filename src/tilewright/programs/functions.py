"""NumPy's functions on recorded arrays. Each has NumPy's name, and those of its parameters that a graph can honor."""

import math
import operator
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tilewright.calls.arrays import as_array
from tilewright.graph import Operator, operators
from tilewright.graph.nests import is_sequence, leaves
from tilewright.programs.lengths import Length, as_length, as_numbers
from tilewright.programs.values import Recorded, RecordedObject, refuse

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__.lstrip("_")] = function
    return function


def record(operator: Operator, *operands: Any) -> Any:
    """At least one of the operands is recorded."""
    first = next(filter(lambda leaf: isinstance(leaf, Recorded), leaves(operands)))
    return first._recording.take(operator, *operands)


def array_operand(x: Any) -> Any:
    if isinstance(x, RecordedObject):
        refuse(f"arithmetic on {x!r}")
    return x if isinstance(x, Recorded) and not isinstance(x, Length) else as_array(as_numbers(x), "an operand")


def elementwise(name: str, *operands: Any) -> Any:
    """Numbers stay as they are. Python's take the type of the arrays that they meet."""
    plain = (bool, int, float, Length, type(None)) if name == "clip" else (bool, int, float, Length)
    given = [x if type(x) in plain or isinstance(x, np.number) else array_operand(x) for x in operands]
    return record(operators.ELEMENTWISE[name], *given)


def _lengths(shape: Any) -> tuple[Any, ...]:
    return tuple(map(as_length, shape)) if isinstance(shape, Iterable) else (as_length(shape),)


def along(x: Any, axis: int, item: Any) -> Any:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), item)]


# Element-wise


@_numpy
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return record(operators.CAST, x, np.dtype(dtype)) if copy or x.dtype != dtype else x


@_numpy
def _copy(a: Any) -> Any:
    return _astype(a, a.dtype)


@_numpy
def _where(condition: Any, x: Any, y: Any, /) -> Any:
    return elementwise("where", condition, x, y)


@_numpy
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return elementwise("clip", a, min if a_min is None else a_min, max if a_max is None else a_max)


# Reductions


def _add_reduction(name: str) -> None:
    def with_type(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        dtype = None if dtype is None else np.dtype(dtype)
        return record(operators.REDUCTIONS[name], a, as_numbers(axis), bool(keepdims), dtype)

    def without_type(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return with_type(a, axis, keepdims=keepdims)

    FUNCTIONS[name] = with_type if name in ("sum", "mean", "prod") else without_type


for _name in operators.REDUCTIONS:
    _add_reduction(_name)


@_numpy
def _cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return record(operators.CUMSUM, a, as_numbers(axis), None if dtype is None else np.dtype(dtype))


# Views


@_numpy
def _reshape(a: Any, shape: Any) -> Any:
    return record(operators.RESHAPE, a, _lengths(shape))


@_numpy
def _ravel(a: Any) -> Any:
    return record(operators.RAVEL, a)


@_numpy
def _transpose(a: Any, axes: Any = None) -> Any:
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"axes {order} do not match an array of {a.ndim} axes")
    return record(operators.TRANSPOSE, a, order)


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy works the order out, on an array whose lengths are the numbers of its axes."""
    return lambda a, *args, **kwargs: _transpose(a, function(np.empty(range(a.ndim)), *args, **kwargs).shape)


@_numpy
def _expand_dims(a: Any, axis: Any) -> Any:
    ndim = a.ndim + (len(axis) if is_sequence(axis) else 1)
    new = normalize_axis_tuple(axis, ndim)
    return a[(*[None if axis in new else slice(None) for axis in range(ndim)], ...)]


@_numpy
def _squeeze(a: Any, axis: Any = None) -> Any:
    shape = a.shape
    axes = [n for n in range(a.ndim) if shape[n] == 1] if axis is None else normalize_axis_tuple(axis, a.ndim)
    if any(shape[n] != 1 for n in axes):
        raise ValueError(f"an array of shape {shape} cannot be squeezed along axis {axis}")
    return a[(*[0 if n in axes else slice(None) for n in range(a.ndim)], ...)]


@_numpy
def _broadcast_to(array: Any, shape: Any) -> Any:
    return record(operators.BROADCAST, array, _lengths(shape))


@_numpy
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if isinstance(indices_or_sections, Iterable):
        cuts = [0, *indices_or_sections, None]
    else:
        sections = operator.index(indices_or_sections)
        length, rest = divmod(ary.shape[axis], sections)
        if sections < 0 or rest:
            raise ValueError(f"an axis of length {ary.shape[axis]} cannot be split into {sections} equal parts")
        cuts = [length * section for section in range(sections + 1)]
    return [along(ary, axis, slice(start, stop)) for start, stop in pairwise(cuts)]


# Copies


@_numpy
def _concatenate(arrays: Any, axis: int | None = 0) -> Any:
    arrays = list(map(array_operand, arrays))
    if axis is None:
        return _concatenate([x.ravel() for x in arrays])
    return record(operators.CONCATENATE, arrays, operator.index(axis))


@_numpy
def _stack(arrays: Any, axis: int = 0) -> Any:
    return record(operators.STACK, list(map(array_operand, arrays)), operator.index(axis))


@_numpy
def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    is_empty = is_sequence(indices) and not leaves(indices)  # NumPy would make floats of it
    indices = np.asarray(indices, np.intp) if is_empty else array_operand(indices)
    return record(operators.TAKE, a, indices, as_numbers(axis))


@_numpy
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    return record(operators.TAKE_ALONG_AXIS, array_operand(arr), array_operand(indices), as_numbers(axis))


@_numpy
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if not isinstance(constant_values, int | float | np.generic):
        refuse("np.pad with constant_values that are not one number")
    given = pad_width.tolist() if isinstance(pad_width, np.ndarray) else pad_width
    rows = given if is_sequence(given) and any(map(is_sequence, given)) else [given]
    pairs = [_repeated(_lengths(row), 2) for row in _repeated(rows, array.ndim)]
    return record(operators.PAD, array, pairs, mode, constant_values)


def _repeated(widths: Any, count: int) -> Any:
    if len(widths) not in (1, count):
        raise ValueError("pad_width must be a number, a (before, after) pair, or such a pair for each axis")
    return widths * count if len(widths) == 1 else widths


# New arrays. NumPy leaves these to us when it is given `like=x`.


@_numpy
def _asarray(a: Any, dtype: Any = None, *, like: Any) -> Any:
    if not isinstance(a, Recorded) or isinstance(a, Length):
        held = as_array(np.asarray(a, dtype), "a").view()
        held.flags.writeable = False  # an array that the function made would be the same one in every call
        return like._recording.take(operators.CONSTANT, held)
    return a if dtype is None else _astype(a, dtype, copy=False)


@_numpy
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any) -> Any:
    return _copy(_broadcast_to(_asarray(fill_value, dtype, like=like), shape))


@_numpy
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype, like=a)


def _add_filling(name: str, number: float) -> None:
    def new(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any) -> Any:
        return _full(shape, number, dtype, like=like)

    FUNCTIONS[name] = new
    FUNCTIONS[f"{name}_like"] = lambda a, dtype=None, *, shape=None: _full_like(a, number, dtype, shape=shape)


_add_filling("zeros", 0.0)
_add_filling("ones", 1.0)


@_numpy
def _arange(start: Any, stop: Any = None, step: int = 1, dtype: Any = None, *, like: Any) -> Any:
    start, stop, step = map(as_length, (0, start, step) if stop is None else (start, stop, step))
    count = max(-((start - stop) // step) if step > 0 else -((stop - start) // -step), 0)
    numbers = _cumsum(_broadcast_to(_asarray(1, like=like), count)) * step + (start - step)
    return _asarray(numbers, dtype, like=like)


FUNCTIONS |= {
    "amax": FUNCTIONS["max"],
    "amin": FUNCTIONS["min"],
    "moveaxis": _rearranging(np.moveaxis),
    "swapaxes": _rearranging(np.swapaxes),
    "ndim": lambda a: a.ndim,
    "shape": lambda a: a.shape,
    "size": lambda a: math.prod(a.shape),
}
