"""Which attributes a function may read, as far as the names in its code tell. It errs towards too many."""

import inspect
import sys
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_READS_ANY_NAME = frozenset({"getattr", "vars", "attrgetter", "__dict__", "__getattribute__", "asdict", "astuple"})
_CALLED_BY_SYNTAX = frozenset(
    (
        *("__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "__bool__", "__contains__", "__array__"),
        *("__add__", "__radd__", "__mul__", "__rmul__", "__matmul__", "__rmatmul__"),
    )
)
_LIBRARIES = sys.stdlib_module_names | {"numpy", "torch", "tilewright"}  # their functions read no user's attributes


def is_ours(thing: Any) -> bool:
    return _package_of(thing) == "tilewright"


def _package_of(thing: Any) -> str:
    return str(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__).partition(".")[0]


class Mentions:
    """The names in the code that has been added, and in all that it can call by name."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._codes: set[CodeType] = set()

    def may_read(self, name: str) -> bool:
        return name in self.names or not self.names.isdisjoint(_READS_ANY_NAME)

    def add(self, thing: Any) -> None:
        """A function, or something that wraps one or holds some as methods. Anything else is passed over."""
        if isinstance(thing, FunctionType):
            self._add_function(thing)
        elif isinstance(thing, MethodType | staticmethod | classmethod):
            self.add(thing.__func__)
        elif isinstance(thing, partial):
            self.add(thing.func)
        elif isinstance(thing, property):
            self.add(thing.fget)
        elif isinstance(thing, type):
            for base in thing.__mro__:
                self._add_members(base)

    def _add_members(self, holder: type | ModuleType) -> None:
        for name, member in list(vars(holder).items()):
            is_called = name in _CALLED_BY_SYNTAX or self.may_read(name)
            if is_called and not isinstance(member, type):
                self.add(member)

    def _add_function(self, function: FunctionType) -> None:
        self.add(getattr(function, "__wrapped__", None))
        if function.__code__ in self._codes or function.__globals__.get("__name__", "").startswith("tilewright."):
            return
        self._codes.add(function.__code__)
        self.names |= _names_in(function.__code__)
        for thing in named_by(function):
            if isinstance(thing, ModuleType | type | FunctionType) and _package_of(thing) in _LIBRARIES:
                continue
            if isinstance(thing, ModuleType):
                self._add_members(thing)
            else:
                self.add(thing)


def _names_in(code: CodeType) -> set[str]:
    names = {*code.co_names, *(constant for constant in code.co_consts if type(constant) is str)}
    return names.union(*map(_names_in, filter(inspect.iscode, code.co_consts)))


def named_by(function: FunctionType) -> list[Any]:
    """The values of the globals that it may read, and of the names that it closes over."""
    values = [function.__globals__[name] for name in sorted(_names_in(function.__code__) & function.__globals__.keys())]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the name is not bound yet
            values.append(cell.cell_contents)
    return values
