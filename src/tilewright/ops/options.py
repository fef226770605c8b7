"""A product's options: their checks and defaults."""

import math
from typing import Any, NamedTuple

import numpy as np

from tilewright.dtypes import FLOATS, DType, f32
from tilewright.kernels.gemm import Activation


class Activate(NamedTuple):
    kind: Activation | None
    low: float = -math.inf
    high: float = math.inf


NAMED_ACTIVATIONS = {
    None: Activate(None),
    "relu": Activate("clamp", 0.0),
    "gelu": Activate("gelu"),
    "silu": Activate("silu"),
}


def float_result(a: DType, b: DType) -> DType:
    """The type of the float operands' product if none is asked for: their own, or float32 for a mix."""
    floats = {dtype for dtype in (a, b) if dtype in FLOATS}
    return floats.pop() if len(floats) == 1 else f32


def real_number(value: Any, name: str) -> float:
    """`value`, rounded to float32."""
    is_number = hasattr(value, "__float__") and np.ndim(value) == 0
    if not is_number or isinstance(value, str | bytes) or "complex" in str(getattr(value, "dtype", "")):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be a real number")
    with np.errstate(over="ignore"):
        return float(np.float32(float(value)))


def parse_activation(activation: object) -> Activate:
    choices = '"relu", "gelu", "silu", a (low, high) pair or None'
    if activation is None or isinstance(activation, str):
        if activation not in NAMED_ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}; it must be {choices}")
        return NAMED_ACTIVATIONS[activation]
    if not isinstance(activation, tuple | list):
        raise TypeError(f"activation has type {type(activation).__name__}; it must be {choices}")
    if len(activation) != 2:
        raise ValueError(f"activation has {len(activation)} values; a clamp is a (low, high) pair")
    low, high = (real_number(bound, "a bound of the activation") for bound in activation)
    if not low <= high:
        raise ValueError(f"activation is {activation!r}; a clamp needs low <= high, and no NaN")
    return Activate("clamp", low, high)
