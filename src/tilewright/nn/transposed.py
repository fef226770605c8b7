"""`conv_transpose`. A pointwise product gives each pixel's share for each tap, and a walk sums each result's shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any, Self

from tilewright.calls import ARRAY, OPERAND, OUTPUT, Trace, View, larger
from tilewright.calls.arrays import element_type
from tilewright.dtypes import FLOATS, f32
from tilewright.ir import ceil_div
from tilewright.kernels.conv.folds import Shares
from tilewright.kernels.conv.placements import Transposed
from tilewright.nn.convolution import finished, float_sums
from tilewright.nn.depthwise import depthwise_sums
from tilewright.nn.filters import FilterView
from tilewright.nn.strips import copied_bytes
from tilewright.nn.walks import Stage, walked
from tilewright.nn.windows import Axis, paddings, per_axis, unplaced_axes
from tilewright.ops.evaluation import evaluate, term_operation
from tilewright.ops.products import ADDEND
from tilewright.ops.terms import Term


def conv_transpose(
    x: Any,
    filter: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    activation: str | tuple[float, float] | None = None,
    residual: Any = None,
    out: Any = None,
) -> Any:
    """As `conv`, for the sums of PyTorch's `conv_transpose1d` or `conv_transpose2d`.

    `filter` is from `pack_filter(..., transposed=True)`, or is a plain (inputs, outputs / groups, *window) array.
    """
    return _conv_transpose(
        x, filter, bias, stride, padding, output_padding, dilation, groups, activation, residual, out
    )


@dataclass(frozen=True)
class _TransposedAxis(Axis):
    """The numbers of `Transposed`."""

    common: int = 1
    inverse: int = 0

    def part(self, first: int, count: int) -> tuple[slice, Self]:
        place = first + self.before
        start = larger(ceil_div(place - self.span + 1, self.stride), 0)
        stop = larger((place + count - 1) // self.stride + 1, 0)
        return slice(start, stop), replace(self, before=place - start * self.stride, count=count)


def _windows(x: View, filter: FilterView, stride: Any, padding: Any, extra: Any, dilation: Any) -> Sequence[Axis]:
    axes = unplaced_axes(x, filter.window, stride, dilation)
    extras = per_axis(extra, "output_padding", len(axes), least=0)
    pairs = paddings(
        x, axes, padding, [axis.span + more - axis.stride for axis, more in zip(axes, extras, strict=True)]
    )
    placed = []
    for axis, extent, more, (before, after) in zip(axes, x.shape[1:-1], extras, pairs, strict=True):
        count = (extent - 1) * axis.stride + axis.span + more - before - after
        if count < 1 or extent < 1:
            raise ValueError(
                f"x has shape {x.shape}; a window of {filter.window} with padding {padding!r} leaves no result"
            )
        common = gcd(axis.stride, axis.dilation)
        inverse = pow(axis.dilation // common, -1, axis.stride // common)
        placed.append(_TransposedAxis(axis.size, axis.stride, axis.dilation, before, count, common, inverse))
    return placed


def _sums(trace: Trace, x: View, filter: FilterView, axes: Sequence[Axis]) -> Term:
    if filter.is_depthwise:
        return depthwise_sums(trace, x, filter, Transposed, axes)
    pointwise = filter.pointwise

    def shares(pixels: View) -> View:
        return evaluate(trace, float_sums(trace, pixels, pointwise, [Axis(count=n) for n in pixels.shape[1:-1]]))

    nbytes = prod(x.shape[:-1]) * pointwise.shape[0] * f32.size + copied_bytes(x)
    return walked(trace, x, Transposed, axes, Shares(f32), Stage(shares, nbytes, filter.shape[0], filter.groups))


def conv_transpose_term(
    trace: Trace,
    x: View,
    filter: Any,
    bias: View | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: Any,
    activation: Any,
    residual: View | None,
    out: View | None = None,
) -> Term:
    filter = FilterView.of(filter, groups, transposed=True)
    if not filter.format.quantized:
        element_type(filter.format.dtype.numpy, "the filter of conv_transpose", FLOATS)
    axes = _windows(x, filter, stride, padding, output_padding, dilation)
    filter.require_channels(x)
    return finished(_sums(trace, x, filter, axes), x, filter, bias, activation, residual, out)


_conv_transpose = term_operation(conv_transpose_term, x=ARRAY, filter=OPERAND, bias=ADDEND, residual=ADDEND, out=OUTPUT)
