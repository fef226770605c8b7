"""A product's options: their checks and defaults."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.calls.arrays import as_float, element_type
from tilewright.dtypes import BY_NAME, FLOATS, DType, f32
from tilewright.kernels.expressions import Activation


class Activate(NamedTuple):
    kind: Activation | None
    low: float = -math.inf
    high: float = math.inf


NAMED_ACTIVATIONS = {
    None: Activate(None),
    "relu": Activate("clamp", 0.0),
    "gelu": Activate("gelu"),
    "gelu_rough": Activate("gelu_rough"),
    "gelu_tanh": Activate("gelu_tanh"),
    "sigmoid": Activate("sigmoid"),
    "silu": Activate("silu"),
    "tanh": Activate("tanh"),
}


def common_float(*operands: DType) -> DType:
    """The type of the float operands' result if none is asked for: their own, or float32 for a mix."""
    floats = {dtype for dtype in operands if dtype in FLOATS}
    return floats.pop() if len(floats) == 1 else f32


def asked_type(out: np.dtype[Any] | None, out_dtype: Any, allowed: Sequence[DType]) -> DType | None:
    """The result's type, if the type of `out` or an `out_dtype` of NumPy's or PyTorch's names one."""
    of_out = None if out is None else element_type(out, "out", allowed)
    if out_dtype is None:
        return of_out
    name = str(out_dtype).removeprefix("torch.") if type(out_dtype).__module__ == "torch" else out_dtype
    is_our_name = isinstance(name, str) and name in BY_NAME  # NumPy may not know bfloat16 yet
    named = element_type(BY_NAME[name].numpy if is_our_name else np.dtype(name), "out_dtype", allowed)
    if of_out not in (None, named):
        raise TypeError(f"out is {of_out} and out_dtype is {named}; they must agree")
    return named


def real_number(value: Any, name: str) -> float:
    """`value`, rounded to float32."""
    with np.errstate(over="ignore"):
        return float(np.float32(as_float(value, name)))


def parse_activation(activation: object) -> Activate:
    choices = '"relu", "gelu", "gelu_rough", "gelu_tanh", "sigmoid", "silu", "tanh", a (low, high) pair or None'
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
