"""What a Gemm's options may be, and what they say about its operands."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.calls.arrays import as_array, element_type
from tilewright.dtypes import Array, DType

NO_C = -1


def integer(value: Any, name: str, low: int = 0, high: int = 2**31 - 1) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be an integer")
    if not low <= (number := operator.index(value)) <= high:
        raise ValueError(f"{name} is {number}; it must be from {low} to {high}")
    return number


def flag(value: Any, name: str) -> bool:
    if value not in (0, 1):
        raise ValueError(f"{name} is {value!r}; it must be 0 or 1")
    return bool(value)


def is_int8(scale_term: Any) -> bool:
    term = integer(scale_term, "int8_scale_term")
    if term in (4, 5, 6):
        raise ValueError(f"int8_scale_term is {term}, which ncnn refuses; it is 0 for floats, and 2 for int8")
    return term != 0


def typed(x: Any, name: str, allowed: Sequence[DType]) -> Array:
    array = as_array(x, name)
    element_type(array.dtype, name, allowed)
    return array


def reciprocals(multipliers: Any, name: str, shape: tuple[int, int]) -> Array:
    """Our scales, from ncnn's."""
    given = as_array(multipliers, name)
    if given.size != math.prod(shape):
        raise ValueError(f"{name} has {given.size} values; it must have {math.prod(shape)}")
    if min(shape) > 1 and given.ndim > 1 and given.shape != shape:
        raise ValueError(f"{name} has shape {given.shape}; it must have {shape}")
    given = given.reshape(shape)
    with np.errstate(all="ignore"):
        scales: Array = np.reciprocal(given, dtype=np.float32)
    if not (usable := np.isfinite(scales)).all():
        raise ValueError(f"{name} holds {given[~usable][0]}; a scale must have a finite reciprocal")
    return scales


def c_shape(c_type: int, m: int, n: int) -> tuple[int, ...]:
    """The shape in which a C of one of ncnn's five types broadcasts against an (m, n) product."""
    return ((1,), (m, 1), (m, 1), (m, n), (n,))[c_type]


def c_type_of(shape: tuple[int, ...], m: int, n: int) -> int:
    """The type of a C that declares none. Of equal keys the last wins, so a vector is per column if it can be."""
    types = {(): 0, (1,): 0, (1, 1): 0, (m,): 1, (m, 1): 2, (m, n): 3, (n,): 4, (1, n): 4}
    if shape not in types:
        raise ValueError(
            f"C has shape {shape}; with M = {m} and N = {n} it must be (1,), (M,), (M, 1), (M, N), (N,) or (1, N)"
        )
    return types[shape]
