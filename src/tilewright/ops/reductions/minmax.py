"""`min`, `max` and `minmax`."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tilewright.calls import ARRAY, OUTPUT, Shape, Trace, View, merged_axes, operation, optional
from tilewright.calls.arrays import as_array, element_of
from tilewright.calls.matrices import forward
from tilewright.calls.views import require_broadcast
from tilewright.dtypes import bf16, from_numpy
from tilewright.kernels.reductions import MinMaxAcross, MinMaxAlong
from tilewright.ops.reductions.arguments import as_pair, chosen_axes, result_shape, type_of, without_axes
from tilewright.ops.reductions.lines import Lines

Axis: TypeAlias = int | tuple[int, ...] | None

_INITIAL = optional(ARRAY)


def min(x: Any, axis: Axis = None, *, initial: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """The least value, as in NumPy. NaN propagates, and -0 is less than +0."""
    return _one_end(x, "min", axis, keepdims, None if initial is None else _as_initial(initial, x), out)


def max(x: Any, axis: Axis = None, *, initial: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """The greatest value, as in NumPy. NaN propagates, and +0 is greater than -0."""
    return _one_end(x, "max", axis, keepdims, None if initial is None else _as_initial(initial, x), out)


def minmax(
    x: Any, axis: Axis = None, *, initial: Any = None, keepdims: bool = False, out: Any = None
) -> tuple[Any, Any]:
    """`(min(x), max(x))` from one pass. `out` and `initial` are such pairs, so a stream can be folded in chunks."""
    initial_low = initial_high = low = high = None
    if initial is not None:
        initial_low, initial_high = (_as_initial(end, x) for end in as_pair(initial, "initial", "(low, high)"))
    if out is not None:
        low, high = as_pair(out, "out", "(low, high)")
    pair: tuple[Any, Any] = _both_ends(x, axis, keepdims, initial_low, initial_high, low, high)
    return pair


@operation(x=ARRAY, initial=_INITIAL, out=OUTPUT)
def _one_end(
    trace: Trace, x: View, end: str, axis: Any, keepdims: bool, initial: View | None, out: View | None
) -> View:
    """The other end costs next to nothing, so the same kernels find it too, and it is dropped."""
    initials = {} if initial is None else {"min": initial, "max": initial}
    return extremes(trace, x, axis, keepdims, initials, {end: out})[end]


@operation(x=ARRAY, initial_low=_INITIAL, initial_high=_INITIAL, low=OUTPUT, high=OUTPUT)
def _both_ends(
    trace: Trace,
    x: View,
    axis: Any,
    keepdims: bool,
    initial_low: View | None,
    initial_high: View | None,
    low: View | None,
    high: View | None,
) -> tuple[View, View]:
    initials = {"min": initial_low, "max": initial_high} if initial_low and initial_high else {}
    results = extremes(trace, x, axis, keepdims, initials, {"min": low, "max": high})
    return results["min"], results["max"]


def extremes(
    trace: Trace, x: View, axis: Any, keepdims: bool, initials: Mapping[str, View], outs: Mapping[str, View | None]
) -> dict[str, View]:
    dtype = element_of(x.dtype, "x")
    axes = chosen_axes(axis, x.ndim)
    shape = result_shape(x.shape, axes, keepdims)
    results = {end: trace.result(outs.get(end), shape, dtype) for end in ("min", "max")}
    arrays = results | {f"initial_{end}": _broadcast(initial, shape) for end, initial in initials.items()}

    if x.size:
        if keepdims:
            arrays = {name: without_axes(array, axes) for name, array in arrays.items()}
        kept = [n for n in range(x.ndim) if n not in axes]
        _reduce(trace, x.transpose([*axes, *kept]), len(axes), arrays)
    elif initials:
        # Both are read before either is written, in case one's `out` is the other's `initial`.
        copies = {end: trace.dense_copy(arrays[f"initial_{end}"]) for end in results}
        for end, copy in copies.items():
            trace.copy(results[end], copy)
    elif not all(x.shape[n] for n in axes):
        raise ValueError(f"x has shape {x.shape}, so there is nothing to reduce; that needs `initial`")
    return results


def _reduce(trace: Trace, x: View, reduced: int, arrays: Mapping[str, View]) -> None:
    """Reduces the leading axes of `x`. The kernels' other `arrays` have the shape of the rest.

    Axes that do not merge into one take two passes, as does a line that is cut into segments. The first leaves lows and
    highs, which are values of `x`, so that the second can take both as its data.
    """
    kept = x.ndim - reduced
    unrepeated = tuple(slice(1 if stride == 0 else None) for stride in x.strides[:reduced])
    (x,) = merged_axes(forward([x[unrepeated]], reduced), reduced)
    reduced = x.ndim - kept
    x = x.moveaxis(reduced - 1, -1)  # the longest goes first, and leaves least for a second pass

    segments = Lines.of(x).segments
    if reduced > 1 or segments > 1:
        partial = trace.temporary((2, segments, *x.shape[:-1]), x.dtype)
        _launch(trace, Lines.of(x, min=partial[0].moveaxis(0, -1), max=partial[1].moveaxis(0, -1)))
        x = partial.reshape((-1, *x.shape[reduced - 1 : -1])).moveaxis(0, -1)
    _launch(trace, Lines.of(x, **{name: array[..., None] for name, array in arrays.items()}))


def _launch(trace: Trace, lines: Lines) -> None:
    kernel = MinMaxAlong if lines.goes_along else MinMaxAcross
    trace.launch(kernel(trace.isa, type_of(lines.x), "initial_min" in lines.others), x=lines.x, **lines.others)


def _broadcast(initial: View, shape: Shape) -> View:
    require_broadcast("initial", initial.shape, shape)
    return initial.broadcast_to(shape)


def _as_initial(initial: Any, x: Any) -> Any:
    """An initial value in the type of `x`. Floats are rounded to it; integers must fit."""
    dtype = x.dtype if isinstance(getattr(x, "dtype", None), np.dtype) else as_array(x, "x").dtype
    if getattr(initial, "dtype", None) is dtype:  # it may be a program's own value, which cannot be looked at
        return np.asarray(initial) if isinstance(initial, np.generic) else initial
    dtype = element_of(dtype, "x").numpy
    given = as_array(initial, "initial")
    if given.dtype.kind not in "biuf" and from_numpy(given.dtype) is not bf16:
        raise TypeError(f"initial is {initial!r}; it must be real numbers of at most 64 bits")
    if dtype.kind in "iu" and not _fits(given, limits := np.iinfo(dtype)):
        raise ValueError(f"initial is {initial}; for {dtype} it must be an integer from {limits.min} to {limits.max}")
    with np.errstate(all="ignore"):
        return given.astype(dtype)


def _fits(numbers: Any, limits: "np.iinfo[Any]") -> bool:
    """Python compares the extremes, since NumPy would round a 64-bit limit to a float first."""
    if numbers.dtype.kind not in "biu":
        numbers = numbers.astype(np.result_type(numbers, np.float64))
        if np.count_nonzero(numbers != np.rint(numbers)):
            return False
    return not numbers.size or bool(limits.min <= numbers.min().item() and numbers.max().item() <= limits.max)
