"""A digest of all that shapes a generator's code: its fields, and the Python code that it can reach.

Modules are read through their loaders, so that this works in a zip file and in a frozen application too.
"""

import hashlib
import importlib.util
import marshal
import os
import pkgutil
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any

_PACKAGE = "tilewright"
_THIS_PROCESS = f"<process {os.urandom(8).hex()}>"
_foreign: list[object] = []  # held, so that nothing else takes the address that stands for one


def fingerprint(generator: object) -> tuple[str, bool]:
    """The digest, and whether another process can trust it. It cannot if any part is from outside the package."""
    description = _describe(generator)
    return hashlib.sha256(description.encode()).hexdigest(), _THIS_PROCESS not in description


def note_source(kind: type) -> None:
    """Read a class's source now. Later, an upgrade may have replaced it, and old code would be cached as new."""
    _describe(kind)


def _describe(value: Any) -> str:
    if value is None or type(value) in (bool, int, float, str, bytes, range):
        return repr(value)
    if isinstance(value, Enum):
        return f"{_describe(type(value))}.{value.name}"
    if isinstance(value, tuple):
        kind = "" if type(value) is tuple else _describe(type(value))
        return f"{kind}({', '.join(map(_describe, value))})"
    if isinstance(value, partial):
        return _describe((value.func, value.args, tuple(value.keywords.items())))
    if isinstance(value, type | FunctionType) and value.__module__.startswith(f"{_PACKAGE}."):
        return _describe_code(value)
    if is_dataclass(value) and not isinstance(value, type):
        return _describe_record(value)  # type: ignore[arg-type]
    _foreign.append(value)
    return f"{_THIS_PROCESS} {id(value)}"


@cache
def _describe_record(record: Any) -> str:
    values = tuple(getattr(record, field.name) for field in fields(record))
    return _describe(type(record)) + _describe(values)


def _describe_code(code: type | FunctionType) -> str:
    name = f"{_source_digest(code.__module__)}:{code.__qualname__}"
    if isinstance(code, type):
        return name
    captured = tuple(cell.cell_contents for cell in code.__closure__ or ())
    return name + _describe((code.__code__.co_firstlineno, code.__defaults__, captured))


@cache
def _source_digest(module: str) -> str:
    """Of a module, and of every module of the package that it imports, however indirectly."""
    reached: set[str] = set()
    latest = {module}
    while latest:
        reached |= latest
        latest = set().union(*[_read(name)[1] for name in latest]) - reached
    return hashlib.sha256(b"".join([_read(name)[0] for name in sorted(reached)])).hexdigest()


@cache
def _read(module: str) -> tuple[bytes, frozenset[str]]:
    """A digest of the module's own code, and the modules of the package that it imports."""
    spec: Any = importlib.util.find_spec(module)
    code = spec.loader.get_code(module)
    names = _names_in(code)
    imports = {name for name in names if name.startswith(f"{_PACKAGE}.")}
    for parent in list(imports):  # `from parent import name` may import a module too
        imports.update(f"{parent}.{name}" for name in _submodules(parent) & names)
    dump = marshal.dumps(_plain(code), 2)  # later versions of the format depend on reference counts
    return hashlib.sha256(importlib.util.MAGIC_NUMBER + dump).digest(), frozenset(imports)


def _plain(constant: Any) -> Any:
    """Without slices, which the old format lacks, and without paths, so that copies of the package share a cache."""
    if isinstance(constant, CodeType):
        return constant.replace(co_filename="", co_consts=_plain(constant.co_consts))
    if isinstance(constant, tuple):
        return tuple([_plain(item) if type(item) in (CodeType, tuple, slice) else item for item in constant])
    return repr(constant) if isinstance(constant, slice) else constant


@cache
def _submodules(module: str) -> frozenset[str]:
    spec: Any = importlib.util.find_spec(module)
    return frozenset(info.name for info in pkgutil.iter_modules(spec.submodule_search_locations or []))


def _names_in(code: CodeType) -> set[str]:
    codes = [code]
    for inner in codes:  # which grows as it is walked
        codes += [constant for constant in inner.co_consts if type(constant) is CodeType]
    return set().union(*[inner.co_names for inner in codes])
