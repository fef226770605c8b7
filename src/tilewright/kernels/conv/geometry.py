"""Where windows lie on an image, as run-time values."""

from dataclasses import dataclass, fields

from tilewright.dtypes import i64
from tilewright.ir import Value, ceil_div
from tilewright.runtime import Arguments, Scalar

AXES = ("y", "x")


@dataclass(frozen=True)
class Axis:
    """`count` windows of `size` taps. The first one's first tap is at `-before`."""

    size: Value
    stride: Value
    dilation: Value
    before: Value
    count: Value

    def start(self, window: Value) -> Value:
        return window * self.stride - self.before

    def inside(self, extent: Value) -> tuple[Value, Value]:
        """The range of the windows that have no tap in the padding."""
        return ceil_div(self.before, self.stride), (extent - 1 - self.reach + self.before) // self.stride + 1

    @property
    def reach(self) -> Value:
        """From a window's first tap to its last."""
        return (self.size - 1) * self.dilation


GEOMETRY = tuple(Scalar(f"{axis}_{field.name}", i64) for axis in AXES for field in fields(Axis))  # in a signature


def axes_of(args: Arguments) -> tuple[Axis, Axis]:
    y, x = (Axis(*(args.get(f"{axis}_{field.name}") for field in fields(Axis))) for axis in AXES)
    return y, x
