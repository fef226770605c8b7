"""Views arrays of one shape and any rank as the batches of matrices that the element-wise kernels take."""

from collections.abc import Sequence

from tilewright.calls.launches import merged_axes
from tilewright.calls.views import View


def merged_forward(views: Sequence[View], axes: int) -> list[View]:
    """As `merged_axes`, once any of those axes that run backward through the first view's memory are turned round."""
    forward = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in views[0].strides[:axes])
    return merged_axes([view[forward] for view in views], axes)


def as_matrices(views: Sequence[View]) -> list[View]:
    """Rows follow the first view through memory. Columns follow any other view that lies crosswise to it."""
    views = merged_forward(views, views[0].ndim)
    leader = views[0]
    order = sorted(range(leader.ndim), key=lambda axis: -abs(leader.strides[axis]))
    for axis in order[:-2]:
        if any(x.strides[axis] == x.itemsize and x.strides[order[-1]] not in (0, x.itemsize) for x in views):
            order.remove(axis)
            order.insert(-1, axis)
            break
    return [view.transpose(order).with_axes(2) for view in views]
