"""Lists the launches that turn floats into codes."""

from functools import partial
from typing import Literal, TypeAlias

from tilewright.calls import ARRAY, Trace, View, intercepted, operation
from tilewright.calls.arrays import element_type
from tilewright.dtypes import Array, DType, f32, i8, u8
from tilewright.formats import INT8, Format
from tilewright.ir import ceil_div
from tilewright.kernels.quantize_blocks import QuantizeBlocks
from tilewright.kernels.quantize_lines import Encode, Factors, Measure
from tilewright.kernels.quantize_stepped import QuantizeStepped
from tilewright.kernels.rotation import Rotate
from tilewright.ops.factors import QUANTIZABLE, Codes

Per: TypeAlias = Literal["row", "column", "tensor"]


def to_codes(trace: Trace, x: View, per: Per, format: Format = INT8) -> Codes:
    """`quantize`, for arguments that have been checked. `per` decides the axis of the format's blocks and rotation."""
    axis = -2 if per == "column" else -1
    format = format.along(axis)
    if format.rotated:
        x = rotated(trace, x, axis)
    if per == "tensor" and format.offsets:
        flat = to_codes(trace, x.reshape((x.size,)), "row", format)
        scales, offsets = (part.reshape((1,) * x.ndim) for part in flat.parts[1:])
        return Codes(flat.codes.reshape(x.shape), scales, offsets, format)
    if format.stepped:
        return _stepped(trace, x, axis, format)
    if format.block or format.offsets:
        return _in_blocks(trace, x, axis, format)
    return Codes(*_in_lines(trace, x, per), None, format)


def rotated(trace: Trace, x: View, axis: int, inverse: bool = False) -> View:
    lines = x.swapaxes(axis, -1)
    out = trace.temporary(lines.shape, f32)
    trace.launch(Rotate(trace.isa, _type_of(x), inverse), x=lines, out=out)
    return out.swapaxes(axis, -1)


_rotated = operation(x=ARRAY)(rotated)


def rotated_array(x: Array, axis: int, *, inverse: bool = False) -> Array:
    """Computed at once, even while a program is being recorded."""
    result: Array = intercepted(None, partial(_rotated, x, axis, inverse))
    return result


def _type_of(x: View) -> DType:
    return element_type(x.dtype, "x", QUANTIZABLE)


def _is_transposed(x: View) -> bool:
    """Whether memory runs down the columns of its matrices."""
    return x.ndim > 1 and not x.has_dense_rows and x.shape[-2] > 1 and abs(x.strides[-2]) < abs(x.strides[-1])


def _in_lines(trace: Trace, x: View, per: Per) -> tuple[View, View]:
    """Codes, and a scale for each row or column, or for all."""
    dtype = _type_of(x)
    # Kernels run along the last axis, so that should be the one along which memory runs.
    is_flipped = _is_transposed(x)
    matrices = x.mT if is_flipped else x.with_axes(2)
    by_column = per == ("row" if is_flipped else "column")

    absmax = _measure(trace, matrices, dtype, by_column)
    if per == "tensor":
        absmax = _measure(trace, absmax.reshape((1, absmax.size)), f32, False).with_axes(absmax.ndim)
    scales, multipliers = (trace.temporary(absmax.shape, f32) for _ in range(2))
    factors = {"absmax": absmax, "scales": scales, "multipliers": multipliers}
    trace.launch(Factors(trace.isa), **{name: _flat(view) for name, view in factors.items()})
    codes = trace.temporary(matrices.shape, i8)
    trace.launch(Encode(trace.isa, dtype, by_column), x=matrices, multipliers=multipliers, codes=codes)

    scales = scales[..., None, :] if by_column else scales[..., None]
    if is_flipped:
        return codes.mT, scales.mT
    added = (0,) * (matrices.ndim - x.ndim)
    return codes[added] if added else codes, scales[added]


def _measure(trace: Trace, x: View, dtype: DType, by_column: bool) -> View:
    absmax = trace.temporary((*x.shape[:-2], x.shape[-1 if by_column else -2]), f32)
    trace.launch(Measure(trace.isa, dtype, by_column), x=x, absmax=absmax)
    return absmax


def _flat(dense: View) -> View:
    return dense.restrided((dense.size,), (dense.itemsize,))


def _stepped(trace: Trace, x: View, axis: int, format: Format) -> Codes:
    lines = x.swapaxes(axis, -1)
    codes = trace.temporary(lines.shape, i8)
    steps = trace.temporary(format.along(-1).blocks_in(lines.shape), u8)
    scales = trace.temporary((*lines.shape[:-1], 1), f32)
    trace.launch(QuantizeStepped(trace.isa, _type_of(x)), x=lines, codes=codes, steps=steps, scales=scales)
    return Codes(codes, scales, None, format, steps).mapped(lambda part: part.swapaxes(axis, -1))


def _in_blocks(trace: Trace, x: View, axis: int, format: Format) -> Codes:
    """With no blocks in the format, each whole line is one."""
    offsets = format.offsets is not None
    kernel = QuantizeBlocks(trace.isa, _type_of(x), format.nibbles, offsets)
    lines = x.swapaxes(axis, -1)
    block, length = format.block, lines.shape[-1]
    factors_shape = (*lines.shape[:-1], ceil_div(length, block) if block else 1)
    runs_across = _is_transposed(lines)  # the results lie in memory as `x` does

    def allocate(shape: tuple[int, ...], dtype: DType) -> View:
        if runs_across:
            return trace.temporary((*shape[:-2], shape[-1], shape[-2]), dtype).mT
        return trace.temporary(shape, dtype)

    values = {"x": lines, "codes": allocate(lines.shape, i8)}
    factors = {name: allocate(factors_shape, f32) for name in ("scales", "offsets")[: 1 + offsets]}
    whole = length // block if block else 0
    if block:
        _launch_whole_blocks(trace, kernel, values, factors, block, whole)
    if not block or length % block:
        rest = {name: view[..., whole * (block or 0) :] for name, view in values.items()}
        trace.launch(kernel, **rest, **{name: view[..., whole] for name, view in factors.items()})

    results = {name: view.swapaxes(axis, -1) for name, view in (values | factors).items()}
    return Codes(results["codes"], results["scales"], results.get("offsets"), format)


def _launch_whole_blocks(
    trace: Trace, kernel: QuantizeBlocks, values: dict[str, View], factors: dict[str, View], block: int, count: int
) -> None:
    values = {name: view.in_runs(count, block) for name, view in values.items()}
    factors = {name: view[..., :count] for name, view in factors.items()}
    # The kernel's lanes take neighbouring blocks of one line, or the same block of neighbouring lines.
    if values["x"].ndim > 2 and (count < 4 * kernel.lanes or not values["x"].has_dense_rows):
        values = {name: view.swapaxes(-3, -2) for name, view in values.items()}
        factors = {name: view.mT for name, view in factors.items()}
    trace.launch(kernel, **values, **factors)
