"""The options of generation, checked before any work is done."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import Any, Self


@dataclass(frozen=True)
class Options:
    max_tokens: int = 256
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logprobs: int | None = None
    schema: str | None = None  # as JSON

    @classmethod
    def checked(cls, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        """An option that is None is the model's default, or else ours."""
        if unknown := given.keys() - _CHECKS.keys():
            raise TypeError(f"{min(unknown)!r} is not an option; those are {', '.join(_CHECKS)}")
        if given.get("max_tokens", 0) is None:  # which would read as "no limit"
            raise TypeError("max_tokens must be an integer, not NoneType")
        chosen = {**defaults, **{name: value for name, value in given.items() if value is not None}}
        return cls(**{name: _CHECKS[name](name, value) for name, value in chosen.items()})


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def _real(expected: str, is_allowed: Callable[[float], bool], name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not is_allowed(number):
        raise ValueError(f"{name} must be {expected}, not {value}")
    return number


def _stop_strings(name: str, stop: object) -> tuple[str, ...]:
    strings = (stop,) if isinstance(stop, str) else stop
    if not isinstance(strings, list | tuple | set) or not all(isinstance(string, str) for string in strings):
        raise TypeError("stop must be a string, or a list of strings")
    if "" in strings:
        raise ValueError("a stop string cannot be empty")
    return tuple(strings)


def _biases(name: str, biases: object) -> dict[int, float]:
    if not isinstance(biases, Mapping):
        raise TypeError(f"{name} must be a dict from a token's id to a number, not {type(biases).__name__}")
    return {
        whole_number(f"a key of {name}", token, least=0): bias if bias == -math.inf else _moderate(name, bias)
        for token, bias in biases.items()
    }


def _schema(name: str, schema: object) -> str:
    if not isinstance(schema, Mapping):
        raise TypeError(f"{name} must be a JSON schema, as a dict, not {type(schema).__name__}")
    try:
        return json.dumps(dict(schema), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{name} may hold only what JSON can: {error}") from None


_LARGEST = 1e9  # no logit that is changed by this much overflows
_moderate = partial(_real, f"from -{_LARGEST:g} to {_LARGEST:g}", lambda value: abs(value) <= _LARGEST)
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "max_tokens": partial(whole_number, least=0),
    "temperature": partial(_real, "finite and not negative", lambda value: 0 <= value < math.inf),
    "top_k": partial(whole_number, least=1),
    "top_p": partial(_real, "above 0 and at most 1", lambda value: 0 < value <= 1),
    "min_p": partial(_real, "from 0 to 1", lambda value: 0 <= value <= 1),
    "seed": partial(whole_number, least=0),
    "stop": _stop_strings,
    "repetition_penalty": partial(_real, "above 0, and moderate", lambda value: 1 / _LARGEST <= value <= _LARGEST),
    "presence_penalty": _moderate,
    "frequency_penalty": _moderate,
    "logit_bias": _biases,
    "logprobs": partial(whole_number, least=0),
    "schema": _schema,
}
