"""The operands of a product on the device: floats, codes with their scales, and packed weights."""

from typing import Any, NamedTuple, get_args

import pyopencl as cl

from tilewright.calls.checks import one_of
from tilewright.dtypes import f32
from tilewright.formats import Inputs
from tilewright.ir import ceil_div
from tilewright.opencl import choice
from tilewright.opencl.arguments import check_config, floats
from tilewright.opencl.config import Config, Layout
from tilewright.opencl.device import shrinking
from tilewright.opencl.layouts import reshaped
from tilewright.opencl.source.quantize import GROUP, quantize
from tilewright.opencl.stream import Resident, Stream
from tilewright.opencl.views import View
from tilewright.ops import Packed, Quantized
from tilewright.ops.quantized import described, scales_across

_ROWS = Layout(1, 16, 1, True, False)  # a plain matrix, with its rows filled up to a multiple of 16


class Operand(NamedTuple):
    """`values * scales`, where the scales have the axes of the values."""

    values: View
    scales: View | None = None

    @property
    def transposed(self) -> "Operand":
        return Operand(self.values.transposed, self.scales and self.scales.transposed)

    def with_axes(self, *axes: int) -> "Operand":
        return Operand(self.values.with_axes(*axes), self.scales and self.scales.with_axes(*axes))


class DevicePacked(Resident):
    """A (K, N) matrix that stays on a device, in the layout that `config` reads. Made by `pack`."""

    __array_ufunc__ = None  # so that NumPy leaves `x @ packed` to us

    def __init__(
        self, queue: cl.CommandQueue, operand: Operand, shape: tuple[int, ...], config: Config, inputs: str
    ) -> None:
        super().__init__(queue)
        self.operand, self.shape, self.config, self.inputs = operand, shape, config, inputs

    @property
    def nbytes(self) -> int:
        return sum(view.buffer.size for view in self.operand if view and view.buffer is not None)

    def __rmatmul__(self, a: Any) -> Any:
        from tilewright.opencl.product import gemm  # which is written in terms of this class

        return gemm(a, self)

    def __repr__(self) -> str:
        return f"<{self.operand.values.dtype} {self.shape}, packed on {self.queue.device.name}>"


def checked(name: str, x: Any, *, float64: bool = False) -> Any:
    """A `Quantized` of a format that OpenCL takes, or an array of floats."""
    if not isinstance(x, Quantized):
        return floats(name, x, float64=float64)
    if features := described(x):
        raise ValueError(f"{name} is quantized{features}, which OpenCL does not take; pass its dequantize()")
    return x


def upload(stream: Stream, name: str, x: Any, k_axis: int, *, keep: bool = False) -> Operand:
    """What `checked` returned, on the device."""
    if not isinstance(x, Quantized):
        return Operand(stream.view(name, x, keep=keep))
    scales = scales_across(x, k_axis if len(x.shape) > 1 else -1, name)
    return Operand(stream.view(name, x.codes, keep=keep), stream.view("the scales", scales, keep=keep))


def quantized_rows(stream: Stream, x: View, *, grouped: bool = False) -> Operand:
    """The codes, as floats, and the scales of `x`, which is (..., planes, rows, columns)."""
    *_, planes, rows, k = x.shape
    length, groups = (GROUP, ceil_div(k, GROUP)) if grouped else (k, 1)
    codes = stream.empty("the quantized operand", x.shape, f32.numpy)
    scales = stream.empty("the scales", (*x.shape[:-1], groups), f32.numpy)
    kernel, work_group = shrinking(
        lambda size: stream.kernel(quantize(x.element, size[0], stream.traits.exact_division), size),
        (1 if stream.traits.kind == "cpu" else 16 if grouped else 64, 1),
    )
    stream.launch(kernel, (groups * work_group[0], planes * rows), work_group, [codes, scales, x], [k, length])
    return Operand(codes, scales)


def pack(
    b: Any, *, inputs: str | None = None, config: Config | None = None, queue: cl.CommandQueue | None = None
) -> DevicePacked:
    """Keeps a (K, N) `Quantized`, `Packed` or float matrix on the device, laid out for `config`.

    `inputs` is that of `tilewright.pack`. It defaults to "row", or to what a `Packed` was made with.
    """
    check_config(config)
    if isinstance(b, Packed):
        if b.input_scales is not None:
            raise ValueError("b has input_scales, which OpenCL does not take; multiply a by them, and pack b.unpack()")
        b, inputs = b.unpack(), inputs or b.inputs
    inputs = one_of(get_args(Inputs), inputs or "row", "inputs")
    b = checked("b", b)
    if len(b.shape) != 2:
        raise ValueError(f"b must be a (K, N) matrix, not of shape {b.shape}")
    stream = Stream(queue, b)
    values, scales = upload(stream, "b", b, -2, keep=True).with_axes(-3)
    config = config or choice.choose(stream.traits, choice.Kind.packed(values.element.name))
    if config.rhs_layout:
        values = reshaped(stream, values, config.rhs_layout, rhs=True, keep=True)
    else:  # copied all the same: it must be ours alone, with contiguous rows
        values = reshaped(stream, values, _ROWS, rhs=False, keep=True)
        values = values._replace(shape=(1, *b.shape))
    stream.finish()
    return DevicePacked(stream.queue, Operand(values, scales), tuple(b.shape), config, inputs)
