"""`DequantizeLinear` and `QuantizeLinear` round an operator become its kernel on codes."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.dtypes import Array, u8
from tilewright.formats import longest_k
from tilewright.onnx.nets import Step, Value
from tilewright.onnx.rewrites.affine import is_plain_gemm
from tilewright.onnx.rewrites.rules import Before

_BYTES = (np.int8, np.uint8)
_PICKING = ("MaxPool", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather")  # no new values


def _coding(step: Any, codes: Value, axis: int | None = None) -> list[Value] | None:
    """The scale and the zero point of a step, if they are constants: one for all, or one for each place on `axis`."""
    scale = step.constant(1)
    zero = step.constant(2) if step.has(2) else np.zeros((), codes.dtype)
    if scale is None or zero is None or codes.dtype not in _BYTES or step.attributes.get("block_size"):
        return None
    if scale.dtype != np.float32 or not (np.isfinite(scale) & (scale > 0)).all():
        return None
    if scale.size == zero.size == 1:
        return [Value.of(scale.reshape(())), Value.of(zero.reshape(()))]
    is_along = axis is not None and step.attributes.get("axis", 1) in (axis, axis - codes.constant.ndim)
    return [Value.of(scale), Value.of(zero)] if is_along and scale.shape == codes.constant.shape[axis:][:1] else None


def _codes(value: Value, before: Before, axis: int | None = None) -> list[Value] | None:
    """The codes that it was dequantized from, their scale and their zero point. With an axis, they are weights."""
    step = before.maker(value, "DequantizeLinear") if value.dtype == np.float32 else None
    if step is None or (axis is not None and np.ndim(step.constant(0)) < 2):
        return None
    coding = _coding(step, step.inputs[0], axis)
    return coding and [step.inputs[0], *coding]


def layer(step: Any, before: Before) -> list[Step] | None:
    """A product or a convolution of codes, whose result is in floats so far."""
    if step.operator not in ("Conv", "MatMul", "Gemm") or not is_plain_gemm(step):
        return None
    is_conv = step.operator == "Conv"
    axis = 0 if is_conv or step.attributes.get("transB") else 1  # that of the outputs
    x, weights = _codes(step.inputs[0], before), _codes(step.inputs[1], before, axis)
    if not x or not weights:
        return None
    codes = weights[0].constant
    if (codes.ndim != 2 and not is_conv) or not 0 < codes.size <= longest_k(u8, u8) * codes.shape[axis]:
        return None
    if not is_conv and axis == 0:
        weights[0] = Value.of(codes.T)
    scales = x[1].constant * weights[1].constant
    bias = (
        _integer_bias(step.inputs[2], before, scales, _largest_sums(codes, weights[2], axis)) if step.has(2) else None
    )
    attributes = (step.attributes if is_conv else {}) | {"result": np.dtype(np.float32)}
    operator = "QLinearConv" if is_conv else "QLinearMatMul"
    product = Step(operator, [*x, *weights, None, None, bias], step.outputs, attributes, step.name)
    if bias or not step.has(2):
        return [product]
    sums, spread = Value("", np.dtype(np.float32)), Value("", np.dtype(np.float32))
    axes = list(range(1, codes.ndim - 1))  # those of space
    return [
        replace(product, outputs=[sums]),
        Step("Unsqueeze", [step.inputs[2]], [spread], {"axes": axes}, step.name),
        Step("Add", [sums, spread], step.outputs, {}, step.name),
    ]


def _largest_sums(weights: Array, zero: Value, axis: int) -> Array:
    """For each output, which lie along that axis."""
    by_output = np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)
    return np.asarray(255 * abs(by_output.T - zero.constant.astype(np.int16)).sum(0, np.int64))


def _integer_bias(value: Value, before: Before, scales: Any, largest_sums: Array) -> Value | None:
    """Its codes, if they have the scales of the sums, and leave room for them in int32."""
    step = before.maker(value, "DequantizeLinear")
    if not step or any(x.constant is None for x in step.inputs if x) or np.any(step.constant(2)):
        return None
    codes, own = step.constant(0), step.constant(1)
    fits = codes.dtype == np.int32 and codes.shape == largest_sums.shape and own.shape in ((), (1,), codes.shape)
    has_room = fits and (abs(codes.astype(np.int64)) + largest_sums < 2**31).all()
    return step.inputs[0] if has_room and np.allclose(own, scales, rtol=1e-6, atol=0) else None


def requantizing(step: Any, before: Before) -> list[Step] | None:
    """Codes that come from codes."""
    coding = _coding(step, step.outputs[0]) if step.operator == "QuantizeLinear" else None
    if not coding:
        return None
    x, dtype = step.inputs[0], step.outputs[0].dtype
    if (relu := before.sole_maker(x, "Relu")) and coding[1].constant == np.iinfo(dtype).min:  # saturating does that
        x = relu.inputs[0]
    if product := before.sole_maker(x, "QLinearConv", "QLinearMatMul"):
        inputs = [*product.inputs[:6], *coding, product.inputs[8]]
        return [
            replace(product, inputs=inputs, outputs=step.outputs, attributes=product.attributes | {"result": dtype})
        ]
    picking: Any = before.sole_maker(x, *_PICKING) or Step("Identity", [x], [x])
    codes = _codes(picking.inputs[0], before)
    if (
        codes
        and codes[0].dtype == dtype
        and all(a.constant == b.constant for a, b in zip(codes[1:], coding, strict=True))
    ):
        return [replace(picking, inputs=[codes[0], *picking.inputs[1:]], outputs=step.outputs)]
    return None


RULES = [layer, requantizing]
