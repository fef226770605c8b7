"""What a user's function can read besides its arguments, so that a change to any of it is seen at the next call.

That is its globals, its closure and its defaults, and on from those: items, attributes that its code names, and
other functions. Emitting the code again would tell for certain, but takes a thousand times as long as a short call.
"""

import dis
import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import call, is_
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"tilewright", "llvmlite", "numpy", *sys.stdlib_module_names}
_CALLED_UNNAMED = {"__call__", "__init__", "__getitem__", "__wrapped__"}
_NAME_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST")  # the last is for `getattr`
_ABSENT = object()


def is_library(module: object) -> bool:
    """Whether a module of this name is ours, or one that we rest on."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


class Reads:
    def __init__(self, body: Callable[..., object]) -> None:
        self.functions: list[FunctionType] = []  # the user's own
        self._names: set[str] = set()
        self._readers: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._contents: list[tuple[Callable[[], object], object]] = []
        # An object may be reached before the function that names its attributes, so go on until no name is new.
        known = -1
        while known < len(self._names):
            known = len(self._names)
            self._walk(body)

    def have_changed(self) -> bool:
        if not all(map(is_, map(call, self._readers), self._values)):
            return True
        return any(read() != content for read, content in self._contents)

    def _walk(self, body: object) -> None:
        self.functions, self._readers, self._values, self._contents = [], [], [], []
        reached, seen = [body], set()
        for thing in reached:  # which grows as it is walked
            if id(thing) not in seen:
                seen.add(id(thing))
                reached += self._visit(thing)
        self._reached = reached  # so that no other object takes the identity of one

    def _visit(self, thing: Any) -> list[object]:
        """Watch what can change in one object, and give the objects that it leads to."""
        if isinstance(thing, np.ndarray | bytearray):
            self._watch_content(partial(_bytes_of, thing))
            return []
        if isinstance(thing, list | dict | set):
            self._watch_content(partial(_identities, thing))
            return _items(thing)
        if isinstance(thing, tuple | frozenset):
            return list(thing)
        if isinstance(thing, partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, MethodType):
            return [thing.__func__, thing.__self__]
        if isinstance(thing, property):
            return [thing.fget]
        if isinstance(thing, FunctionType) and not is_library(thing.__globals__.get("__name__")):
            return list(map(self._watch, self._readers_of_function(thing)))
        return list(map(self._watch, self._readers_of_attributes(thing)))

    def _readers_of_function(self, function: FunctionType) -> Iterator[Callable[[], object]]:
        self.functions.append(function)
        instructions = list(_instructions(function.__code__))
        self._names |= {
            each.argval for each in instructions if each.opname in _NAME_ATTRIBUTES and type(each.argval) is str
        }
        names = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        yield from (partial(function.__globals__.get, name, _ABSENT) for name in names)
        yield from (partial(_content_of, cell) for cell in function.__closure__ or ())
        # A notebook's autoreload swaps the code of a function in place.
        yield from (partial(getattr, function, name) for name in ("__code__", "__defaults__", "__kwdefaults__"))

    def _readers_of_attributes(self, thing: Any) -> Iterator[Callable[[], object]]:
        """Of a module, a class or an instance. No code of the object's own is run."""
        if isinstance(thing, ModuleType | type) and is_library(_module_of(thing)):
            return
        classes = (thing if isinstance(thing, type) else type(thing)).__mro__
        owners = [thing, *(kind for kind in classes if kind is not thing and not is_library(kind.__module__))]
        namespaces = [getattr(owner, "__dict__", {}) for owner in owners]
        for name in (self._names | _CALLED_UNNAMED) & set().union(*namespaces):
            for attributes in namespaces:  # each of them, since an instance may come to hide its class's value
                is_slot = isinstance(attributes.get(name), MemberDescriptorType)
                yield partial(getattr, thing, name, _ABSENT) if is_slot else partial(attributes.get, name, _ABSENT)
        if isinstance(thing, staticmethod | classmethod):
            yield partial(getattr, thing, "__func__")

    def _watch(self, read: Callable[[], object]) -> object:
        self._readers.append(read)
        self._values.append(read())
        return self._values[-1]

    def _watch_content(self, read: Callable[[], object]) -> None:
        self._contents.append((read, read()))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _module_of(thing: ModuleType | type) -> str:
    return thing.__name__ if isinstance(thing, ModuleType) else thing.__module__


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _identities(container: Any) -> list[int]:
    return list(map(id, _items(container)))


def _bytes_of(buffer: Any) -> bytes:
    return np.asarray(buffer).tobytes()


def _content_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the name is not assigned yet
        return _ABSENT
