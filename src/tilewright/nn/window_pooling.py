"""`max_pool` and `avg_pool`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.calls import ARRAY, OUTPUT, Trace, View
from tilewright.calls.arrays import element_type
from tilewright.calls.checks import as_flag
from tilewright.dtypes import BYTES, FLOATS
from tilewright.kernels.conv.folds import Greatest, Mean
from tilewright.kernels.conv.placements import Padded, Sliding
from tilewright.kernels.conv.walk import Walk
from tilewright.nn.floats import float_type
from tilewright.nn.walks import in_result_type, is_small, tiled_walk, walked
from tilewright.nn.windows import Axis, paddings, per_axis, spatial_axes, windows_on
from tilewright.ops.evaluation import term_operation
from tilewright.ops.terms import Term


def max_pool(
    x: Any,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    out: Any = None,
) -> Any:
    """As PyTorch's `max_pool1d` or `max_pool2d`, on channels-last floats, int8 or uint8."""
    return _max_pool(x, window, stride, padding, dilation, ceil_mode, out)


def avg_pool(
    x: Any,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_padding: bool = True,
    out: Any = None,
) -> Any:
    """As PyTorch's `avg_pool1d` or `avg_pool2d`, on channels-last floats."""
    return _avg_pool(x, window, stride, padding, dilation, ceil_mode, count_padding, out)


@dataclass(frozen=True)
class _PaddedAxis(Axis):
    after: int = 0


def _windows(
    x: View, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> tuple[Sequence[Axis], Sequence[_PaddedAxis]]:
    window = per_axis(window, "window", spatial_axes(x))
    stride = window if stride is None else stride
    axes = windows_on(x, window, stride, padding, dilation, as_flag(ceil_mode, "ceil_mode"))
    padded = []
    for axis, extent, (before, after) in zip(axes, x.shape[1:-1], paddings(x, axes, padding), strict=True):
        if before >= axis.span or after >= axis.span or extent == 0:
            raise ValueError(
                f"x has shape {x.shape}; with padding {padding!r}, a window of {window} would hold nothing but padding"
            )
        padded.append(_PaddedAxis(**vars(axis), after=after))
    return axes, padded


def max_pool_term(
    trace: Trace,
    x: View,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    out: View | None = None,
) -> Term:
    dtype = element_type(x.dtype, "x", (*FLOATS, *BYTES))
    axes, _ = _windows(x, window, stride, padding, dilation, ceil_mode)
    fold = Greatest(dtype)
    # Tiles only gain where windows overlap. They also meet all the padding, which a large window may be made of.
    is_tiled = all(map(is_small, axes)) and any(axis.size > axis.stride for axis in axes)
    walk = tiled_walk(trace.isa, fold, axes) if is_tiled else Walk
    return in_result_type(walked(trace, x, Sliding, axes, fold, walk=walk), dtype, out)


def avg_pool_term(
    trace: Trace,
    x: View,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    count_padding: Any,
    out: View | None = None,
) -> Term:
    dtype = float_type(x, "x")
    axes, padded = _windows(x, window, stride, padding, dilation, ceil_mode)
    placement, axes = (Padded, padded) if as_flag(count_padding, "count_padding") else (Sliding, axes)
    return in_result_type(walked(trace, x, placement, axes, Mean(dtype)), dtype, out)


_max_pool = term_operation(max_pool_term, x=ARRAY, out=OUTPUT)
_avg_pool = term_operation(avg_pool_term, x=ARRAY, out=OUTPUT)
