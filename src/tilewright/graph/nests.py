"""Tuples, lists, dicts and slices within each other, as a function's arguments and a node's operands may be."""

from collections.abc import Callable
from typing import Any

from tilewright.calls.operation import rebuilt

_NESTS: Any = (tuple, list, dict, slice)


def is_sequence(thing: object) -> bool:
    return type(thing) in (tuple, list) or (isinstance(thing, tuple) and hasattr(thing, "_make"))


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    if type(nest) is tuple:  # as every node's operands are, so it is kept lean
        return tuple([mapped(change, item) if isinstance(item, _NESTS) else change(item) for item in nest])
    if not isinstance(nest, _NESTS):
        return change(nest)
    if is_sequence(nest):
        return rebuilt(nest, [mapped(change, item) for item in nest])
    if type(nest) is dict:
        return {key: mapped(change, item) for key, item in nest.items()}
    if isinstance(nest, slice):
        return slice(change(nest.start), change(nest.stop), change(nest.step))
    return change(nest)


def holds(nest: Any, kind: type | tuple[type, ...]) -> bool:
    if not isinstance(nest, _NESTS):
        return isinstance(nest, kind)
    return any(isinstance(leaf, kind) for leaf in leaves(nest))


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, nest)
    return found
