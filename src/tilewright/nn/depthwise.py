"""The sums of a convolution whose groups have one input channel each. They are no product, but a walk."""

from collections.abc import Sequence

from tilewright.calls import Trace, View
from tilewright.calls.arrays import element_of, element_type
from tilewright.dtypes import FLOATS, i16
from tilewright.kernels.conv.folds import Depthwise, Fold, IntegerDepthwise
from tilewright.kernels.conv.placements import Placement, Sliding
from tilewright.nn.filters import FilterView
from tilewright.nn.floats import float_type
from tilewright.nn.walks import Stage, walked
from tilewright.nn.windows import Axis
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.ops.terms import Term, astype


def depthwise_sums(trace: Trace, x: View, filter: FilterView, placement: type[Placement], axes: Sequence[Axis]) -> Term:
    weights = _by_tap(filter)
    fold = Depthwise(float_type(x, "x"), element_type(weights.dtype, "the filter of conv", FLOATS))
    return _sums(trace, x, placement, axes, fold, weights=weights)


def integer_depthwise_sums(
    trace: Trace, x: View, x_zero: View, filter: FilterView, filter_zero: View | None, axes: Sequence[Axis]
) -> Term:
    weights = _by_tap(filter)
    if filter_zero is not None:
        weights = evaluate(trace, apply("subtract", astype(weights, i16), filter_zero))
    fold = IntegerDepthwise(element_of(x.dtype, "x"), element_of(weights.dtype, "filter"))
    return _sums(trace, x, Sliding, axes, fold, weights=weights, zero=x_zero)


def _by_tap(filter: FilterView) -> View:
    assert isinstance(filter.weights, View)
    return filter.weights[:, 0].moveaxis(0, -1)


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
    return walked(trace, x, placement, axes, fold, stage, **operands)
