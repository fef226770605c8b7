"""The types of a transformer's operations: any floats in and out, and float32 in between."""

from tilewright.calls import Shape, Trace, View
from tilewright.calls.arrays import element_type
from tilewright.dtypes import FLOATS, DType
from tilewright.ops.options import common_float


def float_type(x: View, name: str) -> DType:
    return element_type(x.dtype, name, FLOATS)


def float_result(trace: Trace, out: View | None, shape: Shape, *inputs: DType) -> View:
    """The caller's `out`, of any float type. Else a new array of the inputs' type, or of float32 for a mix."""
    if out is not None:
        return trace.result(out, shape, float_type(out, "out"))
    return trace.temporary(shape, common_float(*inputs))
