"""The checks of the arguments that are integers, flags, or one of a few choices."""

import operator
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from tilewright.calls.arrays import listed

Choice = TypeVar("Choice", bound=str | int)


def is_integer(x: object) -> bool:
    return hasattr(x, "__index__") and not isinstance(x, bool) and not getattr(x, "ndim", 0)


def as_integer(number: Any, name: str, least: int | None = None) -> int:
    if not is_integer(number):
        raise TypeError(f"{name} must be an integer, not {type(number).__name__}")
    whole = operator.index(number)
    if least is not None and whole < least:
        raise ValueError(f"{name} must be at least {least}, not {whole}")
    return whole


def as_flag(option: Any, name: str) -> bool:
    if not (isinstance(option, int | np.integer | np.bool_) and option in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {option!r:.80}")
    return bool(option)


def one_of(choices: Collection[Choice], given: Any, name: str) -> Choice:
    """The choices are all strings or all integers."""
    is_of_their_kind = is_integer(given) if all(map(is_integer, choices)) else isinstance(given, str)
    for choice in choices:
        if is_of_their_kind and choice == given:
            return choice
    error = ValueError if is_of_their_kind else TypeError
    raise error(f"{name} is {given!r}; it must be {listed([repr(choice) for choice in choices])}")
