"""A program's arguments: which of them may change from call to call, and which choose its tape."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields
from functools import cache, partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tilewright.calls import Bindable, Composite, Source, Trace, View, tensors
from tilewright.calls.arrays import as_array
from tilewright.calls.kinds import as_option
from tilewright.calls.operation import Callee, Converted, rebuilt
from tilewright.calls.symbols import is_constant
from tilewright.dtypes import Array
from tilewright.programs.nests import is_sequence, leaves
from tilewright.programs.recording import Recording
from tilewright.programs.tape import Slot, Tape

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

_MOST_TAPES = 64  # for one function; the oldest goes first


def program(function: AnyFunction) -> AnyFunction:
    """Run a function's tilewright operations as one native call, with the same bits, for any number of rows.

    The first call with given types records the function. Names that it closes over are bound then, and their arrays
    are held, not copied. Anything that cannot be recorded, such as a NumPy function or an `if`, is a `TypeError`.
    """
    if not callable(function):
        raise TypeError(f"a program is made of a function, not of {type(function).__name__}")
    positional = _Program(function).as_function()

    @cache
    def with_keywords(names: tuple[str, ...]) -> Callable[..., Any]:
        return _Program(partial(_call_by_name, function, names)).as_function()

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return with_keywords(tuple(kwargs))(*kwargs.values(), *args) if kwargs else positional(*args)

    return cast(AnyFunction, call)


def _call_by_name(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    return function(*values[len(names) :], **dict(zip(names, values, strict=False)))


class _Dict(NamedTuple):
    """A dict, in a form that a prepared call can read."""

    keys: tuple[Any, ...]
    values: tuple[Any, ...]


class _Program(Callee):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self._tapes: dict[Hashable, Tape] = {}
        self._written: set[int] = set()  # the places, among the arrays and objects given, of those that it writes

    def convert(self, args: tuple[Any, ...]) -> Converted:
        converted = Converted()
        converted.args = tuple(_converted(given, converted) for given in args)
        return converted

    def finish_call(self, converted: Converted) -> None:
        if self._written and converted.gives_tensors:
            given = [leaf for leaf in leaves(converted.args) if isinstance(leaf, np.ndarray | Bindable)]
            for place in self._written.intersection(range(len(given))):
                if tensors.is_tensor(original := converted.originals.get(id(given[place]))):
                    tensors.note_write(original)

    def lower(self, trace: Trace, sources: Sequence[Source]) -> Any:
        values: list[Any] = []
        arguments = [_bound(source, values) for source in sources]
        key = (trace.isa, _key_of(arguments), _key_of(values))
        if tape := self._tapes.get(key):
            result = tape.play(trace, values)
        else:
            recording = Recording(trace, values)
            tape = recording.record(self.function, arguments)
            self._tapes = dict([*list(self._tapes.items())[1 - _MOST_TAPES :], (key, tape)])
            result = tape.result_among(recording.values)
        self._written |= {place for place, x in enumerate(values) if isinstance(x, View) and x.memory.is_written}
        return result


def _converted(given: Any, converted: Converted) -> Any:
    if type(given) is dict:
        return _Dict(as_option(tuple(given), "a key"), tuple(_converted(item, converted) for item in given.values()))
    if isinstance(given, np.ndarray) or tensors.is_tensor(given) or _is_list_of_numbers(given):
        return _as_argument(given, converted)
    if is_sequence(given):
        return rebuilt(given, [_converted(item, converted) for item in given])
    if not isinstance(given, Hashable | Bindable):
        raise TypeError(
            f"a tw.program cannot tell when a {type(given).__name__} changes; "
            "pass its arrays and numbers, or let the function close over it"
        )
    return as_option(given, "an argument") if isinstance(given, str) else given


def _is_list_of_numbers(given: object) -> bool:
    if type(given) is not list or not given:
        return False
    return all(isinstance(leaf, int | float | np.number) and not isinstance(leaf, bool) for leaf in leaves(given))


def _as_argument(given: Any, converted: Converted) -> Array:
    array = as_array(given, "an argument")
    if isinstance(given, list) or (isinstance(given, np.ndarray) and not given.dtype.isnative):
        array.flags.writeable = False  # it is a copy, so a write would be lost
    elif array is not given:
        converted.originals[id(array)] = given
        converted.gives_tensors |= tensors.is_tensor(given)
    return array


def _bound(source: Source, values: list[Any]) -> Any:
    """An argument, with a slot for each array and object in it. Those are added to `values`."""
    given = source.value
    if type(given) is _Dict:
        keys, items = source.items()
        return dict(zip(keys.constant(), _bound(items, values), strict=True))
    if is_sequence(given):
        return rebuilt(given, [_bound(item, values) for item in source.items()])
    if not isinstance(given, np.ndarray | Bindable):
        return source.constant()
    value = source.bound()
    values.append(_with_fixed_later_axes(value) if isinstance(value, View) else value)
    return Slot(len(values) - 1)


def _with_fixed_later_axes(view: View) -> View:
    shape = (*view.shape[:1], *map(operator.index, view.shape[1:]))
    view.memory.whole = view.restrided(shape, view.strides)
    return view.memory.whole


def _key_of(value: Any) -> Any:
    """All that the function can learn of a value."""
    if isinstance(value, View):
        return value.dtype, _key_of(value.shape)
    if isinstance(value, Composite):
        parts = [getattr(value, field.name) for field in fields(value) if field.compare]  # type: ignore[arg-type]
        return type(value), _key_of(parts)
    if isinstance(value, tuple | list):
        return type(value), *map(_key_of, value)
    if type(value) is dict:
        return dict, _key_of(list(value.items()))
    if not is_constant(value):
        return Ellipsis
    return type(value), repr(value) if isinstance(value, float | np.floating) else value  # -0.0 is not 0.0
