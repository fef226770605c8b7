"""NumPy's reductions along any axes, as lowerings, with its types and its errors."""

from math import prod
from typing import Any

import numpy as np

from tilewright.calls import Shape, Trace, View
from tilewright.calls.arrays import element_of
from tilewright.calls.checks import is_integer
from tilewright.dtypes import DType, boolean, f32, f64, i64, u64
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.ops.reductions.argmax import place_of_best
from tilewright.ops.reductions.arguments import chosen_axes, result_shape
from tilewright.ops.reductions.minmax import extremes
from tilewright.ops.reductions.sums import run_sums, total_of
from tilewright.ops.terms import Term, astype, constant, of

NAMES = frozenset(("sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"))


def reduce(trace: Trace, name: str, x: View, axes: Any = None, keepdims: bool = False, dtype: Any = None) -> View:
    """The function of this name, in a new array. `dtype` is that of a sum, a mean or a product."""
    if name in ("argmax", "argmin"):
        return place_of_best(trace, x, axes, keepdims, name == "argmax", None)
    if name in ("max", "min"):
        return extremes(trace, x, axes, keepdims, {}, {})[name]
    chosen = chosen_axes(axes, x.ndim)
    shape = result_shape(x.shape, chosen, keepdims)
    if name in ("any", "all"):
        if x.size:
            return reduce(trace, "max" if name == "any" else "min", trace.converted(x, boolean), axes, keepdims)
        return evaluate(trace, constant(name == "all", boolean), trace.temporary(shape, boolean))

    x, result = _typed(trace, x, name, dtype)
    total = f32 if result.is_float and result.bits <= 32 else _widest(result)
    term = _totals(trace, x, chosen, keepdims, total, name)
    if name == "mean":
        term = apply("divide", term, prod(x.shape[axis] for axis in chosen))
    term = astype(term, result)
    return term.source if term.operation == "array" else evaluate(trace, term, trace.temporary(shape, result))


def cumsum(trace: Trace, x: View, axis: Any = None, dtype: Any = None) -> View:
    """Floats are summed in float64, and each result is rounded once."""
    if axis is not None and not is_integer(axis):
        raise TypeError(f"axis is {axis!r}; it must be None or an integer")
    if axis is None or not x.ndim:
        x = x.reshape((x.size,))
    (axis,) = chosen_axes(axis, x.ndim)
    x, result = _typed(trace, x, "cumsum", dtype)
    out = trace.temporary(x.shape, i64 if result is boolean else result)
    if x.size:
        run_sums(trace, x.moveaxis(axis, -1), _widest(result), out.moveaxis(axis, -1))
    return trace.converted(out, result)


def _typed(trace: Trace, x: View, name: str, asked: Any) -> tuple[View, DType]:
    """The terms, and the type of the result."""
    own = element_of(x.dtype, "x")
    if asked is None:
        return x, own if own.is_float else f64 if name == "mean" else _widest(own)
    result = asked if isinstance(asked, DType) else element_of(np.dtype(asked), "dtype")
    is_converted_anyway = result.bits == 64 and (result.is_float or not own.is_float)
    return x if is_converted_anyway else trace.converted(x, result), result


def _widest(dtype: DType) -> DType:
    return f64 if dtype.is_float else u64 if dtype.kind == "uint" and dtype is not boolean else i64


def _totals(trace: Trace, x: View, axes: Shape, keepdims: bool, total: DType, name: str) -> Term:
    """The terms of each total are taken in C order, whatever their strides."""
    shape = result_shape(x.shape, axes, keepdims)
    if not x.size:
        return of(evaluate(trace, constant(int(name == "prod"), total), trace.temporary(shape, total)))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    lines = x.transpose([*kept, *axes])
    lines = lines.reshape((*lines.shape[: len(kept)], prod(lines.shape[len(kept) :])))
    totals = total_of(trace, lines, total, "multiply" if name == "prod" else "add")
    return of(totals[tuple(None if axis in axes else slice(None) for axis in range(x.ndim))] if keepdims else totals)
