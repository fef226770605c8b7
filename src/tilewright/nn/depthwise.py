"""The sums of a convolution whose groups have one input channel each. They are no product, but a walk."""

from collections.abc import Sequence
from math import prod

from tilewright.calls import Trace, View
from tilewright.calls.arrays import element_of, element_type
from tilewright.dtypes import FLOATS, DType, i16, i32, u8
from tilewright.isa import Isa
from tilewright.kernels.conv.folds import Depthwise, Fold, IntegerDepthwise
from tilewright.kernels.conv.placements import Placement, Sliding
from tilewright.kernels.conv.walk import Walk
from tilewright.nn.filters import FilterView
from tilewright.nn.floats import float_type
from tilewright.nn.walks import Stage, tiled_walk, walked
from tilewright.nn.windows import Axis
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.ops.reductions.axes import reduce
from tilewright.ops.terms import Term, astype
from tilewright.ops.zero_points import centered


def depthwise_sums(trace: Trace, x: View, filter: FilterView, placement: type[Placement], axes: Sequence[Axis]) -> Term:
    weights = _by_tap(filter)
    fold = Depthwise(float_type(x, "x"), element_type(weights.dtype, "the filter of conv", FLOATS))
    return _sums(trace, x, placement, axes, fold, weights=weights)


def integer_depthwise_sums(
    trace: Trace,
    x: View,
    padding: View,
    x_zero: View | None,
    filter: FilterView,
    filter_zero: View | None,
    bias: View | None,
    axes: Sequence[Axis],
) -> Term:
    weights = _by_tap(filter)
    if filter_zero is not None:
        weights = evaluate(trace, apply("subtract", astype(weights, i16), filter_zero))
    fold = integer_fold(trace.isa, element_of(x.dtype, "x"), element_of(weights.dtype, "filter"))
    sums = _sums(trace, x, Sliding, axes, fold, weights=weights, zero=padding)
    zero = apply("add", astype(padding, i32), fold.offset) if fold.offset else x_zero
    return centered(trace, sums, zero, lambda: reduce(trace, "sum", weights, 0, dtype=i32.numpy), bias)


def integer_fold(isa: Isa, pixels: DType, weights: DType) -> IntegerDepthwise:
    """With the dot for bytes, if that is exact for these weights and unsigned pixels."""
    dot = isa.integers.dot
    is_exact = (dot.a, dot.b) == (weights, u8) and not dot.saturates_pairs
    return IntegerDepthwise(pixels, weights, dot if is_exact else isa.shorts)


def _by_tap(filter: FilterView) -> View:
    assert isinstance(filter.weights, View)
    return filter.weights.moveaxis(0, -1).reshape((prod(filter.window), filter.shape[0]))


def _sums(
    trace: Trace, x: View, placement: type[Placement], axes: Sequence[Axis], fold: Fold, **operands: View
) -> Term:
    """A channel that has several outputs is first repeated for each."""
    outputs = operands["weights"].shape[-1]
    times = outputs // x.shape[-1]

    def repeated(pixels: View) -> View:
        copies = trace.dense_copy(pixels[..., None].broadcast_to((*pixels.shape, times)))
        return copies.reshape((*pixels.shape[:-1], outputs))

    stage = None if times == 1 else Stage(repeated, x.size * x.itemsize * times, outputs)
    walk = tiled_walk(trace.isa, fold, axes) if placement is Sliding else Walk
    return walked(trace, x, placement, axes, fold, stage, walk, **operands)
