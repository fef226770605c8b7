"""A *rule* looks back from one step, and gives other steps that have the same results, or None.

It removes nothing. So a value inside its pattern that is read elsewhere too is still computed.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tilewright.onnx.nets import Net, Step, Value
from tilewright.onnx.rewrites.folding import drop_dead_steps

_DEEPEST_PRODUCT = 4


class Before:
    """The steps before the one that a rule looks at."""

    def __init__(self, net: Net) -> None:
        self._makers: dict[Value, Step] = {}
        self._reads = Counter([*net.outputs, *(value for step in net.steps for value in set(step.reads))])

    def note(self, step: Step) -> None:
        self._makers.update(dict.fromkeys(step.outputs, step))

    def maker(self, value: Any, *operators: str) -> Any:
        """The step whose first result it is, if that has one of these operators."""
        step = self._makers.get(value)
        return step if step and step.operator in operators and step.outputs[0] is value else None

    def sole_maker(self, value: Any, *operators: str, readers: int = 1) -> Any:
        """The same, if nothing else reads the value. A rule that repeats costly work asks for this."""
        return self.maker(value, *operators) if self._reads[value] <= readers else None

    def factors(self, value: Value, whole: Value | None = None, depth: int = 0) -> tuple[float, list[Value]]:
        """As a number times other values, however the product was grouped. `whole` is not taken apart."""
        if (number := number_in(value)) is not None:
            return number, []
        step = None if value is whole or depth > _DEEPEST_PRODUCT else self.maker(value, "Mul", "Div", "Pow")
        if step is None:
            return 1.0, [value]
        (number, values), last = self.factors(step.inputs[0], whole, depth + 1), number_in(step.inputs[1])
        if step.operator == "Mul":
            other, others = self.factors(step.inputs[1], whole, depth + 1)
            return number * other, values + others
        if step.operator == "Div" and last:
            return number / last, values
        if step.operator == "Pow" and last in (2, 3) and number == 1:
            return number, values * int(last)
        return 1.0, [value]

    def other_term(self, value: Value, number: float) -> Value | None:
        """The x of `x + number`."""
        return next((x for x, y in either_way(self.maker(value, "Add")) if number_in(y) == number), None)


Rule: TypeAlias = Callable[[Any, Before], Sequence[Step] | None]


def apply_rules(net: Net, rules: Sequence[Rule]) -> None:
    for each in net.all_nets():
        before, steps = Before(each), []
        for step in each.steps:
            for new in next(filter(None, (rule(step, before) for rule in rules)), [step]):
                before.note(new)
                steps.append(new)
        each.steps = steps
    drop_dead_steps(net)


def either_way(step: Step | None) -> Iterator[tuple[Any, Any]]:
    """The inputs of a sum or a product, in both orders."""
    if step:
        first, second = step.inputs
        yield from ((first, second), (second, first))


def number_in(value: Value | None, most_axes: int = 0) -> float | None:
    """That of a float constant. With more axes, it might give its result more too."""
    x = value.constant if value else None
    is_number = x is not None and x.size == 1 and x.ndim <= most_axes and x.dtype.kind not in "iub"
    return float(x.item()) if is_number and x is not None else None
