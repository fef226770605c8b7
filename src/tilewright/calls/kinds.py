"""The kinds of argument that operations take."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np

from tilewright.calls import tensors
from tilewright.calls.arrays import as_array, as_float, as_plain_array, output_array
from tilewright.calls.checks import as_integer
from tilewright.calls.sources import Bindable, Source


@dataclass(frozen=True)
class Kind:
    convert: Callable[[Any, str], Any]  # from what users may give, and its name, to what a prepared call reads
    bind: Callable[[Source], Any] = Source.bound  # from that, to what the lowering sees
    is_optional: bool = False  # None passes as it is
    is_written: bool = False
    gives_tensors: bool = False  # a tensor is read as an array, and the result is then a tensor too
    takes_terms: bool = False  # in a deferred lowering, it may be an array that is not yet computed
    takes_rows: bool = False  # in a program, it may be a norm that is not yet computed
    ready: tuple[type, ...] = ()  # types that `convert` would give back as they are

    def is_ready(self, given: type) -> bool:
        if given is NoneType:
            return self.is_optional
        return given in self.ready or (Bindable in self.ready and issubclass(given, Bindable))


def optional(kind: Kind) -> Kind:
    return replace(kind, is_optional=True)


def _as_operand(x: Any, name: str) -> Any:
    return x if isinstance(x, Bindable) else as_array(x, name)


def _as_real(number: Any, name: str) -> float:
    return number if type(number) is int and abs(number) < 1 << 62 else as_float(number, name)


def _as_integer(number: Any, name: str) -> int:
    if abs(whole := as_integer(number, name)) >= 1 << 62:
        raise ValueError(f"{name} is {number}, which is too large")
    return whole


def as_option(value: Any, name: str) -> Any:
    """Equal options become one object, since a prepared call knows most of them by their address."""
    if value is None or type(value) in (bool, int, float):
        return value
    if type(value) in (tuple, list):
        return type(value)(as_option(item, name) for item in value)
    if isinstance(value, np.integer | np.float16 | np.float32 | np.float64):
        return value.item()
    is_plain = isinstance(value, Hashable) and not isinstance(value, Bindable) and not tensors.is_tensor(value)
    return _first_equal(value) if is_plain else value


@lru_cache(1024, typed=True)
def _first_equal(value: Hashable) -> Hashable:
    return value


def _bind_option(source: Source) -> Any:
    return source.bound() if isinstance(source.value, Bindable) else source.constant()


ARRAY = Kind(as_array, gives_tensors=True)
TERM = replace(ARRAY, takes_terms=True)
BITS = Kind(as_plain_array, gives_tensors=True)  # an array whose byte order is left as it is
OPERAND = Kind(_as_operand, gives_tensors=True, ready=(Bindable,))  # an array, or an object such as `Quantized`
OUTPUT = Kind(output_array, is_optional=True, is_written=True)
REAL = Kind(_as_real, Source.real, ready=(float,))
INTEGER = Kind(_as_integer, Source.integer)
OPTION = Kind(as_option, _bind_option, is_optional=True, ready=(bool, int, float))  # any other argument
