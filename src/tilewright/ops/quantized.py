"""`Quantized` and `quantize`."""

from typing import Any, Literal

import numpy as np

from tilewright.dtypes import FLOATS, Array, DType, f32, f64, i8
from tilewright.isa import Isa
from tilewright.kernels.quantize import Encode, Factors, Measure
from tilewright.ops.arrays import as_array, batches, element_type
from tilewright.ops.control import current_isa
from tilewright.ops.operand import Operand

QUANTIZABLE = (*FLOATS, f64)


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
        per = "row" if k_axis == -1 else "column"
        raise ValueError(
            f"the scales of {name} vary along K (shape {x.scales.shape}, for codes of shape {x.shape}); "
            f'quantize it per="{per}" or per="tensor"'
        )
    return first


def quantize(x: Any, per: Literal["row", "column", "tensor"]) -> Quantized:
    """Symmetric int8, with a scale for each row or column of the last two axes, or one for the whole tensor.

    Codes are `x * (127 / absmax)`, with ties away from zero, and scales `absmax / 127`. Where absmax is below
    2**-120 both are 0. Where it is not finite, the codes are 0 and the scale is NaN.
    """
    if not isinstance(per, str) or per not in ("row", "column", "tensor"):
        raise (ValueError if isinstance(per, str) else TypeError)(
            f'per is {per!r}; it must be "row", "column" or "tensor"'
        )
    x = as_array(x, "x")
    dtype, isa = element_type(x.dtype, "x", QUANTIZABLE), current_isa()
    if x.ndim < (axes := {"tensor": 0, "row": 1, "column": 2}[per]):
        raise ValueError(f'x has shape {x.shape}; per="{per}" needs at least {axes} {"axis" if axes == 1 else "axes"}')
    matrices = x.reshape((1,) * (2 - x.ndim) + x.shape)
    # Kernels run along the last axis, so that should be the one along which memory runs.
    flipped = min(matrices.shape[-2:]) > 1 and abs(matrices.strides[-2]) < abs(matrices.strides[-1])
    matrices = matrices.mT if flipped else matrices
    by_column = per == ("row" if flipped else "column")

    peaks = _measure(isa, matrices, dtype, by_column)
    if per == "tensor":  # a peak's bits are a float, so the peak of the peaks is found the same way
        peaks = _measure(isa, peaks.view(np.float32).reshape(1, -1), f32, False).reshape((1,) * matrices.ndim)
    scales, multipliers = np.empty(peaks.shape, np.float32), np.empty(peaks.shape, np.float32)
    Factors.load(isa)(peaks.ravel(), scales.ravel(), multipliers.ravel())
    codes, encode = np.empty(matrices.shape, np.int8), Encode.load(isa, dtype, by_column)
    for target, source, multiplier in batches(codes, matrices, multipliers):
        encode(source, multiplier, target)

    if flipped:
        return Quantized(codes.mT, scales.mT)
    return Quantized(codes.reshape(x.shape), scales.reshape(scales.shape[scales.ndim - x.ndim :]))


def _measure(isa: Isa, x: Array, dtype: DType, by_column: bool) -> Array:
    *batch, rows, columns = x.shape
    peaks = np.zeros((*batch, 1, columns) if by_column else (*batch, rows, 1), np.int32)
    for target, source in batches(peaks, x):
        Measure.load(isa, dtype, by_column)(source, target)
    return peaks
