"""Views any array as the (batch..., lines, length) that the reductions' kernels take, and chooses their way through it.

The terms are those of `kernels/reductions/lines.py`.
"""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from tilewright.calls import View, larger, merged_axes, smaller
from tilewright.calls.matrices import forward
from tilewright.ir import ceil_div
from tilewright.kernels.reductions.lines import RUN_BYTES

SEGMENT_BYTES = 512 << 10  # a long line is cut up, so that threads can share it and Ctrl-C is heard
_ENOUGH_TASKS = 256
_WIDE_BYTES = 64  # lines that lie side by side fill a vector from here on
_JOINED_BYTES = 1024  # narrow rows that follow each other repay a task from here on
_FEW_LINES = 6  # below this, staging their rows takes longer than gathering each line
_SHORT_LINE = 16  # values; up to here, transposing lines takes less time than folding the lanes of each


class Lines(NamedTuple):
    """`x` is (batch..., lines, length). The other arrays are (batch..., lines), and then any axes of their own."""

    x: View
    others: Mapping[str, View]

    @classmethod
    def of(cls, x: View, **others: View) -> "Lines":
        """For an `x` that is reduced along its last axis. The others start with the rest of its axes."""
        views = merged_axes(forward([x, *others.values()], x.ndim - 1), x.ndim - 1)
        axis = _axis_of_lines(views[0])
        last = views[0].ndim - 2
        x, *moved = (view.moveaxis(axis, last) for view in views)
        return cls(x, dict(zip(others, moved, strict=True)))

    @property
    def goes_along(self) -> bool:
        """Whether vectors should run along each line, rather than across many."""
        lines, length = self.x.shape[-2:]
        line_stride, stride = self.x.strides[-2:]
        if lines == 1:
            return True
        if line_stride == self.x.itemsize:
            can_be_joined = stride == lines * line_stride
            return not can_be_joined and lines < smaller(length, _FEW_LINES)
        return length > smaller(lines, _SHORT_LINE) and (abs(stride) <= line_stride or lines < _SHORT_LINE)

    @property
    def segments(self) -> int:
        """Into how many each line should be cut."""
        *batch, lines, length = self.x.shape
        group = 1 if self.goes_along else smaller(lines, RUN_BYTES // self.x.itemsize)
        tasks = prod(batch) * ceil_div(lines, group)
        most = group * length * self.x.itemsize // SEGMENT_BYTES
        return larger(smaller(most, ceil_div(_ENOUGH_TASKS, tasks)), 1)


def _axis_of_lines(x: View) -> int:
    """Of the merged axes, the densest or, if that gives a task too little to do, the longest."""
    longest = x.ndim - 2
    for axis in range(longest):
        row_bytes = x.shape[axis] * x.itemsize
        if x.strides[axis] == x.itemsize and (row_bytes >= _WIDE_BYTES or _is_worth_joining(x, row_bytes)):
            return axis
    return longest


def _is_worth_joining(x: View, row_bytes: int) -> bool:
    return x.strides[-1] == row_bytes and x.shape[-1] * row_bytes >= _JOINED_BYTES
