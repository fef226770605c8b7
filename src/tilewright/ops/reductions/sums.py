"""Sums, products and running sums along the last axis, in an order that only its length decides."""

from tilewright.calls import Trace, View
from tilewright.dtypes import DType
from tilewright.ir import ceil_div
from tilewright.kernels.reductions import CumSum, SumAcross, SumAlong
from tilewright.kernels.reductions.sums import Operation
from tilewright.ops.evaluation import evaluate
from tilewright.ops.reductions.arguments import type_of
from tilewright.ops.reductions.lines import Lines
from tilewright.ops.terms import constant

_SEGMENT = 2048  # terms at most. A lane then takes 64, which keeps float32's error near 1e-6.
_RUNNING_SEGMENT = 1040  # an odd number of cache lines, so that neighbouring segments do not evict each other


def total_of(trace: Trace, x: View, total: DType, operation: Operation = "add") -> View:
    """For an `x` that is not empty. The totals of a long line's segments are summed as a line of their own."""
    is_long = x.shape[-1] > _SEGMENT
    segments = ceil_div(x.shape[-1], _SEGMENT) if is_long else 1
    totals = trace.temporary((segments, *x.shape[:-1]) if is_long else x.shape[:-1], total)
    by_segment = totals.moveaxis(0, -1) if is_long else totals[..., None]
    lines = Lines.of(x, totals=by_segment)
    kernel = SumAlong if lines.goes_along else SumAcross
    trace.launch(kernel(trace.isa, type_of(x), total, operation), x=lines.x, **lines.others)
    return total_of(trace, by_segment, total, operation) if is_long else totals


def run_sums(trace: Trace, x: View, total: DType, out: View) -> None:
    """A long line is cut into segments, which then fill vectors and threads. Each starts from the sum so far."""
    *outer, length = x.shape
    if length <= _RUNNING_SEGMENT:
        _run_from(trace, evaluate(trace, constant(-0.0, total)).broadcast_to(tuple(outer)), x, out)
        return
    whole = length // _RUNNING_SEGMENT
    segments, results = (line.in_runs(whole, _RUNNING_SEGMENT) for line in (x, out))
    starts = trace.temporary((*outer, whole + 1), total)
    evaluate(trace, constant(-0.0, total), starts[..., 0])
    run_sums(trace, total_of(trace, segments, total), total, starts[..., 1:])
    _run_from(trace, starts[..., :-1], segments, results)
    rest = (..., slice(whole * _RUNNING_SEGMENT, None))
    _run_from(trace, starts[..., whole], x[rest], out[rest])


def _run_from(trace: Trace, starts: View, x: View, out: View) -> None:
    lines = Lines.of(x, starts=starts, out=out)
    trace.launch(CumSum(trace.isa, type_of(x), type_of(starts), type_of(out)), x=lines.x, **lines.others)
