"""Layer norms and RMS norms, as exporters spell them out."""

from dataclasses import replace
from typing import Any

from tilewright.onnx.nets import Step, Value
from tilewright.onnx.rewrites.rules import Before, either_way, number_in

NORM = "tilewright.Norm"


def spelled_out(step: Any, before: Before) -> list[Step] | None:
    """`d / sqrt(mean(d ** 2) + epsilon)`, where d is x or `x - mean(x)`."""
    for deviations, root in _quotients(step, before):
        sqrt = before.maker(root, "Sqrt")
        for variance, last in either_way(before.maker(sqrt and sqrt.inputs[0], "Add")):
            (squares, axes), epsilon = _mean(variance, before), number_in(last, most_axes=1)
            if axes and epsilon is not None and before.factors(squares, deviations) == (1, [deviations] * 2):
                difference = before.maker(deviations, "Sub")
                x = difference and difference.inputs[0]
                centers = bool(difference) and _mean(difference.inputs[1], before) == (x, axes)
                attributes = {"axes": axes, "epsilon": epsilon, "centers": centers}
                return [Step(NORM, [x if centers else deviations], step.outputs, attributes, step.name)]
    return None


def _quotients(step: Any, before: Before) -> list[tuple[Value, Value]]:
    """Each way to read the step as one value over another."""
    if step.operator != "Mul":
        return [step.inputs] if step.operator == "Div" else []
    inverses = [(x, before.maker(y, "Reciprocal", "Div")) for x, y in either_way(step)]
    return [(x, by.inputs[-1]) for x, by in inverses if by and (len(by.inputs) == 1 or number_in(by.inputs[0]) == 1)]


def _mean(value: Value, before: Before) -> tuple[Any, tuple[int, ...]]:
    """What it is the mean of, and along which axes. With none, it is no such mean."""
    step = before.maker(value, "ReduceMean")
    if step is None or not step.attributes.get("keepdims", 1):
        return None, ()
    axes = step.attributes.get("axes", ()) if step.constant(1) is None else step.constant(1).ravel().tolist()
    return step.inputs[0], tuple(axes)


def with_parameters(step: Any, before: Before) -> list[Step] | None:
    """A norm takes in the weight that multiplies it, and then the bias."""
    given = {"Mul": 1, "Add": 2}.get(step.operator)
    for y, parameter in either_way(step if given else None):
        norm = before.sole_maker(y, NORM)
        if norm and len(norm.inputs) == given and parameter.constant is not None and parameter.constant.ndim == 1:
            return [replace(norm, inputs=[*norm.inputs, parameter], outputs=step.outputs)]
    return None


RULES = [spelled_out, with_parameters]
