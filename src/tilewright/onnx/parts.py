"""Runs a net as programs, with Python between them.

A *part* is one program. It records steps until one needs a value that only running can give: a shape that depends on
data, the condition of an If, or any input of an operator that runs in Python. There it *cuts*, and returns all that
later steps read. Integers reach the next part as lengths, so a new value records nothing.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.calls import Bindable, Composite, Source
from tilewright.dtypes import Array
from tilewright.onnx.nets import Net, Step, Value
from tilewright.onnx.operators import OPERATORS
from tilewright.onnx.operators.table import as_lengths
from tilewright.onnx.steps import MOST_LENGTHS, as_tensor, is_lengths, take
from tilewright.programs import program
from tilewright.programs.arrays import RecordedArray
from tilewright.programs.lengths import Length

_LARGEST_LENGTH = 1 << 40  # a larger integer is a marker, such as the end of a slice, and stays a constant

Shape = tuple[int | None, ...]  # None for a length that may change


class _Small(NamedTuple):
    """A known array. Each None among its items is one of the part's integers."""

    shape: tuple[int, ...]
    items: tuple[Any, ...]


class _Stretch:
    """The steps of a net or of a branch, and what comes after them."""

    def __init__(self, steps: Sequence[Step], results: Sequence[Value], after: "_Place | None" = None) -> None:
        self.steps, self.after = steps, after
        self.last_reads = {value: number for number, step in enumerate(steps) for value in step.reads}
        self.last_reads |= dict.fromkeys(results, len(steps))


class _Place(NamedTuple):
    """That of the next step. A cut copies no steps, or else many cuts would cost their square."""

    stretch: _Stretch
    number: int = 0

    @property
    def following(self) -> "_Place":
        return _Place(self.stretch, self.number + 1)

    def needs(self, value: Value) -> bool:
        stretch, number = self
        return stretch.last_reads.get(value, -1) >= number or bool(stretch.after and stretch.after.needs(value))


@dataclass(frozen=True)
class _Start:
    """What a part starts from."""

    place: _Place
    arrays: tuple[tuple[Value, Shape], ...]  # a shape of () also stands for one that is not known
    smalls: tuple[tuple[Value, _Small], ...] = ()
    wanted: tuple[Value, ...] = ()  # those whose values were read at the cut


@dataclass(eq=False)
class _Cut:
    start: _Start
    step: Step | None  # one to take in Python, whose results are the last of the next part's arrays
    part: Callable[..., Any] | None = None


class _Integers(Bindable):
    """Integers that a program sees as lengths. A plain one would be a constant."""

    def __init__(self, items: tuple[int, ...]) -> None:
        self.items = items

    def _bind(self, source: Source) -> Composite:
        return _Symbols(tuple(item.integer() for item in source.attribute("items").items()))


@dataclass(frozen=True)
class _Symbols(Composite):
    items: tuple[int, ...]


_NO_INTEGERS = _Integers(())


class Runner:
    """It takes the net's inputs, and then what the net has captured. Its results are new arrays in C order."""

    def __init__(self, net: Net, shapes: Sequence[Shape] = ()) -> None:
        self.net = net
        self.captured = net.captured
        arrays = dict.fromkeys([*net.inputs, *self.captured], ()) | dict(zip(net.inputs, shapes, strict=False))
        self._parts: dict[Hashable, Callable[..., Any]] = {}
        self._first = self._part(_Start(_Place(_Stretch(net.steps, net.outputs)), tuple(arrays.items())))

    def __call__(self, *arrays: Array) -> list[Array]:
        cut, arrays, integers, read = self._first(_NO_INTEGERS, (), *arrays)
        while cut:
            if cut.part is None:
                cut.step = cut.step and _with_bodies(cut.step)
                cut.part = self._part(cut.start)
            smalls: tuple[_Small, ...] = ()
            if cut.step:
                arrays += tuple(take(cut.step, _inputs_of(cut.step, read)))
            else:
                smalls = tuple(map(_as_small, read))
                integers += tuple(item for x in read for item in x.ravel().tolist() if _is_length(item))
            cut, arrays, integers, read = cut.part(_Integers(integers), smalls, *map(np.asarray, arrays))
        return [np.asarray(x) if is_new else np.array(x, order="C") for x, is_new in zip(arrays, read, strict=True)]

    def _part(self, start: _Start) -> Callable[..., Any]:
        return self._parts.setdefault(start, program(partial(_record, start, self.net.outputs)))


def _with_bodies(step: Step) -> Step:
    """A subnet becomes a function, and what it captures comes after the step's own inputs."""
    bodies = {name: Runner(net) for name, net in step.attributes.items() if isinstance(net, Net)}
    captured = [value for body in bodies.values() for value in body.captured]
    return replace(step, inputs=[*step.inputs, *captured], attributes=step.attributes | bodies) if bodies else step


def _inputs_of(step: Step, read: Sequence[Any]) -> list[Any]:
    given = iter(read)
    return [x and (np.asarray(next(given)) if x.constant is None else x.constant) for x in step.inputs]


def _is_length(item: object) -> bool:
    return type(item) is int and abs(item) < _LARGEST_LENGTH


def _as_small(x: Array) -> _Small:
    return _Small(x.shape, tuple([None if _is_length(item) else item for item in x.ravel().tolist()]))


def _record(start: _Start, outputs: list[Value], integers: Any, smalls: tuple[_Small, ...], *arrays: Any) -> Any:
    """The cut, if there is one; the arrays and integers that pass it; and what Python is to read."""
    held = {value: _with_shape(x, shape) for (value, shape), x in zip(start.arrays, arrays, strict=True)}
    lengths = iter(integers.items)
    for value, small in (*start.smalls, *zip(start.wanted, smalls, strict=True)):
        held[value] = _filled(small, lengths, value.dtype)

    def get(value: Value | None) -> Any:
        return value and held.get(value, value.constant)

    place: _Place | None = start.place
    while place:
        if place.number == len(place.stretch.steps):
            place = place.stretch.after
            continue
        step = place.stretch.steps[place.number]
        operator = OPERATORS[step.operator]
        known = [value for number, value in enumerate(step.inputs) if value and number in operator.known]
        wanted = [value for value in dict.fromkeys(known) if isinstance(get(value), RecordedArray)]
        if wanted or operator.runs_in_python:
            return _cut(place, None, held, wanted) if wanted else _cut(place.following, step, held, wanted)
        place = place.following
        if step.operator == "If":
            place = _Place(_Stretch(_branch_of(step, get(step.inputs[0])), (), after=place))
        else:
            held.update(zip(step.outputs, take(step, list(map(get, step.inputs))), strict=True))
    results = [as_tensor(get(value), value.dtype) for value in outputs]
    are_recorded = tuple(isinstance(x, RecordedArray) for x in results)
    return None, tuple(map(_in_c_order, results)), (), are_recorded


def _branch_of(step: Step, condition: Array) -> list[Step]:
    with step.blamed():
        branch = OPERATORS["If"].function(condition.tolist(), **step.attributes)
    ends = [Step("Identity", [x], [y], name=step.name) for x, y in zip(branch.outputs, step.outputs, strict=False)]
    return [*branch.steps, *ends]


def _cut(place: _Place, step: Step | None, held: dict[Value, Any], wanted: list[Value]) -> Any:
    live = {value: x for value, x in held.items() if place.needs(value) and value not in wanted}
    smalls = {value: x for value, x in live.items() if _is_small(x)}
    arrays = {value: x for value, x in live.items() if value not in smalls}
    results = [(value, ()) for value in step.outputs] if step else []
    start = _Start(
        place,
        (*((value, _fixed(x.shape)) for value, x in arrays.items()), *results),
        tuple((value, _Small(x.shape, _fixed(x.ravel().tolist()))) for value, x in smalls.items()),
        tuple(wanted),
    )
    integers = tuple(item for x in smalls.values() for item in x.flat if isinstance(item, Length))
    read = [value for value in step.reads if value.constant is None] if step else wanted
    return _Cut(start, step), tuple(arrays.values()), integers, tuple(as_tensor(held[x], x.dtype) for x in read)


def _is_small(x: Any) -> bool:
    """Floats go as arrays, since two that are equal may have other bits."""
    return is_lengths(x) or (isinstance(x, np.ndarray) and x.size <= MOST_LENGTHS and x.dtype.kind in "iub")


def _fixed(items: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([None if isinstance(item, Length) else item for item in items])


def _filled(small: _Small, lengths: Iterator[Any], dtype: np.dtype[Any]) -> Array:
    items = [next(lengths) if item is None else item for item in small.items]
    return (as_lengths(items) if None in small.items else np.array(items, dtype)).reshape(small.shape)


def _with_shape(x: Any, shape: Shape) -> Any:
    """The same array, of which the recording then knows those lengths that never change."""
    if all(length is None for length in shape):
        return x
    return np.broadcast_to(x, [own if fixed is None else fixed for own, fixed in zip(x.shape, shape, strict=True)])


def _in_c_order(x: Any) -> Any:
    """An expression is computed straight into it."""
    return np.stack([x])[0, ...] if isinstance(x, RecordedArray) else x
