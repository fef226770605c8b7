"""`Quantized` and `quantize`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dtypes import Array, f32, i8
from tilewright.ops.arrays import as_array, element_type
from tilewright.ops.calls import ARRAY, Source, Trace, View, operation
from tilewright.ops.factors import QUANTIZABLE, Codes, Per, quantize_lines, uneven_scales
from tilewright.ops.operand import Operand

_FEWEST_AXES = {"tensor": 0, "row": 1, "column": 2}


class Quantized(Operand):
    """int8 `codes`, and float32 `scales` that broadcast against them, which stand for `codes * scales`."""

    __slots__ = ("__weakref__", "_codes", "_scales")
    __module__ = "tilewright"  # the name that pickles hold

    def __init__(self, codes: Any, scales: Any) -> None:
        if isinstance(scales, int | float | list | tuple) and not isinstance(scales, np.generic):
            scales = np.asarray(scales, np.float32)  # Python's numbers have no type of their own
        self._codes, self._scales = as_array(codes, "codes"), as_array(scales, "scales")
        element_type(self._codes.dtype, "codes", [i8])
        element_type(self._scales.dtype, "scales", [f32])
        pairs = zip(self._scales.shape[::-1], self.shape[::-1], strict=False)
        if self._scales.ndim > self._codes.ndim or any(scale not in (1, code) for scale, code in pairs):
            raise ValueError(f"scales of shape {self._scales.shape} do not broadcast to codes of shape {self.shape}")

    @property
    def codes(self) -> Array:
        return self._codes

    @property
    def scales(self) -> Array:
        return self._scales

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._codes.shape)

    @property
    def nbytes(self) -> int:
        return self._codes.nbytes + self._scales.nbytes

    @property
    def T(self) -> "Quantized":
        """A view with the axes reversed, as in NumPy."""
        return Quantized(self._codes.T, full_rank_scales(self).T)

    def dequantize(self) -> Array:
        """`codes * scales`, as float32."""
        with np.errstate(all="ignore"):
            return np.asarray(np.multiply(self._codes, self._scales, dtype=np.float32))

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantized, (self._codes, self._scales)

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, scales of shape {self._scales.shape})"

    def _bind(self, source: Source) -> "QuantizedView":
        return QuantizedView(source.attribute("_codes").array(), source.attribute("_scales").array())


@dataclass(frozen=True)
class QuantizedView(Codes):
    @property
    def T(self) -> "QuantizedView":
        return QuantizedView(self.codes.T, self.scales.with_axes(self.codes.ndim).T)

    def rebuild(self) -> tuple[Callable[..., object], tuple[Any, ...]]:
        return Quantized, (self.codes, self.scales)


def full_rank_scales(x: Quantized) -> Array:
    return x.scales.reshape((1,) * (x.codes.ndim - x.scales.ndim) + x.scales.shape)


def scales_across(x: Quantized, k_axis: int, name: str) -> Array:
    """The scales, with one element along K, so that they can be taken out of the sum."""
    scales = full_rank_scales(x)
    if scales.shape[k_axis] == 1:
        return scales
    if scales.shape[k_axis] == 0:
        return np.asarray(scales.sum(k_axis, keepdims=True))
    first = scales.take([0], k_axis)
    if not np.array_equal(scales, np.broadcast_to(first, scales.shape), equal_nan=True):
        raise ValueError(uneven_scales(k_axis, name))
    return first


def quantize(x: Any, per: Per) -> Quantized:
    """Symmetric int8, with a scale for each row or column of the last two axes, or one for the whole tensor.

    Codes are `x * (127 / absmax)`, with ties away from zero, and scales `absmax / 127`. Where absmax is below
    2**-120 both are 0. Where it is not finite, the codes are 0 and the scale is NaN.
    """
    quantized: Quantized = _quantize(x, per)
    return quantized


@operation(x=ARRAY)
def _quantize(trace: Trace, x: View, per: Per) -> QuantizedView:
    if not isinstance(per, str) or per not in _FEWEST_AXES:
        kind = ValueError if isinstance(per, str) else TypeError
        raise kind(f'per is {per!r}; it must be "row", "column" or "tensor"')
    element_type(x.dtype, "x", QUANTIZABLE)
    if x.ndim < (axes := _FEWEST_AXES[per]):
        raise ValueError(f'x has shape {x.shape}; per="{per}" needs at least {axes} {"axis" if axes == 1 else "axes"}')
    lines = quantize_lines(trace, x, per)
    return QuantizedView(lines.codes, lines.scales)
