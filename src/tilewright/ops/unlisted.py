"""Operations that ONNX needs and NumPy has no name for. They take arrays and recorded values alike."""

from tilewright.calls import ARRAY, TERM, Trace, View, operation
from tilewright.dtypes import DType
from tilewright.ops import indexing
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.ops.terms import Term
from tilewright.ops.zero_points import ZERO_POINT, nearest_code_term


def _erf(trace: Trace, x: Term | View) -> Term:
    return apply("erf", x)


def _truncate_divide(trace: Trace, x: Term | View, y: Term | View) -> Term:
    return apply("truncate_divide", x, y)


@operation(_erf, x=TERM)
def erf(trace: Trace, x: View) -> View:
    return evaluate(trace, _erf(trace, x))


@operation(_truncate_divide, x=TERM, y=TERM)
def truncate_divide(trace: Trace, x: View, y: View) -> View:
    """The quotient of integers, rounded toward zero."""
    return evaluate(trace, _truncate_divide(trace, x, y))


@operation(nearest_code_term, x=TERM, zero=ZERO_POINT)
def nearest_code(trace: Trace, x: View, zero: View | int, dtype: DType) -> View:
    """`rint(x) + zero`, saturated to that type."""
    return evaluate(trace, nearest_code_term(trace, x, zero, dtype))


scatter = operation(x=ARRAY, indices=ARRAY, updates=ARRAY)(indexing.scatter)
