"""`topk`."""

from typing import Any

from tilewright.calls import ARRAY, INTEGER, OUTPUT, Trace, View, operation, smaller
from tilewright.calls.arrays import element_of
from tilewright.calls.checks import is_integer
from tilewright.dtypes import i64
from tilewright.kernels.reductions import TopK
from tilewright.ops.reductions.argmax import find_best, gather
from tilewright.ops.reductions.arguments import as_pair, chosen_axes, type_of
from tilewright.ops.reductions.lines import SEGMENT_BYTES, Lines

_SEGMENT_PER_RESULT = 512  # values in a segment for each one that it passes on, so that the second round is short


def topk(x: Any, k: int, axis: int = -1, *, out: Any = None) -> tuple[Any, Any]:
    """The `k` greatest values along an axis, greatest first, and their int64 indices. `out` is such a pair.

    NaN is greatest, and of equal values the earlier comes first.
    """
    values, indices = (None, None) if out is None else as_pair(out, "out", "(values, indices)")
    pair: tuple[Any, Any] = _topk(x, k, axis, values, indices)
    return pair


@operation(x=ARRAY, k=INTEGER, values=OUTPUT, indices=OUTPUT)
def _topk(trace: Trace, x: View, k: int, axis: Any, values: View | None, indices: View | None) -> tuple[View, View]:
    dtype = element_of(x.dtype, "x")
    if not is_integer(axis):
        raise TypeError(f"axis is {axis!r}; it must be an integer")
    if not x.ndim:
        raise ValueError("x is a scalar; it must have an axis to choose along")
    (axis,) = chosen_axes(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}; it must be from 0 to {x.shape[axis]}, the length of axis {axis}")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    values = trace.result(values, shape, dtype)
    indices = trace.result(indices, shape, i64)
    if values.size:
        x, best, places = (view.moveaxis(axis, -1) for view in (x, values, indices))
        lines = Lines.of(x, values=best, places=places)
        choose = _select_one if k == 1 else _select
        choose(trace, lines.x, lines.others["values"], lines.others["places"])
    return values, indices


def _select_one(trace: Trace, x: View, values: View, places: View) -> None:
    """That is `argmax`, which needs one pass and no sorting."""
    chosen = trace.temporary(places.shape, i64)
    find_best(trace, x, chosen, largest_wins=True)
    gather(trace, x, chosen, values)
    trace.copy(places, chosen)


def _select(trace: Trace, x: View, values: View, places: View) -> None:
    """Along the last axis. A long line is cut into segments, whose best values then meet."""
    *outer, length = x.shape
    k = values.shape[-1]
    kernel = TopK(trace.isa, type_of(x))
    segments = smaller(length * x.itemsize // SEGMENT_BYTES, length // (k * _SEGMENT_PER_RESULT))
    if segments < 2:
        trace.launch(kernel, x=x, values=values[..., None, :], places=places[..., None, :])
        return

    finalists = trace.temporary((*outer, segments, k), x.dtype)
    finalists_places = trace.temporary(finalists.shape, i64)
    trace.launch(kernel, x=x, values=finalists, places=finalists_places)
    joined = (*outer, segments * k)
    chosen = trace.temporary(places.shape, i64)
    trace.launch(kernel, x=finalists.reshape(joined), values=values[..., None, :], places=chosen[..., None, :])
    gather(trace, finalists_places.reshape(joined), chosen, places)
