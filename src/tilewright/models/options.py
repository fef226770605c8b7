"""The options of generation, checked before any work is done."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self


@dataclass(frozen=True)
class Options:
    max_tokens: int
    temperature: float
    top_k: int | None
    top_p: float
    seed: int | None
    stop: tuple[str, ...]

    @classmethod
    def checked(cls, max_tokens: Any, temperature: Any, top_k: Any, top_p: Any, seed: Any, stop: Any) -> Self:
        if not 0 <= _real("temperature", temperature) < math.inf:
            raise ValueError(f"temperature must be finite and not negative, not {temperature}")
        if top_p is not None and not 0 < _real("top_p", top_p) <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}")
        return cls(
            max_tokens=whole_number("max_tokens", max_tokens, least=0),
            temperature=float(temperature),
            top_k=None if top_k is None else whole_number("top_k", top_k, least=1),
            top_p=1.0 if top_p is None else float(top_p),
            seed=None if seed is None else whole_number("seed", seed, least=0),
            stop=_stop_strings(stop),
        )


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def _real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def _stop_strings(stop: object) -> tuple[str, ...]:
    strings = () if stop is None else (stop,) if isinstance(stop, str) else stop
    if not isinstance(strings, list | tuple | set) or not all(isinstance(string, str) for string in strings):
        raise TypeError("stop must be a string, or a list of strings")
    if "" in strings:
        raise ValueError("a stop string cannot be empty")
    return tuple(strings)
