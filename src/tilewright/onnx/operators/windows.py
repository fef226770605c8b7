"""Convolution, pooling and resizing. ONNX puts channels first and our kernels last, and a transpose is only a view."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tilewright import nn
from tilewright.dtypes import BYTES, FLOATS
from tilewright.onnx.nets import Step
from tilewright.onnx.operators.elementwise import widened
from tilewright.onnx.operators.table import Known, Tensor, operator
from tilewright.programs.lengths import as_numbers

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = Sequence[int]

_PADDINGS = {"VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def channels_last(x: Tensor) -> Tensor:
    return np.moveaxis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return np.moveaxis(x, -1, 1)


def geometry(auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> dict[str, Any]:
    if len(pads) % 2:
        raise ValueError(f"pads is {pads}; it must have two numbers for each axis")
    pairs = tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    padding = _PADDINGS.get(auto_pad, pairs or 0)
    return {"padding": padding, "stride": tuple(strides) or 1, "dilation": tuple(dilations) or 1}


def in_three_axes(weights: int) -> Callable[[Step], str | None]:
    """`weights` is the place of that input."""

    def refuses(step: Step) -> str | None:
        counts = [len(step.attributes.get(name, ())) for name in ("kernel_shape", "strides", "dilations")]
        axes = max(*counts, np.ndim(step.constant(weights)) - 2, *(x.ndim - 2 for x in step.inputs if x))
        return f"in {axes} axes of space" if axes > 2 else None

    return refuses


@operator(types=FLOATS, refuses=in_three_axes(1))
def Conv(
    x: Tensor,
    weights: Any,
    bias: Tensor = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
) -> Tensor:
    options = geometry(auto_pad, pads, strides, dilations)
    return channels_first(nn.conv(channels_last(x), weights, bias, groups=group, **options))


@operator(types=FLOATS, refuses=in_three_axes(1))
def ConvTranspose(
    x: Tensor,
    weights: Any,
    bias: Tensor = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    axes = x.ndim - 2
    options = geometry(auto_pad, pads, strides, dilations)
    extra = list(output_padding or [0] * axes)
    if output_shape or auto_pad.startswith("SAME"):
        options["padding"] = []
        for axis, (stride, dilation) in enumerate(zip(strides or [1] * axes, dilations or [1] * axes, strict=True)):
            span = as_numbers((weights.shape[2 + axis] - 1) * dilation + 1) + extra[axis]
            if output_shape:
                surplus = span + (int(x.shape[2 + axis]) - 1) * stride - output_shape[axis - axes]
            else:
                surplus = span - stride
            before = max(surplus // 2 if auto_pad == "SAME_UPPER" else surplus - surplus // 2, 0)
            options["padding"].append((before, max(surplus - before, 0)))
            extra[axis] += max(before - surplus, 0)
    y = nn.conv_transpose(channels_last(x), weights, bias, groups=group, output_padding=tuple(extra), **options)
    return channels_first(y)


def _axis_by_axis(function: Callable[[Tensor, int], Tensor], x: Tensor, axes: Sequence[int]) -> Tensor:
    """For work that separates. `function` takes a signal of (batch, length, channels), and the number of its axis."""
    for axis in axes:
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        signal = function(x.reshape(math.prod(before), length, math.prod(after)), axis)
        x = signal.reshape([*before, signal.shape[1], *after])
    return x


def _pool(pool: Callable[..., Tensor], x: Tensor, window: Ints, shared: dict[str, Any], **options: Any) -> Tensor:
    if len(window) <= 2:
        return channels_first(pool(channels_last(x), tuple(window), **shared, **options))

    def along(signal: Tensor, axis: int) -> Tensor:
        own = {name: given[axis - 1 : axis] if isinstance(given, tuple) else given for name, given in shared.items()}
        return pool(signal, window[axis - 1], **own, **options)

    return channels_first(_axis_by_axis(along, channels_last(x), range(1, len(window) + 1)))


@operator(types=(*FLOATS, *BYTES), most_outputs=1)
def MaxPool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Tensor:
    shared = geometry(auto_pad, pads, strides, dilations)
    return _pool(nn.max_pool, x, kernel_shape, shared, ceil_mode=bool(ceil_mode) and auto_pad == "NOTSET")


@operator(types=FLOATS)
def AveragePool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    options = {"ceil_mode": bool(ceil_mode) and auto_pad == "NOTSET", "count_padding": bool(count_include_pad)}
    return _pool(nn.avg_pool, x, kernel_shape, geometry(auto_pad, pads, strides, dilations), **options)


def _over_space(function: Callable[..., Tensor], x: Tensor) -> Tensor:
    return channels_first(function(channels_last(x), tuple(range(1, x.ndim - 1)), keepdims=True))


@operator()
def GlobalAveragePool(x: Tensor) -> Tensor:
    return _over_space(np.mean, x)


@operator()
def GlobalMaxPool(x: Tensor) -> Tensor:
    return _over_space(np.max, x)


@operator()
def GlobalLpPool(x: Tensor, *, p: int = 2) -> Tensor:
    return _over_space(np.sum, abs(widened(x)) ** p) ** (1 / p)


def _of_integers(step: Step) -> str | None:
    is_exact = step.attributes.get("mode", "nearest") == "nearest"
    return "of integers, other than by the nearest" if step.outputs[0].dtype.kind in "iu" and not is_exact else None


@operator(types=(*FLOATS, *BYTES), refuses=_of_integers)
def Resize(
    x: Tensor,
    roi: Known = None,
    scales: Known = None,
    sizes: Known = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
    ] = "half_pixel",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Ints = (),
    opset: int,
) -> Tensor:
    if opset < 11:  # it had no roi, and one way to map coordinates
        scales, coordinate_transformation_mode, nearest_mode = roi, "asymmetric", "floor"
        shrinking = [min(scale, 1.0) for scale in as_numbers(roi)]
        if mode == "nearest" and min(shrinking, default=1) < 1:  # those axes round up
            x = Resize(x, None, shrinking, coordinate_transformation_mode="asymmetric", nearest_mode="ceil", opset=11)
            scales = [max(scale, 1.0) for scale in as_numbers(roi)]
    options: dict[str, Any] = {
        "mode": mode,
        "coordinates": coordinate_transformation_mode,
        "rounding": nearest_mode,
        "cubic_a": cubic_coeff_a,
        "exclude_outside": bool(exclude_outside),
        "antialias": bool(antialias) and mode != "nearest",
    }
    given, same = (sizes, list(x.shape)) if sizes else (as_numbers(scales), [1.0] * x.ndim)
    wanted = same.copy()
    for axis, number in zip(axes or range(x.ndim), given, strict=True):
        wanted[axis] = number

    def resized(image: Tensor, numbers: Any) -> Tensor:
        return nn.resize(image, numbers, **options) if sizes else nn.resize(image, scale=numbers, **options)

    if x.ndim in (3, 4) and wanted[:2] == same[:2]:
        return channels_first(resized(channels_last(x), tuple(wanted[2:])))
    changed = [axis for axis in range(x.ndim) if wanted[axis] != same[axis]]
    return _axis_by_axis(lambda signal, axis: resized(signal, wanted[axis]), x, changed)


@operator(types=(*FLOATS, *BYTES), refuses=_of_integers)
def Upsample(x: Tensor, scales: Known, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    return Resize(x, scales, mode=mode, opset=10)
