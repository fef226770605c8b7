"""`+` and `*` on recorded values, with NumPy's types, broadcasting and bits."""

from typing import Any, Literal

import numpy as np

from tilewright.calls import Source, Trace, View, broadcast_shapes
from tilewright.calls.arrays import element_type
from tilewright.dtypes import BY_NAME
from tilewright.kernels.elementwise import Elementwise


def combine(operation: Literal["add", "multiply"], in_place: bool, trace: Trace, *operands: Any) -> View:
    """Each operand is a view, an array or a Python number. In place, the first is also the result."""
    x, y = (Source(trace, operand).bound() for operand in operands)
    dtype = _result_type(operation, in_place, x, y)
    x, y = (side if isinstance(side, View) else trace.constant(np.asarray(side, dtype)) for side in (x, y))
    result, *types = (element_type(kind, "an operand", list(BY_NAME.values())) for kind in (dtype, x.dtype, y.dtype))
    if in_place:
        trace.check_writable(x, "the left operand")
    out = x if in_place and x.dtype == dtype else trace.temporary(broadcast_shapes(x.shape, y.shape), result)
    kernel = Elementwise(trace.isa, operation, result, tuple(types))
    trace.launch(kernel, x=x, y=y.broadcast_to(out.shape), out=out)
    if in_place and out is not x:
        trace.copy(x, out)
    return x if in_place else out


def _result_type(operation: str, in_place: bool, *operands: Any) -> np.dtype[Any]:
    """NumPy decides it, on empty arrays, and raises what it would in the plain function."""
    x, y = (np.empty(0, operand.dtype) if isinstance(operand, View) else operand for operand in operands)
    function = getattr(np, operation)
    if in_place:
        function(x, y, out=x)
    dtype: np.dtype[Any] = function(x, y).dtype
    return dtype
