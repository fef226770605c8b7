"""The steps that a function took, in a form that can be taken again with other arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.calls import Trace
from tilewright.isa import Isa
from tilewright.programs.nests import mapped


@dataclass(frozen=True)
class Slot:
    """Stands for an argument or for an earlier step's result. They are numbered in that order."""

    number: int


@dataclass(frozen=True)
class Step:
    action: Callable[..., Any]  # of the trace and the operands
    operands: tuple[Any, ...]  # slots and constants
    isa: Isa

    def take(self, trace: Trace, values: Sequence[Any]) -> Any:
        trace.isa = self.isa
        return self.action(trace, *filled(self.operands, values))


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    result: Any = None

    def play(self, trace: Trace, arguments: Sequence[Any]) -> Any:
        values = list(arguments)
        for step in self.steps:
            values.append(step.take(trace, values))
        return self.result_among(values)

    def result_among(self, values: Sequence[Any]) -> Any:
        return filled(self.result, values)


def filled(nest: Any, values: Sequence[Any]) -> Any:
    return mapped(lambda leaf: values[leaf.number] if isinstance(leaf, Slot) else leaf, nest)
