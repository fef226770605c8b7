"""The kernels of one product, in order: quantize, reshape, multiply."""

from dataclasses import replace
from typing import NamedTuple

import pyopencl as cl

from tilewright.dtypes import i8
from tilewright.formats import longest_k
from tilewright.ir import ceil_div
from tilewright.opencl import choice
from tilewright.opencl.config import Config
from tilewright.opencl.device import shrinking
from tilewright.opencl.layouts import reshaped
from tilewright.opencl.operands import DevicePacked, Operand, quantized_rows
from tilewright.opencl.shapes import Shapes
from tilewright.opencl.source.product import Product, gemm
from tilewright.opencl.source.quantize import GROUP
from tilewright.opencl.stream import Stream
from tilewright.opencl.views import View


class Epilogue(NamedTuple):
    activation: str
    alpha: float
    beta: float
    low: float
    high: float


def multiply(
    stream: Stream,
    y: View,
    c: View,
    a: Operand,
    b: Operand | DevicePacked,
    shapes: Shapes,
    epilogue: Epilogue,
    wanted: Config | None,
) -> None:
    """Enqueues the product. Every view is (..., planes, rows, columns), and `c` has the shape of `y`."""
    packed, b = (b, b.operand) if isinstance(b, DevicePacked) else (None, b)
    config = wanted or _choose(stream, b, packed, shapes)
    b_layout = packed and packed.config.rhs_layout
    if packed and b_layout and b_layout != config.rhs_layout:
        raise ValueError(f"b is packed for {packed.config}, which reads another layout: pack it with this config")

    inputs = packed.inputs if packed and b.scales and not a.scales else "row"
    if inputs == "group" and GROUP % config.k0:
        raise ValueError(f'inputs="group" needs a k0 that divides {GROUP}, not {config.k0}')
    if b.scales and not a.scales and inputs != "float":
        a = quantized_rows(stream, a.values, grouped=inputs == "group")
    elif a.scales and not b.scales:
        b = quantized_rows(stream, b.values.transposed).transposed
    totals = "float" if inputs == "group" else "int" if shapes.k <= longest_k(i8, i8) else "long"
    types = a.values.element, b.values.element, c.element, y.element

    def build(work_group: tuple[int, int]) -> cl.Kernel:
        sized = config if work_group == config.work_group else replace(config, work_group=work_group)
        product = Product(sized, *types, epilogue.activation, totals if a.scales else None, bool(b.scales))
        return stream.kernel(gemm(product), work_group, sized.local_bytes)

    work_group = config.work_group
    kernel, work_group = (build(work_group), work_group) if wanted else shrinking(build, work_group)

    left, right = a.values, b.values
    scales = [a.scales.broadcast((*left.shape[:-1], a.scales.shape[-1]))] if a.scales else []
    scales += [b.scales] if b.scales else []
    if config.lhs_layout:
        left = reshaped(stream, left, config.lhs_layout, rhs=False)
    if config.rhs_layout and not b_layout:
        right = reshaped(stream, right, config.rhs_layout, rhs=True)
    if c != y.broadcast(y.shape):  # a work item reads its own block of `c` before it writes that of `y`
        c = _apart(stream, c, y)
    views = [_apart(stream, left, y), _apart(stream, right, y), *scales]
    if not shapes.cycled:
        views = [view.broadcast(shapes.batches + view.shape[-3:]) for view in views]

    grid = ceil_div(shapes.n, config.n0), ceil_div(shapes.m, config.m0)
    stream.launch(kernel, grid, work_group, [y, c, *views], [shapes.m, shapes.n, shapes.k], epilogue[1:])


def _choose(stream: Stream, b: Operand, packed: DevicePacked | None, shapes: Shapes) -> Config:
    if packed:
        return choice.for_packed(stream.traits, packed.config, shapes.m)
    if b.scales:
        config = choice.choose(stream.traits, choice.Kind.packed("int8"))
        return choice.for_packed(stream.traits, config, shapes.m)
    return choice.choose(stream.traits, choice.Kind.of(b.values.element.name, shapes.m, shapes.n, shapes.k))


def _apart(stream: Stream, view: View, y: View) -> View:
    return stream.copy("an input that overlaps out", view) if view.overlaps(y) else view
