"""The shape and overlap checks of a model's usual call. In Python they would take longer than a small product."""

from dataclasses import dataclass

from tilewright.dtypes import u8
from tilewright.ir import Function, Value, maximum, minimum
from tilewright.runtime.legacy import Arguments, Kernel, Tensor


@dataclass(frozen=True)
class Admit(Kernel):
    """Whether `Gemm` can take these arrays as they are, for (k, n) weights. If not, nothing need be wrong."""

    has_c: bool
    parameters = ("x", "c", "out", "k", "n")

    def emit(self, fn: Function, args: Arguments) -> None:
        x, out, n = args.tensor("x", u8), args.tensor("out", u8), args.integer("n")
        fits = (x.ndim >= 1) & (x.ndim <= 3) & x.ndim.eq(out.ndim) & out.writable & _apart(x, out)
        fits &= x.shape[2].eq(args.integer("k"))
        for extent, wanted, stride in zip(out.shape, (*x.shape[:2], n), out.strides, strict=True):
            fits &= extent.eq(wanted) & ((extent <= 1) | stride.ne(0))
        if self.has_c:
            c = args.tensor("c", u8)
            fits &= (c.ndim <= out.ndim) & _apart(c, out)
            for extent, wanted in zip(c.shape, out.shape, strict=True):
                fits &= extent.eq(wanted) | extent.eq(1)
        args.answer(fits)


def _bounds(x: Tensor) -> tuple[Value, Value]:
    reaches = [(extent - 1) * stride for extent, stride in zip(x.shape, x.strides, strict=True)]
    first = x.data.address + sum(minimum(reach, 0) for reach in reaches)
    return first, x.data.address + sum(maximum(reach, 0) for reach in reaches) + x.itemsize


def _apart(x: Tensor, y: Tensor) -> Value:
    (x_first, x_end), (y_first, y_end) = _bounds(x), _bounds(y)
    return (x_end <= y_first) | (y_end <= x_first)
