"""What every operation does with its array arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.calls import tensors
from tilewright.dtypes import NUMBERS, Array, DType, boolean, from_numpy

_REALS = (float, int, np.floating, np.integer)


def as_plain_array(x: Any, name: str) -> Array:
    """`x` as an array of no subclass, read in place where it can be."""
    if type(x) is np.ndarray:
        return x
    if tensors.is_tensor(x):
        return tensors.to_array(x, name)
    if isinstance(x, np.ndarray) and np.ma.is_masked(x):
        raise ValueError(f"{name} has masked values, and masks are not supported; use its filled() or compressed()")
    array = np.asarray(x)
    if array.dtype.kind in "OU" and not array.ndim and not isinstance(x, int):
        raise TypeError(f"{name} has type {type(x).__name__}; it must be an array of numbers")
    return array


def as_array(x: object, name: str) -> Array:
    """As `as_plain_array`, and in this CPU's byte order."""
    array = as_plain_array(x, name)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_float(value: Any, name: str) -> float:
    if isinstance(value, _REALS):
        return float(value)
    is_number = hasattr(value, "__float__") and np.ndim(value) == 0
    if not is_number or isinstance(value, str | bytes) or "complex" in str(getattr(value, "dtype", "")):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be a real number")
    return float(value)


def listed(options: Sequence[object]) -> str:
    *others, last = map(str, options)
    return f"{', '.join(others)} or {last}" if others else last


def element_type(dtype: np.dtype[Any], name: str, allowed: Sequence[DType]) -> DType:
    found = boolean if dtype.kind == "b" else from_numpy(dtype)
    if found is None or found not in allowed:
        raise TypeError(f"{name} is {dtype.name}; it must be {listed(allowed)}")
    return found


def element_of(dtype: np.dtype[Any], name: str) -> DType:
    """As `element_type`, for any type that expressions take."""
    return element_type(dtype, name, (*NUMBERS, boolean))


def output_array(out: object, name: str) -> Array:
    """What the caller wants written, as a plain array over the same memory."""
    if type(out) is np.ndarray:
        return out
    if tensors.is_tensor(out):
        return tensors.to_output(out, name)
    if isinstance(out, np.ndarray):
        return np.asarray(out)
    raise TypeError(f"{name} has type {type(out).__name__}; it must be a NumPy array or a tensor")


def as_output(out: object, shape: tuple[int, ...] | None = None) -> Array:
    """The caller's `out`, checked."""
    array = output_array(out, "out")
    if shape is not None and array.shape != shape:
        raise ValueError(f"out has shape {array.shape}; the result has shape {shape}")
    if not array.flags.writeable:
        raise ValueError("out is read-only; it must be writable")
    steps = zip(array.shape, array.strides, strict=True)
    if 0 in array.strides and array.size and any(n > 1 and stride == 0 for n, stride in steps):
        raise ValueError("out is a broadcast view; each of its elements must have memory of its own")
    return array


def as_result(array: Array, *inputs: object) -> Any:
    """A tensor if any input was one. Otherwise the array, or its scalar if it has no axes, as in NumPy."""
    if any(map(tensors.is_tensor, inputs)):
        return tensors.from_array(array)
    return array if array.ndim else array[()]


def aligned_empty(shape: tuple[int, ...]) -> Array:
    """Bytes that start on a cache line."""
    size = math.prod(shape)
    block = np.empty(size + 63, np.uint8)
    return block[-block.ctypes.data % 64 :][:size].reshape(shape)
