"""Attention, as exporters spell it out: `softmax(q @ keys * scale + bias) @ v`."""

from typing import Any, NamedTuple

import numpy as np

from tilewright.onnx.nets import Step, Value
from tilewright.onnx.operators.table import is_float
from tilewright.onnx.rewrites.rules import Before, either_way, number_in

ATTENTION = "tilewright.Attention"

_MASKS = -1e30  # adding a score to a number below this leaves that number, so to add it is to put it in its place
_MOST_BIASES = 4


class _Scores(NamedTuple):
    q: Value
    keys: Value
    scale: float
    bias: Value | None = None
    steps: tuple[Step, ...] = ()  # which make the bias

    def with_bias(self, operator: str, inputs: list[Any]) -> "_Scores":
        bias = Value("", self.q.dtype)
        return self._replace(bias=bias, steps=(*self.steps, Step(operator, inputs, [bias])))


def attention(step: Any, before: Before) -> list[Step] | None:
    if step.operator != "MatMul" or not is_float(step.outputs[0]):
        return None
    softmax = _softmax(step.inputs[0], before)
    scores = softmax and _scores(softmax.inputs[0], before, _MOST_BIASES)
    if not scores:
        return None
    inputs = [scores.q, scores.keys, step.inputs[1], scores.bias]
    drops_nans = softmax.outputs[0] is not step.inputs[0]
    attributes = {"scale": scores.scale, "softmax": softmax.attributes, "drops_nans": drops_nans}
    return [*scores.steps, Step(ATTENTION, inputs, step.outputs, attributes, step.name)]


def _softmax(weights: Value, before: Before) -> Any:
    """PyTorch turns the NaNs of a query that sees no key into zeros, as our kernel does."""
    if where := before.sole_maker(weights, "Where"):
        test, zero, kept = where.inputs
        is_nan = before.maker(test, "IsNaN")
        is_guard = is_nan and is_nan.inputs[0] is kept and number_in(zero, most_axes=1) == 0
        return before.sole_maker(kept, "Softmax", readers=2) if is_guard else None
    return before.sole_maker(weights, "Softmax")


def _scores(value: Value, before: Before, biases: int) -> _Scores | None:
    for inner, bias in either_way(before.sole_maker(value, "Add") if biases else None):
        if scores := _scores(inner, before, biases - 1):
            return scores.with_bias("Add", [scores.bias, bias]) if scores.bias else scores._replace(bias=bias)
    if biases and (where := before.sole_maker(value, "Where")):
        for kept, filler in ((1, 2), (2, 1)):
            is_mask = (number_in(where.inputs[filler], most_axes=1) or 0) < _MASKS
            if is_mask and (scores := _scores(where.inputs[kept], before, biases - 1)):
                inputs = list(where.inputs)
                inputs[kept] = scores.bias or Value.of(np.zeros((), value.dtype))
                return scores.with_bias("Where", inputs)
    scale, value = _scaled(value, before)
    if not (product := before.sole_maker(value, "MatMul")):
        return None
    (q_scale, q), (key_scale, keys) = (_scaled(x, before) for x in product.inputs)
    scale *= q_scale * key_scale
    return _Scores(q, keys, scale) if 1e-30 < abs(scale) < 1e30 else None


def _scaled(value: Value, before: Before) -> tuple[float, Value]:
    """As a number times another value."""
    step = before.sole_maker(value, "Mul", "Div")
    for x, factor in either_way(step):
        number = number_in(factor, most_axes=1)
        if number and (step.operator == "Mul" or x is step.inputs[0]):
            return number if step.operator == "Mul" else 1 / number, x
    return 1.0, value


RULES = [attention]
