"""Calls to the lowerings that users reach only through programs."""

from collections.abc import Callable
from typing import Any

from tilewright.calls import ARRAY, Trace, View, operation, optional
from tilewright.calls.arrays import element_of
from tilewright.dtypes import Array
from tilewright.ops import elementwise, indexing, joining, terms
from tilewright.ops.evaluation import evaluate
from tilewright.ops.reductions import axes


def apply(name: str, x: Array, y: Array | None = None, z: Array | None = None) -> Any:
    return _apply(name, x, y, z)


@operation(x=ARRAY, y=optional(ARRAY), z=optional(ARRAY))
def _apply(trace: Trace, name: str, x: View, y: View | None, z: View | None) -> View:
    return evaluate(trace, elementwise.apply(name, *filter(None, (x, y, z))))


@operation(x=ARRAY)
def astype(trace: Trace, x: View, dtype: Any) -> View:
    return evaluate(trace, terms.astype(x, element_of(dtype, "dtype")))


@operation(x=ARRAY, y=ARRAY)
def join(trace: Trace, name: str, x: View, y: View, axis: int) -> View:
    """`concatenate` or `stack`, of `x`, `y` and `x` again."""
    function: Callable[..., View] = getattr(joining, name)
    return function(trace, [x, y, x], axis)


reduce = operation(x=ARRAY)(axes.reduce)
cumsum = operation(x=ARRAY)(axes.cumsum)
take = operation(x=ARRAY, indices=ARRAY)(indexing.take)
take_along_axis = operation(x=ARRAY, indices=ARRAY)(indexing.take_along_axis)
pad = operation(x=ARRAY)(joining.pad)
