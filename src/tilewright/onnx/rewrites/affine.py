"""Layers with constant weights take in what scales or shifts each of their outputs, such as a batch norm."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.calls.views import broadcasts_to
from tilewright.dtypes import Array
from tilewright.onnx.nets import Step, Value
from tilewright.onnx.operators.table import is_float
from tilewright.onnx.rewrites.rules import Before, either_way

LINEAR = "tilewright.Linear"
CONVOLUTIONS = ("Conv", "ConvTranspose")


def is_plain_gemm(step: Step) -> bool:
    """Whether it is `a @ b + c` or `a @ b.T + c`."""
    attributes = step.attributes
    return attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 and not attributes.get("transA")


def linear(step: Any, before: Before) -> list[Step] | None:
    weights = step.constant(1) if step.operator in ("MatMul", "Gemm") and is_plain_gemm(step) else None
    if weights is None or weights.ndim != 2 or not is_float(weights):
        return None
    weights = weights.T if step.attributes.get("transB") else weights
    if step.has(2) and np.shape(step.constant(2)) != weights.shape[1:]:
        return None
    inputs = [step.inputs[0], Value.of(weights) if step.attributes.get("transB") else step.inputs[1], *step.inputs[2:]]
    return [Step(LINEAR, inputs, step.outputs, {"result": weights.dtype}, step.name)]


def scale_or_shift(step: Any, before: Before) -> list[Step] | None:
    for y, other in either_way(step if step.operator in ("Add", "Mul") else None):
        layer = _layer(y, before, LINEAR, *CONVOLUTIONS) if step.operator == "Add" else _layer(y, before, *CONVOLUTIONS)
        numbers = _by_output(other.constant, layer) if layer and other.constant is not None else None
        if numbers is not None:
            return _folded(layer, step, None, numbers) if step.operator == "Add" else _folded(layer, step, numbers, 0)
    return None


def batch_norm(step: Any, before: Before) -> list[Step] | None:
    layer = _layer(step.inputs[0], before, *CONVOLUTIONS) if step.operator == "BatchNormalization" else None
    if not layer or any(np.shape(x.constant) != (_outputs_of(layer),) for x in step.inputs[1:]):
        return None
    weight, bias, mean, variance = (x.constant.astype(np.float64) for x in step.inputs[1:])
    with np.errstate(all="ignore"):
        scales = weight / np.sqrt(variance + step.attributes.get("epsilon", 1e-5))
        return _folded(layer, step, scales, bias - mean * scales)


def _layer(y: Value, before: Before, *operators: str) -> Any:
    """The one that gives `y`, if its parameters are constants that fit each other."""
    layer = before.sole_maker(y, *operators)
    if not layer or np.ndim(layer.constant(1)) < 2 or not is_float(y):
        return None
    groups = layer.attributes.get("group", 1)
    has_groups = groups > 0 and len(layer.constant(1)) % groups == 0 and layer.constant(1).size
    return layer if has_groups and (not layer.has(2) or np.shape(layer.constant(2)) == (_outputs_of(layer),)) else None


def _outputs_of(layer: Step) -> int:
    shape = layer.constant(1).shape
    return int(shape[0] if layer.operator == "Conv" else shape[1] * layer.attributes.get("group", 1))


def _by_output(x: Array, layer: Step) -> Array | None:
    """A number for each of the layer's outputs, if broadcasting `x` to its result comes to that."""
    outputs = _outputs_of(layer)
    fitting = (outputs,) if layer.operator == LINEAR else (1, outputs, *[1] * (layer.constant(1).ndim - 2))
    return np.broadcast_to(x.ravel(), outputs).astype(np.float64) if broadcasts_to(x.shape, fitting) else None


def _folded(layer: Step, step: Step, scales: Array | None, shifts: Any) -> list[Step] | None:
    weights, bias = layer.inputs[1], layer.constant(2).astype(np.float64) if layer.has(2) else 0.0
    if scales is not None:
        own, groups = layer.constant(1), layer.attributes.get("group", 1)
        if own.dtype == np.float16:  # a weight below 6e-5 would lose digits
            return None
        grouped = own.reshape(groups, len(own) // groups, own.shape[1], -1)
        spread = scales.reshape((groups, -1, 1, 1) if layer.operator == "Conv" else (groups, 1, -1, 1))
        with np.errstate(all="ignore"):
            scaled, bias = (grouped * spread).astype(own.dtype).reshape(own.shape), bias * scales
        if not np.isfinite(scaled).all():
            return None
        weights = Value.of(scaled)
    bias = Value.of((bias + shifts).astype(np.float32))
    return [replace(layer, inputs=[layer.inputs[0], weights, bias], outputs=step.outputs)]


RULES = [linear, scale_or_shift, batch_norm]
