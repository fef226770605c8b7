"""Runs a function once, and notes each of its steps on a tape."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.calls import ARRAY, BITS, INTEGER, OPERAND, OUTPUT, REAL, Composite, Kind, Source, Trace, View
from tilewright.calls.control import current_isa
from tilewright.calls.kinds import OPTION
from tilewright.calls.operation import Callee, Operation, bind, intercepted, rebuilt
from tilewright.calls.symbols import is_constant
from tilewright.programs.nests import is_sequence, leaves, mapped
from tilewright.programs.tape import Slot, Step, Tape
from tilewright.programs.values import Recorded, RecordedArray, RecordedObject

# What may stand for each of the common kinds of argument. Any other kind takes whatever its lowering does.
_STAND_INS: dict[Callable[..., Any], tuple[type, ...]] = {
    **dict.fromkeys((ARRAY.convert, BITS.convert, OUTPUT.convert), (RecordedArray,)),
    OPERAND.convert: (RecordedArray, RecordedObject),
    OPTION.convert: (RecordedObject,),
    INTEGER.convert: (Recorded,),
    REAL.convert: (),
}


class Recording:
    """Each step is taken on `trace` as it is noted, so that an error is raised at the function's own line."""

    def __init__(self, trace: Trace, arguments: Sequence[Any]) -> None:
        self.trace = trace
        self.tape = Tape()
        self.values = list(arguments)
        self._is_open = True

    def record(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Tape:
        """`arguments` have slots where they have values that may change."""
        try:
            result = intercepted(self._intercept, partial(function, *mapped(self._wrapped, arguments)))
            self.tape.result = mapped(self._unwrapped, result)
        finally:
            self._is_open = False
        return self.tape

    def take(self, action: Callable[..., Any], *operands: Any) -> Any:
        return self._seen(self._note(action, mapped(self._unwrapped, operands)))

    def _note(self, action: Callable[..., Any], operands: tuple[Any, ...]) -> Slot:
        step = Step(action, operands, current_isa())
        value = intercepted(None, partial(step.take, self.trace, self.values))  # a lowering may run operations too
        self.values.append(value)
        self.tape.steps.append(step)
        return Slot(len(self.values) - 1)

    def _seen(self, slot: Slot) -> Any:
        """What the function gets for a step's result."""
        value = self.values[slot.number]
        if is_sequence(value):
            items = [self._seen(self._note(_get_item, (slot, place))) for place in range(len(value))]
            return rebuilt(value, items)
        return self._wrapped(slot) if varies(value) else value

    def _wrapped(self, leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        value = self.values[leaf.number]
        if isinstance(value, View):
            return RecordedArray(self, leaf)
        return (RecordedObject if isinstance(value, Composite) else Recorded)(self, leaf)

    def _unwrapped(self, leaf: Any) -> Any:
        if not isinstance(leaf, Recorded):
            return leaf
        if leaf._recording is not self or not self._is_open:
            raise TypeError("a recorded value was kept from the tw.program that made it; return it instead")
        return leaf._slot

    def _intercept(self, callee: Callee, args: tuple[Any, ...]) -> Any:
        if not isinstance(callee, Operation):
            return callee.function(*args)  # type: ignore[attr-defined]  # a program in a program is written out
        operands = [_checked(given, name, kind) for given, (name, kind) in zip(args, callee.parameters, strict=True)]
        return self.take(partial(_apply, callee), *operands)


def varies(value: object) -> bool:
    return isinstance(value, View | Composite) or not is_constant(value)


def _checked(given: Any, name: str, kind: Kind) -> Any:
    """A recorded argument as it is, and a constant one in the form that its operation reads."""
    if recorded := [leaf for leaf in leaves(given) if isinstance(leaf, Recorded)]:
        if kind.convert in _STAND_INS and type(given) not in _STAND_INS[kind.convert]:
            raise TypeError(f"{name} cannot be {recorded[0]!r} in a tw.program")
        return given
    if given is None and kind.is_optional:
        return None
    if isinstance(given, np.ndarray) and not given.dtype.isnative and kind.convert is not BITS.convert:
        raise TypeError(f"{name} has its bytes swapped, so a tw.program could hold only a copy of it")
    return kind.convert(given, name)


def _apply(operation: Operation, trace: Trace, *operands: Any) -> Any:
    values = [
        operand if any(map(varies, leaves(operand))) else bind(Source(trace, operand), kind)
        for operand, (_, kind) in zip(operands, operation.parameters, strict=True)
    ]
    return operation.apply(trace, values)


def _get_item(trace: Trace, items: Sequence[Any], place: int) -> Any:
    return items[place]
