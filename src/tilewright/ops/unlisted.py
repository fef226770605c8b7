"""Operations that ONNX needs and NumPy has no name for. They take arrays and recorded values alike."""

from tilewright.calls import ARRAY, TERM, Trace, View, operation
from tilewright.dtypes import f32, i32
from tilewright.ops import indexing
from tilewright.ops.elementwise import apply
from tilewright.ops.evaluation import evaluate
from tilewright.ops.terms import Term, astype, node


def _erf(trace: Trace, x: Term | View) -> Term:
    return apply("erf", x)


def _truncate_divide(trace: Trace, x: Term | View, y: Term | View) -> Term:
    return apply("truncate_divide", x, y)


def _nearest_integer(trace: Trace, x: Term | View) -> Term:
    return node("nearest_integer", i32, astype(x, f32))


@operation(_erf, x=TERM)
def erf(trace: Trace, x: View) -> View:
    return evaluate(trace, _erf(trace, x))


@operation(_truncate_divide, x=TERM, y=TERM)
def truncate_divide(trace: Trace, x: View, y: View) -> View:
    """The quotient of integers, rounded toward zero."""
    return evaluate(trace, _truncate_divide(trace, x, y))


@operation(_nearest_integer, x=TERM)
def nearest_integer(trace: Trace, x: View) -> View:
    """In int32, which must hold it. Ties go to the even one."""
    return evaluate(trace, _nearest_integer(trace, x))


scatter = operation(x=ARRAY, indices=ARRAY, updates=ARRAY)(indexing.scatter)
