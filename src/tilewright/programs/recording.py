"""Runs a function once, and makes a node of each of its steps."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.calls import ARRAY, BITS, INTEGER, OPERAND, OUTPUT, REAL, Bindable, Composite, Kind, Trace, View
from tilewright.calls.kinds import OPTION
from tilewright.calls.operation import Callee, Operation, intercepted, rebuilt
from tilewright.calls.symbols import is_constant
from tilewright.dtypes import BY_NAME
from tilewright.graph import Builder, Graph, Node, Operator
from tilewright.graph.nests import holds, is_sequence, mapped
from tilewright.graph.operators import COPY, GUARD, of_operation, of_python
from tilewright.ops.factors import Codes, Prepacked
from tilewright.ops.operand import Operand
from tilewright.programs.arrays import RecordedArray
from tilewright.programs.held import HeldArrays
from tilewright.programs.lengths import Length, as_numbers
from tilewright.programs.values import Recorded, RecordedObject

# What may stand for each of the common kinds of argument. Any other kind takes whatever its lowering does.
_STAND_INS: dict[Callable[..., Any], tuple[type, ...]] = {
    **dict.fromkeys((ARRAY.convert, BITS.convert, OUTPUT.convert), (RecordedArray,)),
    OPERAND.convert: (RecordedArray, RecordedObject),
    OPTION.convert: (RecordedObject,),
    INTEGER.convert: (Length,),
    REAL.convert: (),
}


class Recording:
    def __init__(self, trace: Trace, values: Sequence[Any]) -> None:
        self._builder = Builder(trace, values)
        self._held = HeldArrays()
        self.is_open = True

    def record(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Graph:
        """`arguments` have the `values` in them, as they were given to the constructor."""
        graph = self._builder.graph
        stand_ins = {id(self._builder.values[node]): self._seen(node) for node in graph.arguments}
        try:
            given = mapped(lambda leaf: stand_ins.get(id(leaf), leaf), arguments)
            graph.result = mapped(self._returned, intercepted(self._intercept, partial(function, *given)))
            self._held.require_unchanged()
        finally:
            self.is_open = False
            self._builder.values.clear()  # a value that the function kept must not keep the call's arrays
            self._held.clear()
        return graph

    def take(self, operator: Operator, *operands: Any) -> Any:
        """Add a node, and give what the function gets for it."""
        self._held.note(operands)
        return self._seen(self._builder.add(operator, *mapped(self._unwrapped, operands)))

    def guard(self, length: Length | Node, expected: Any) -> Any:
        """The graph then holds only for calls in which the length, or the comparison, is as expected."""
        self._builder.add(GUARD, self._unwrapped(length), expected)
        return expected

    def value_of(self, recorded: Recorded) -> Any:
        return self._builder.values[self._unwrapped(recorded)]

    def _seen(self, node: Node) -> Any:
        value = self._builder.values[node]
        if is_sequence(value):
            items = [self._builder.add(of_python(operator.getitem), node, place) for place in range(len(value))]
            return rebuilt(value, list(map(self._seen, items)))
        if isinstance(value, View):
            return RecordedArray(self, node)
        if isinstance(value, Composite):
            return RecordedObject(self, node)
        if not is_constant(value):
            return Length(self, node)
        # A lowering may have made a plain number of a length, under a guard that other calls do not meet.
        return self.guard(node, value) if isinstance(value, int) else value

    def _returned(self, leaf: Any) -> Any:
        """A plain array is copied, or else all calls would give the same one, with what callers have done to it."""
        is_plain = type(leaf) is np.ndarray and leaf.dtype.isnative and leaf.dtype.name in (*BY_NAME, "bool")
        return self._builder.add(COPY, leaf) if is_plain else self._unwrapped(leaf)

    def _unwrapped(self, leaf: Any) -> Any:
        if not isinstance(leaf, Recorded):
            return leaf
        if leaf._recording is not self or not self.is_open:
            raise TypeError("a recorded value was kept from the tw.program that made it; return it instead")
        return leaf._node

    def _intercept(self, callee: Callee, args: tuple[Any, ...]) -> Any:
        if not isinstance(callee, Operation):
            return callee.function(*args)  # type: ignore[attr-defined]  # a program in a program is written out
        pairs = list(zip(args, callee.parameters, strict=True))
        operands = {name: _checked(given, name, kind) for given, (name, kind) in pairs}
        operator = of_operation(callee, writes=any(_may_be_written(given, kind) for given, (_, kind) in pairs))
        return self.take(operator, *[operands[name] for name in operator.parameters])


def _may_be_written(given: Any, kind: Kind) -> bool:
    """An object that is no factor of a product, such as the step of a cache, may be."""
    if kind.is_written:
        return given is not None
    if kind.convert is OPERAND.convert:
        return False
    if isinstance(given, RecordedObject):
        return not isinstance(given._value, Codes | Prepacked)
    return isinstance(given, Bindable) and not isinstance(given, Operand)


def _checked(given: Any, name: str, kind: Kind) -> Any:
    """A recorded argument as it is, and a constant one in the form that its operation reads."""
    if not (kind.convert is INTEGER.convert and isinstance(given, Length)) and holds(given, Length):
        given = as_numbers(given)
    if holds(given, Recorded):
        if kind.convert in _STAND_INS and type(given) not in _STAND_INS[kind.convert]:
            raise TypeError(f"{name} cannot be {given!r} in a tw.program")
        return given
    if given is None and kind.is_optional:
        return None
    if isinstance(given, np.ndarray) and not given.dtype.isnative and kind.convert is not BITS.convert:
        raise TypeError(f"{name} has its bytes swapped, so a tw.program could hold only a copy of it")
    return kind.convert(given, name)
