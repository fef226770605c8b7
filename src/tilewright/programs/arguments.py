"""A program's arguments: which of them may change from call to call, and which choose its recording."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from tilewright.calls import Bindable, Composite, Source, View, tensors
from tilewright.calls.arrays import as_array
from tilewright.calls.kinds import as_option
from tilewright.calls.operation import Converted, rebuilt
from tilewright.calls.symbols import is_constant
from tilewright.dtypes import Array
from tilewright.graph.nests import is_sequence, leaves
from tilewright.programs.attributes import has_attributes


class _Dict(NamedTuple):
    """A dict, in a form that a prepared call can read."""

    keys: tuple[Any, ...]
    values: tuple[Any, ...]


def converted_argument(given: Any, converted: Converted) -> Any:
    if type(given) is dict:
        items = tuple(converted_argument(item, converted) for item in given.values())
        return _Dict(as_option(tuple(given), "a key"), items)
    if isinstance(given, np.ndarray) or tensors.is_tensor(given) or _is_list_of_numbers(given):
        return _as_argument(given, converted)
    if is_sequence(given):
        return rebuilt(given, [converted_argument(item, converted) for item in given])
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


class Arguments:
    """Those of one call, bound on its trace."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.values: list[Any] = []  # the arrays, and the objects of ours that hold arrays
        self.objects: list[Source] = []  # the user's objects, such as `self`
        self.nest = [self._bound(source) for source in sources]

    @property
    def key(self) -> Any:
        """All that the function can learn of them without a guard, but for the objects' attributes."""
        return _key_of(self.nest)

    @property
    def mortals(self) -> list[Any]:
        """Those that the key knows by their addresses."""
        return list(filter(_is_mortal, leaves(self.nest)))

    def _bound(self, source: Source) -> Any:
        given = source.value
        if type(given) is _Dict:
            keys, items = source.items()
            return dict(zip(keys.constant(), self._bound(items), strict=True))
        if is_sequence(given):
            return rebuilt(given, list(map(self._bound, source.items())))
        if isinstance(given, np.ndarray | Bindable):
            self.values.append(source.bound())
            return self.values[-1]
        if has_attributes(given) or callable(given):
            self.objects.append(source)
        if not _is_mortal(given):
            return source.constant()
        source.identity()
        return given


def _is_mortal(thing: object) -> bool:
    """Whether it equals only itself, and can be let go of."""
    kind = type(thing)
    return kind.__eq__ is object.__eq__ and kind.__weakrefoffset__ != 0 and not isinstance(thing, Composite)


def _key_of(value: Any) -> Any:
    if isinstance(value, View):
        return value.dtype, value.ndim
    if isinstance(value, Composite):
        parts = [getattr(value, field.name) for field in fields(value) if field.compare]  # type: ignore[arg-type]
        return type(value), _key_of(parts)
    if isinstance(value, tuple | list):
        return type(value), *map(_key_of, value)
    if type(value) is dict:
        return dict, _key_of(list(value.items()))
    if not is_constant(value):
        return Ellipsis
    if _is_mortal(value):
        return weakref.ref(value)
    return type(value), repr(value) if isinstance(value, float | np.floating) else value  # -0.0 is not 0.0
