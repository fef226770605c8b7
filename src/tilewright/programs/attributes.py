"""What a function found in the objects that it was given, such as `self`. A recording holds only while that stays.

The attributes that its code mentions are followed, through other objects, lists, tuples and dicts. A prepared call
checks them natively. Objects are known by weak references, so none is kept alive.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import partial
from logging import Logger
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tilewright.calls import Source, tensors
from tilewright.graph.nests import is_sequence
from tilewright.programs.mentions import Mentions, is_ours, named_by


def has_attributes(thing: object) -> bool:
    """Whether it is an object of the user's. Ours never change, and a logger leads to all the others."""
    if isinstance(thing, type | ModuleType | FunctionType | Logger | np.ndarray) or tensors.is_tensor(thing):
        return False
    kind = type(thing)
    return kind is MethodType or (not is_ours(kind) and (kind.__dictoffset__ != 0 or hasattr(kind, "__slots__")))


def owners_of(function: Callable[..., Any]) -> list[Any]:
    """The objects that a function carries with it: the `self` of a method, or those that it names."""
    if isinstance(function, partial):
        return [*owners_of(function.func), *filter(has_attributes, (*function.args, *function.keywords.values()))]
    if isinstance(function, MethodType):
        return list(filter(has_attributes, [function.__self__]))
    return list(filter(has_attributes, named_by(function) if isinstance(function, FunctionType) else [function]))


class Attributes:
    """Those of some objects, as they are now. Each that is read becomes a guard, if the sources are a call's."""

    def __init__(self, sources: Sequence[Source], mentions: Mentions) -> None:
        self._mentions = mentions
        self._state: list[object] = []
        self._references: list[Callable[[], object]] = []  # to the objects whose addresses are in the state
        self._visited: dict[int, tuple[int, Source]] = {}  # by address, with the number of each
        for source in sources:
            self._visit_object(source)
        self._visited.clear()  # it holds the objects

    def are_as(self, now: "Attributes") -> bool:
        return self._state == now._state and all(reference() is not None for reference in self._references)

    def _visit(self, source: Source) -> None:
        value = source.value
        self._state.append(type(value))
        if value is None or type(value) in (bool, int, float, str):
            self._state.append(repr(source.constant()))
        elif is_sequence(value):
            if isinstance(value, tuple) or self._is_new(source):
                self._state.append(len(value))
                for item in source.items():
                    self._visit(item)
        elif isinstance(value, dict):
            if self._is_new(source):
                self._visit_items(source, list(value))
        else:
            if not (is_dataclass(value) and has_attributes(value)):  # whose fields are all that there is to it
                self._state.append(id(value))
                self._references.append(source.identity())
            self._visit_object(source)

    def _visit_items(self, source: Source, keys: list[Any]) -> None:
        source.guard_length()
        self._state += keys
        for key in keys:
            self._visit(source.item(key))

    def _visit_object(self, source: Source) -> None:
        value, kind = source.value, type(source.value)
        self._mentions.add(value)
        if not has_attributes(value) or not self._is_new(source):
            return
        self._mentions.add(kind)
        own = vars(value) if kind.__dictoffset__ else {}
        if kind.__dictoffset__:
            self._visit_items(source.attribute("__dict__"), list(filter(self._mentions.may_read, own)))
        for name in _BUILT_IN.get(kind) or _declared(value, self._mentions):
            if name not in own:
                self._state.append(name)
                self._visit(source.attribute(name))

    def _is_new(self, source: Source) -> bool:
        """What is reached a second time is not read again, so both ways must go on leading to one object."""
        number, first = self._visited.setdefault(id(source.value), (len(self._visited), source))
        self._state.append(number)
        source.guard_same(first)
        return first is source


_BUILT_IN: dict[type, list[str]] = {MethodType: ["__self__"], partial: ["func", "args", "keywords"]}


def _declared(value: object, mentions: Mentions) -> list[str]:
    """The names of its slots, and of its class's plain values."""
    names = {name for base in type(value).__mro__ for name in vars(base) if not name.startswith("__")}
    members = {name: inspect.getattr_static(value, name) for name in sorted(filter(mentions.may_read, names))}
    return [
        name
        for name, member in members.items()
        if (hasattr(value, name) if type(member) is MemberDescriptorType else not hasattr(type(member), "__get__"))
    ]


def mentions_of(function: Callable[..., Any], objects: Sequence[Source]) -> Mentions:
    """Names lead to more objects, and their methods to more names."""
    mentions, count = Mentions(), -1
    while objects and len(mentions.names) > count:
        count = len(mentions.names)
        mentions.add(function)
        Attributes(objects, mentions)
    return mentions
