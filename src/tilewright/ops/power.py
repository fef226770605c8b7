"""`square_abs`."""

from typing import Any

from tilewright.calls import ARRAY, OUTPUT, Trace, View, merged_axes, operation
from tilewright.calls.arrays import element_type
from tilewright.dtypes import i16, u32
from tilewright.kernels.square_abs import SquareAbs

__all__ = ["square_abs"]


def square_abs(x: Any, *, out: Any = None) -> Any:
    """`re**2 + im**2`, exactly: int16 of shape (..., 2), real then imaginary, to uint32 of shape (...)."""
    return _square_abs(x, out)


@operation(x=ARRAY, out=OUTPUT)
def _square_abs(trace: Trace, x: View, out: View | None) -> View:
    element_type(x.dtype, "x", [i16])
    if x.shape[-1:] != (2,):
        raise ValueError(f"x has shape {x.shape}; its last axis must hold 2 values, real then imaginary")
    result = trace.result(out, x.shape[:-1], u32)
    powers, samples = merged_axes([result, x], result.ndim)
    trace.launch(SquareAbs(trace.isa), x=samples, out=powers)
    return result
