"""The two sides of a product as lowerings see them, and the steps that make a matrix ready to be one."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tilewright.dtypes import FLOATS, DType, f32, f64, i8, u8
from tilewright.kernels.even_scales import RequireEvenScales
from tilewright.kernels.gemm import Layout, PackWeights
from tilewright.kernels.quantize_lines import Encode, Factors, Measure
from tilewright.ops.arrays import element_type
from tilewright.ops.calls import Composite, Shape, Trace, View

Inputs: TypeAlias = Literal["row", "group", "float"]
Per: TypeAlias = Literal["row", "column", "tensor"]

QUANTIZABLE = (*FLOATS, f64)


@dataclass(frozen=True)
class Codes(Composite):
    """int8 codes, and float32 scales that broadcast against them."""

    codes: View
    scales: View

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    def scales_across(self, trace: Trace, k_axis: int, name: str) -> View:
        """The scales with one element along K, so that they can be taken out of the sum."""
        scales = self.scales.with_axes(max(self.codes.ndim, 2)).swapaxes(k_axis, -1)
        if scales.shape[-1] == 0:
            scales = trace.constant(np.zeros(1, np.float32)).broadcast_to((*scales.shape[:-1], 1))
        elif scales.shape[-1] > 1:
            trace.launch(RequireEvenScales(trace.isa, uneven_scales(k_axis, name)), scales=scales)
        return scales[..., :1].swapaxes(k_axis, -1)


def uneven_scales(k_axis: int, name: str) -> str:
    per = "row" if k_axis == -1 else "column"
    return f'the scales of {name} vary along K; quantize it per="{per}" or per="tensor"'


@dataclass(frozen=True)
class Packing:
    """All of a `Packed` but its size and its values."""

    dtype: DType
    is_quantized: bool
    inputs: Inputs


@dataclass(frozen=True)
class Prepacked(Composite):
    """A (K, N) matrix that keeps its packed bytes from call to call."""

    packing: Packing
    shape: Shape

    def laid_out(self, trace: Trace, layout: Layout) -> View:
        raise NotImplementedError

    def columns(self) -> View:
        """The matrix itself. Only one of floats with a few long columns keeps it."""
        raise NotImplementedError


Factor: TypeAlias = View | Codes | Prepacked


def lay_out(trace: Trace, layout: Layout, b: View | Codes, out: View | None = None) -> View:
    """The packed bytes of each (K, N) matrix of a batch. Floats are quantized if the layout is for codes."""
    if layout.format.scales and isinstance(b, View):
        b = quantize_lines(trace, b, "column")
    values, scales = (b.codes, b.scales_across(trace, -2, "b")) if isinstance(b, Codes) else (b, None)
    packed = trace.result(out, (*values.shape[:-2], layout.nbytes(*values.shape[-2:])), u8)
    trace.launch(PackWeights(trace.isa, layout), b=values, scales=scales, packed=packed)
    return packed


def quantize_lines(trace: Trace, x: View, per: Per) -> Codes:
    dtype = element_type(x.dtype, "x", QUANTIZABLE)
    matrices = x.with_axes(2)
    # Kernels run along the last axis, so that should be the one along which memory runs.
    row_stride, column_stride = matrices.strides[-2:]
    is_flipped = not matrices.has_dense_rows and matrices.shape[-2] > 1 and abs(row_stride) < abs(column_stride)
    if is_flipped:
        matrices = matrices.mT
    by_column = per == ("row" if is_flipped else "column")

    absmax = _measure(trace, matrices, dtype, by_column)
    if per == "tensor":
        absmax = _measure(trace, absmax.reshape((1, absmax.size)), f32, False).with_axes(absmax.ndim)
    scales, multipliers = (trace.temporary(absmax.shape, f32) for _ in range(2))
    factors = {"absmax": absmax, "scales": scales, "multipliers": multipliers}
    trace.launch(Factors(trace.isa), **{name: _flat(view) for name, view in factors.items()})
    codes = trace.temporary(matrices.shape, i8)
    trace.launch(Encode(trace.isa, dtype, by_column), x=matrices, multipliers=multipliers, codes=codes)

    scales = scales[..., None, :] if by_column else scales[..., None]
    if is_flipped:
        return Codes(codes.mT, scales.mT)
    added = (0,) * (matrices.ndim - x.ndim)
    return Codes(codes[added] if added else codes, scales[added])


def _measure(trace: Trace, x: View, dtype: DType, by_column: bool) -> View:
    absmax = trace.temporary((*x.shape[:-2], x.shape[-1 if by_column else -2]), f32)
    trace.launch(Measure(trace.isa, dtype, by_column), x=x, absmax=absmax)
    return absmax


def _flat(dense: View) -> View:
    return dense.restrided((dense.size,), (dense.itemsize,))
