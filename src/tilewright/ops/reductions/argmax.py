"""`argmin` and `argmax`."""

from typing import Any

from tilewright.calls import ARRAY, OUTPUT, Trace, View, operation
from tilewright.calls.checks import is_integer
from tilewright.dtypes import i64
from tilewright.kernels.reductions import ArgMaxAcross, ArgMaxAlong
from tilewright.kernels.take import Take
from tilewright.ops.reductions.arguments import chosen_axes, result_shape, type_of, without_axes
from tilewright.ops.reductions.lines import Lines


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None) -> Any:
    """The index of the least value as int64, as in NumPy: that of the first NaN, or of the first among equals."""
    return _place_of_best(x, axis, keepdims, False, out)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None) -> Any:
    """The index of the greatest value as int64, as in NumPy: that of the first NaN, or of the first among equals."""
    return _place_of_best(x, axis, keepdims, True, out)


def place_of_best(trace: Trace, x: View, axis: Any, keepdims: bool, largest_wins: bool, out: View | None) -> View:
    type_of(x)
    if axis is not None and not is_integer(axis):
        raise TypeError(f"axis is {axis!r}; it must be None or an integer")
    axes = chosen_axes(axis, x.ndim)
    if not all(x.shape[n] for n in axes):
        raise ValueError(f"x has shape {x.shape}, so there is no value to choose")
    result = trace.result(out, result_shape(x.shape, axes, keepdims), i64)
    if x.size:
        x = x.moveaxis(axes[0], -1) if len(axes) == 1 else x.reshape((x.size,))
        places = without_axes(result, axes) if keepdims else result
        find_best(trace, x, places[..., None], largest_wins)
    return result


_place_of_best = operation(x=ARRAY, out=OUTPUT)(place_of_best)


def find_best(trace: Trace, x: View, places: View, largest_wins: bool) -> None:
    """Along the last axis, where `places` has one element. A long line is cut up, and its segments' winners meet."""
    lines = Lines.of(x, places=places)
    segments = lines.segments
    if segments == 1:
        _launch(trace, lines, largest_wins)
        return

    x, places = lines.x, lines.others["places"]
    winners_places = trace.temporary((segments, *x.shape[:-1]), i64).moveaxis(0, -1)
    _launch(trace, Lines(x, {"places": winners_places}), largest_wins)
    winners = trace.temporary(winners_places.shape, x.dtype)
    gather(trace, x, winners_places, winners)
    best_segment = trace.temporary(places.shape, i64)
    _launch(trace, Lines.of(winners, places=best_segment), largest_wins)
    gather(trace, winners_places, best_segment, places)


def gather(trace: Trace, x: View, places: View, picked: View) -> None:
    """Along the last axis, at places that a kernel has found."""
    kernel = Take(trace.isa, x.itemsize, i64, checked=False)
    trace.launch(kernel, x=x.mT, indices=places.mT, out=picked.mT)


def _launch(trace: Trace, lines: Lines, largest_wins: bool) -> None:
    kernel = ArgMaxAlong if lines.goes_along else ArgMaxAcross
    trace.launch(kernel(trace.isa, type_of(lines.x), largest_wins), x=lines.x, **lines.others)
