"""Tuples, lists and dicts within each other, as a function's arguments and results may be."""

from collections.abc import Callable, Iterator
from typing import Any

from tilewright.calls.operation import rebuilt


def is_sequence(thing: object) -> bool:
    return type(thing) in (tuple, list) or (isinstance(thing, tuple) and hasattr(thing, "_make"))


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    if is_sequence(nest):
        return rebuilt(nest, [mapped(change, item) for item in nest])
    if type(nest) is dict:
        return {key: mapped(change, item) for key, item in nest.items()}
    return change(nest)


def leaves(nest: Any) -> Iterator[Any]:
    if is_sequence(nest) or type(nest) is dict:
        for item in nest.values() if type(nest) is dict else nest:
            yield from leaves(item)
    else:
        yield nest
