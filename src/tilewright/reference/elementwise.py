"""Element-wise functions: NumPy's own, except where it leaves the result to the CPU or the system."""

from typing import Any

import numpy as np

from tilewright.dtypes import Array
from tilewright.reference import formulas

_FORMULAS = ("exp", "log", "tanh", "sin", "cos", "erf", "power")


@np.errstate(all="ignore")
def apply(name: str, *operands: Array) -> Array:
    """The function of this name. A 16-bit float takes float32's formula."""
    if name == "truncate_divide":
        x, y = operands
        if not _is_integer(np.floor_divide(x, y)):
            return np.asarray(np.trunc(x / y))
        return np.asarray((x - np.fmod(x, y)) // y)
    if name not in _FORMULAS:
        return np.asarray(getattr(np, name)(*operands))
    dtype = getattr(np, name, np.tanh)(*(x.ravel()[:0] for x in operands)).dtype
    if dtype.kind in "iu":
        x, y = (operand.astype(dtype) for operand in operands)
        return np.where(y < 0, np.where(abs(x) == 1, x ** (y & 1), 0), x ** np.maximum(y, 0))
    wide = (x.astype(np.float64 if dtype.itemsize == 8 else np.float32) for x in np.broadcast_arrays(*operands))
    return np.asarray(getattr(formulas, name)(*wide)).astype(dtype)


@np.errstate(all="ignore")
def astype(x: Array, dtype: np.dtype[Any]) -> Array:
    """A float saturates, and NaN is 0, in an integer of at least 32 bits. A narrower integer is cut from int32."""
    if dtype.name == "bfloat16" and _is_integer(x) and x.itemsize >= 4:  # some versions of ml_dtypes round these twice
        high, low = np.divmod(x, 1 << 16)
        x = np.where(abs(x.astype(np.float64)) < 2.0**53, x, (high + (low != 0) / 2) * 2.0**16)
    if dtype.name == "bfloat16" and x.dtype == np.float64:  # and these
        exponent = np.maximum(np.frexp(x)[1], -125) - 8
        return np.asarray(np.ldexp(np.rint(np.ldexp(x, -exponent)), exponent)).astype(dtype)
    if dtype.kind not in "iu" or _is_integer(x):
        return x.astype(dtype)
    limits = np.iinfo(dtype if dtype.itemsize >= 4 else np.int32)
    wide = np.nan_to_num(x.astype(np.float64))
    inside = np.where(wide > limits.min, wide, limits.min).astype(limits.dtype)
    return np.where(wide >= limits.max + 1, limits.dtype.type(limits.max), inside).astype(dtype)


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "biu"
