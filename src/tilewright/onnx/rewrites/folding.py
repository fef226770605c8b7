"""Works constants out, and drops steps that change nothing, repeat another, or are never read."""

from collections.abc import Container, Hashable
from dataclasses import replace

from tilewright.onnx.nets import Net, Step, Value
from tilewright.onnx.operators import OPERATORS
from tilewright.onnx.steps import MOST_LENGTHS, take


def fold(net: Net, spared: Container[str] = ()) -> None:
    _fold(net, spared, {}, is_branch=False)
    drop_dead_steps(net)


def drop_dead_steps(net: Net) -> None:
    needed, kept = set(net.outputs), []
    for step in reversed(net.steps):
        if not needed.isdisjoint(step.outputs):
            for subnet in step.subnets:
                drop_dead_steps(subnet)
            needed.update(step.reads)
            kept.append(step)
    net.steps = kept[::-1]


def _fold(net: Net, spared: Container[str], same: dict[Value, Value], is_branch: bool) -> None:
    """`same` has what stands for each value whose step is gone."""
    earlier: dict[Hashable, Step] = {}
    steps = []
    for step in net.steps:
        step = replace(step, inputs=[value and same.get(value, value) for value in step.inputs])
        for subnet in step.subnets:
            _fold(subnet, spared, same, is_branch=True)
        if step.subnets or OPERATORS[step.operator].is_random:
            steps.append(step)
        elif (source := _unchanged(step)) is not None:
            same[step.outputs[0]] = source
        elif step.operator not in spared and _is_worked_out(step, is_branch):
            continue
        elif (first := earlier.setdefault(_key_of(step), step)) is step:
            steps.append(step)
        else:
            same.update(zip(step.outputs, first.outputs, strict=True))
    net.steps, net.outputs = steps, [same.get(value, value) for value in net.outputs]


def _unchanged(step: Step) -> Value | None:
    """The input, if that is the result."""
    is_copy = step.operator in ("Identity", "Dropout", "Cast", "CastLike") and len(step.outputs) == 1
    x = step.inputs[0] if is_copy else None
    return x if x and x.dtype == step.outputs[0].dtype else None


def _is_worked_out(step: Step, is_branch: bool) -> bool:
    inputs = [step.inputs[0]] * 2 if step.operator == "CastLike" else step.inputs  # its second gives only a type
    if any(value and value.constant is None for value in inputs):
        return False
    try:
        results = take(step, [value and value.constant for value in inputs])
    except ValueError:
        if is_branch:  # which may never be taken
            return False
        raise
    for value, result in zip(step.outputs, results, strict=True):
        value.constant = result
    return True


def _key_of(step: Step) -> Hashable:
    attributes = [(name, x.tobytes() if hasattr(x, "tobytes") else repr(x)) for name, x in step.attributes.items()]
    return step.operator, *map(_identity, step.inputs), *attributes, *(value.dtype for value in step.outputs)


def _identity(value: Value | None) -> Hashable:
    x = value.constant if value else None
    return value if x is None or x.size > MOST_LENGTHS else (x.dtype, x.shape, x.tobytes())
