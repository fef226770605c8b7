"""Views arrays of one shape and any rank as the batches of matrices that the element-wise kernels take."""

from collections.abc import Sequence

from tilewright.calls.launches import merged_in_order
from tilewright.calls.views import View

_SMALL_MATRIX = 128  # elements, which take less time than it does to start on them


def forward(views: Sequence[View], axes: int) -> list[View]:
    """With those of their first axes turned round that run backward through the first view's memory."""
    index = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in views[0].strides[:axes])
    return [view[index] for view in views]


def as_matrices(views: Sequence[View]) -> list[View]:
    """Rows follow the first view through memory."""
    views = merged_in_order(forward(views, views[0].ndim), views[0].ndim)
    if views[0].ndim <= 2:
        return [view.with_axes(2) for view in views]
    axis = _axis_of_columns(views)
    return [view.moveaxis(axis, -2) for view in views]


def _axis_of_columns(views: Sequence[View]) -> int:
    """One along which a transposed view is dense. Else the next in memory, unless that leaves the matrices small."""
    *others, width = views[0].shape
    for axis in range(len(others)):
        if any(x.strides[axis] == x.itemsize and x.strides[-1] not in (0, x.itemsize) for x in views):
            return axis
    if others[-1] * width >= _SMALL_MATRIX:
        return len(others) - 1
    return max(range(len(others)), key=lambda axis: others[axis])
