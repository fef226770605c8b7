"""NumPy's `concatenate`, `stack` and `pad`, as lowerings. A term is evaluated straight into its place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilewright.calls import Trace, View, smaller
from tilewright.calls.arrays import element_of, listed
from tilewright.calls.checks import one_of
from tilewright.dtypes import DType
from tilewright.ops.evaluation import evaluate, new_array
from tilewright.ops.terms import Term, astype, constant, of

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def concatenate(trace: Trace, arrays: Sequence[Term | View], axis: int | None = 0) -> View:
    if axis is None:
        views = (evaluate(trace, x) if isinstance(x, Term) else x for x in arrays)
        arrays = [view.reshape((view.size,)) for view in views]
    parts, dtype = _of_one_type(arrays, "concatenate")
    first = parts[0].shape
    if not first:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis or 0, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for part in parts:
        if len(part.shape) != len(first) or (part.shape[:axis], part.shape[axis + 1 :]) != (before, after):
            raise ValueError(f"arrays have shapes {first} and {part.shape}; only their axis {axis} may differ")
    out = new_array(trace, (*before, sum(part.shape[axis] for part in parts), *after), dtype, like=parts)
    start = 0
    for part in parts:
        evaluate(trace, part, out.restrided(part.shape, out.strides, start * out.strides[axis]))
        start += part.shape[axis]
    return out


def stack(trace: Trace, arrays: Sequence[Term | View], axis: int = 0) -> View:
    parts, dtype = _of_one_type(arrays, "stack")
    shape = parts[0].shape
    if any(part.shape != shape for part in parts):
        raise ValueError(f"arrays have shapes {listed([part.shape for part in parts])}; all must be the same")
    axis = normalize_axis_index(axis, len(shape) + 1)
    out = trace.temporary((*shape[:axis], len(parts), *shape[axis:]), dtype)
    for number, part in enumerate(parts):
        evaluate(trace, part, out.moveaxis(axis, 0)[number])
    return out


def _of_one_type(arrays: Sequence[Term | View], verb: str) -> tuple[list[Term], DType]:
    if not arrays:
        raise ValueError(f"need at least one array to {verb}")
    parts = list(map(of, arrays))
    dtype = element_of(np.result_type(*(part.dtype.numpy for part in parts)), "the result")
    return [astype(part, dtype) for part in parts], dtype


def pad(
    trace: Trace, x: Term | View, widths: Sequence[tuple[int, int]], mode: str = "constant", value: Any = 0
) -> View:
    """`widths` has a (before, after) pair for each axis. `value` is a number, or an array with no axes."""
    x = of(x)
    one_of(_MODES, mode, "mode")
    if len(widths) != len(x.shape) or any(width < 0 for pair in widths for width in pair):
        raise ValueError(f"the widths are {widths}; each of {len(x.shape)} axes needs a pair that is not negative")
    filler = astype(value, x.dtype) if isinstance(value, Term | View) else constant(value, x.dtype)
    shape = tuple(before + extent + after for extent, (before, after) in zip(x.shape, widths, strict=True))
    out = new_array(trace, shape, x.dtype, like=[x])
    start = sum(before * stride for (before, _), stride in zip(widths, out.strides, strict=True))
    filled = out.restrided(x.shape, out.strides, start)
    evaluate(trace, x, filled)
    for axis, (before, after) in enumerate(widths):
        filled = filled.restrided((*shape[: axis + 1], *x.shape[axis + 1 :]), out.strides, -before * out.strides[axis])
        lines = filled.moveaxis(axis, 0)
        for side, width in ((lines, before), (lines[::-1], after)):
            if width and mode == "constant":
                evaluate(trace, filler, side[:width])
            elif width:
                _extend(trace, side, width, x.shape[axis], mode)
    return out


def _extend(trace: Trace, lines: View, width: int, length: int, mode: str) -> None:
    """Fill the start of the first axis from the `length` values that follow. Each copy doubles those."""
    if not length:
        raise ValueError(f"an empty axis cannot be padded in the mode {mode!r}")
    if mode == "edge" or length == 1:
        trace.copy(lines[:width], lines[width][None])
        return
    skipped = int(mode == "reflect")  # the edge itself is not repeated
    while width:
        count = smaller(width, length - skipped)
        values = lines[width:][:length]
        source = values[length - count :] if mode == "wrap" else values[skipped:][:count][::-1]
        trace.copy(lines[width - count : width], source)
        width -= count
        length += count
