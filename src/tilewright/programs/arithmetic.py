"""`+` and `*` on recorded values, with NumPy's types, broadcasting and bits."""

from typing import Any, Literal

import numpy as np

from tilewright.calls import Source, Trace, View
from tilewright.calls.arrays import element_of
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.ops.terms import astype


def combine(operation: Literal["add", "multiply"], in_place: bool, trace: Trace, *operands: Any) -> View:
    """Each operand is a view, an array or a Python number. In place, the first is also the result."""
    x, y = (Source(trace, operand).bound() for operand in operands)
    term = apply(operation, x, y)
    if not in_place:
        return evaluate(trace, term)
    samples = [np.empty(0, side.dtype) if isinstance(side, View) else side for side in (x, y)]
    getattr(np, operation)(*samples, out=samples[0])  # raises what it would in the plain function
    trace.check_writable(x, "the left operand")
    return evaluate(trace, astype(term, element_of(x.dtype, "the left operand")), x)
