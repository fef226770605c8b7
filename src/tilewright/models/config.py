"""`Config`: the settings in one of a model's JSON files, each checked as it is read."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from tilewright.models.ledger import Ledger

T = TypeVar("T")

_REQUIRED: Any = object()
_LARGEST_SIZE = 2**31 - 1
_KINDS = {bool: "true or false", int: "an integer", str: "a string", list: "a list", dict: "an object"}


class Config:
    """A setting that is null counts as absent. One that is absent and has no default is an error.

    `asked` holds each key that was looked up, whether or not the file has it. `is_saved` is as in `Files`.
    """

    def __init__(self, name: str, settings: Mapping[str, Any], *, is_saved: bool = False) -> None:
        self.name = name
        self.asked: set[str] = set()
        self._is_saved = is_saved
        self._settings = {key: value for key, value in settings.items() if value is not None}
        self._nulls = settings.keys() - self._settings.keys()

    def __contains__(self, key: str) -> bool:
        self.asked.add(key)
        return key in self._settings

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def is_null(self, key: str) -> bool:
        """For the rare setting whose null differs from its default."""
        self.asked.add(key)
        return key in self._nulls

    def get(self, key: str, kind: type | tuple[type, ...], default: Any = _REQUIRED) -> Any:
        """A setting of exactly one of the given types, so that `true` is not taken for 1."""
        if key not in self:
            if default is _REQUIRED:
                raise self.error(f"{key} is missing")
            return default
        kinds = kind if isinstance(kind, tuple) else (kind,)
        if type(self._settings[key]) not in kinds:
            raise self._refusal(key, " or ".join(_KINDS.get(kind, "a number") for kind in kinds))
        return self._settings[key]

    def size(self, key: str, default: Any = _REQUIRED) -> int:
        value: int = self.get(key, int, default)
        if key in self and not 1 <= value <= _LARGEST_SIZE:
            raise self._refusal(key, f"from 1 to {_LARGEST_SIZE}")
        return value

    def number(self, key: str, default: Any = _REQUIRED) -> float:
        """A setting that is finite and not negative."""
        value: float = self.get(key, (int, float), default)
        if key not in self:
            return value
        if not 0 <= value < math.ldexp(1, 128):
            raise self._refusal(key, "finite and not negative")
        return float(value)

    def flag(self, key: str, default: Any = _REQUIRED) -> bool:
        value: bool = self.get(key, bool, default)
        return value

    def choice(self, key: str, allowed: Collection[T], default: Any = _REQUIRED) -> T:
        """A setting of which only some values are supported."""
        value: T = self.get(key, (str, bool, int, float), default)
        if value is not None and value not in allowed:
            shown = self._shown(key) if key in self else f"{json.dumps(value)} by default"
            supported = ", ".join(json.dumps(option) for option in allowed)
            raise self.error(f"{key} is {shown}, which is not supported; tilewright has {supported or 'null'}")
        return value

    def section(self, key: str) -> "Config":
        """The settings under a key, or none."""
        return Config(f"{self.name}, under {key}", self.get(key, dict, {}), is_saved=self._is_saved)

    def changed(self, changes: Mapping[str, Any]) -> "Config":
        return Config(self.name, {**self._settings, **changes}, is_saved=self._is_saved)

    def account(self, ledger: Ledger) -> None:
        """Refuses each setting that nothing has asked for, unless it is empty or the ledger allows it. Call it last."""
        if self._is_saved:
            return
        for key, value in self._settings.items():
            if key not in self.asked and value not in ([], {}) and not ledger.allows(key, value):
                name = json.dumps(key)[1:-1][:80]  # a damaged file's may be anything
                raise self.error(f"{name} is {self._shown(key)}, which is not supported")

    def error(self, cause: str) -> ValueError:
        return ValueError(f"{self.name}: {cause}")

    def _refusal(self, key: str, expected: str) -> ValueError:
        return self.error(f"{key} is {self._shown(key)}; it must be {expected}")

    def _shown(self, key: str) -> str:
        return json.dumps(self._settings[key])[:80]
