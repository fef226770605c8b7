"""Functions that generated code calls, with named parameters."""

import inspect
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from tilewright.dtypes import DType, i64
from tilewright.ir import Function, Pointer, Ptr, Value
from tilewright.runtime.linker import Routine

_Word = DType | Ptr


@dataclass(frozen=True)
class Subroutine(Routine):
    """It is compiled once, however many kernels use it. Its parameters are those of `emit`, typed by annotation:

    Value                       an int64; `Annotated[Value, f32]` is another type
    Pointer                     to anything, seen as bytes; `Annotated[Pointer, f32]` is to one type
    a dataclass of these        passed field by field, as `Matrix` is
    any of these `| None`       the caller may give None, and `emit` must then not use it
    """

    @abstractmethod
    def emit(self, fn: Function, *args: Any, **kwargs: Any) -> None: ...

    def generate(self) -> Function:
        parameters = _parameters(type(self))
        fn = Function(self.symbol, [word for kind in parameters.values() for word in _words(kind)], self.isa.target)
        words = iter(fn.args)
        self.emit(fn, **{name: _assembled(kind, words) for name, kind in parameters.items()})
        fn.finish()
        return fn

    def call(self, fn: Function, **arguments: Any) -> None:
        callee, parameters = type(self).__name__, _parameters(type(self))
        if arguments.keys() != parameters.keys():
            raise TypeError(f"{callee} takes ({', '.join(parameters)}), and is given ({', '.join(arguments)})")
        words = [
            word
            for name, kind in parameters.items()
            for word in _passed(fn, kind, arguments[name], f"{name} of {callee}")
        ]
        fn.callees[self.symbol] = self
        fn.run(self.symbol, *words)

    def address(self, fn: Function) -> Pointer:
        """The function itself, to be called by someone else."""
        fn.callees[self.symbol] = self
        return fn.symbol(self.symbol)


@cache
def _parameters(subroutine: type[Subroutine]) -> dict[str, Any]:
    _, _, *names = inspect.signature(subroutine.emit).parameters
    hints = get_type_hints(subroutine.emit, include_extras=True)
    return {name: hints[name] for name in names}


@cache
def _fields(record: type) -> dict[str, Any]:
    return get_type_hints(record, include_extras=True)


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _form(kind: Any) -> _Word | type:
    """The type of a parameter's one word, or else its record."""
    kind, *_ = _options(kind)
    if get_origin(kind) is Annotated:
        base, dtype = get_args(kind)
        return Ptr(dtype) if base is Pointer else dtype
    if kind in (Value, Pointer):
        return i64 if kind is Value else Ptr()
    if isinstance(kind, type) and is_dataclass(kind):
        return kind
    raise TypeError(f"a subroutine takes a Value, a Pointer or a dataclass of those, not {kind}")


def _words(kind: Any) -> Iterator[_Word]:
    form = _form(kind)
    if isinstance(form, type):
        for field in _fields(form).values():
            yield from _words(field)
    else:
        yield form


def _assembled(kind: Any, words: Iterator[Any]) -> Any:
    form = _form(kind)
    if isinstance(form, type):
        return form(**{name: _assembled(field, words) for name, field in _fields(form).items()})
    return next(words)


def _passed(fn: Function, kind: Any, given: Any, name: str) -> list[Value | Pointer]:
    if given is None and NoneType in _options(kind):
        null = Pointer.at(fn.index(0))
        return [null if isinstance(word, Ptr) else fn.const(word, 0) for word in _words(kind)]
    form = _form(kind)
    if not isinstance(form, type):
        return [fn.argument(name, form, given)]
    if not isinstance(given, form):
        raise TypeError(f"{name} is {given!r}, not a {form.__name__}")
    fields = _fields(form).items()
    return [word for field, part in fields for word in _passed(fn, part, getattr(given, field), name)]
