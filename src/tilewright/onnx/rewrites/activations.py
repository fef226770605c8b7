"""GELU and SiLU, as exporters spell them out."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright.onnx.nets import Step, Value
from tilewright.onnx.operators.table import is_float
from tilewright.onnx.rewrites.rules import Before, either_way

_CUBIC = 0.044715


def gated_by_itself(step: Any, before: Before) -> list[Step] | None:
    """`x` times a function of `x`."""
    (y,) = step.outputs[:1]
    if step.operator not in ("Mul", "Div") or not is_float(y):
        return None
    before.note(step)
    for x in _parts(y, before, depth=2):
        number, values = before.factors(y, x)
        if len(values) == 2 and x in values and (name := _activation(number, x, values[values[0] is x], before)):
            return [Step("tilewright.Activate", [x], [y], {"activation": name}, step.name)]
    return None


def _parts(value: Value, before: Before, depth: int) -> Iterator[Value]:
    step = before.maker(value, "Mul", "Div") if depth else None
    for part in step.inputs if step else ():
        yield part
        yield from _parts(part, before, depth - 1)


def _activation(number: float, x: Value, gate: Value, before: Before) -> str | None:
    if number == 1 and (sigmoid := before.maker(gate, "Sigmoid")) and sigmoid.inputs[0] is x:
        return "silu"
    curve = before.maker(before.other_term(gate, 1.0), "Erf", "Tanh") if number == 0.5 else None
    if curve is None:
        return None
    slope, values = before.factors(curve.inputs[0], x)
    if curve.operator == "Erf":
        return "gelu" if values == [x] and _is_near(slope, math.sqrt(0.5), x) else None
    return "gelu_tanh" if _is_near(slope, math.sqrt(2 / math.pi), x) and _is_cubic(values, x, before) else None


def _is_cubic(values: list[Value], x: Value, before: Before) -> bool:
    """Whether their product is `x + c * x**3`, or `x * (1 + c * x**2)`."""
    if len(values) == 1:
        terms, power = [term for own, term in either_way(before.maker(values[0], "Add")) if own is x], 3
    else:
        terms, power = [before.other_term(values[values[0] is x], 1.0)] if len(values) == 2 and x in values else [], 2
    products = (before.factors(term, x) for term in terms if term)
    return any(found == [x] * power and _is_near(number, _CUBIC, x) for number, found in products)


def _is_near(number: float, exact: float, x: Value) -> bool:
    """To a rounding or two in the type of `x`."""
    return math.isclose(number, exact, rel_tol=2 * float(np.spacing(x.dtype.type(1))))


RULES = [gated_by_itself]
