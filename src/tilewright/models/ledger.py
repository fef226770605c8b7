"""`Ledger`: what becomes of the names that a loader does not read, be they settings or tensors.

Whatever a model's own library reads is used, harmless or refused. Code that reads a name uses it, and a ledger lists
the rest. Tests hold the two against the installed library, so a name that it gains fails a test, and not a user.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Ledger:
    """A name that is neither read nor listed is a stray.

    Strays are refused, unless the library itself lets a file carry whatever it does not know, as config.json may.
    """

    harmless: Mapping[str, str] = field(default_factory=dict)  # a pattern for whole names: why they change nothing
    refused: Mapping[str, Collection[Any]] = field(default_factory=dict)  # a setting: the values that may pass
    allows_strays: bool = False

    def lists(self, name: str) -> bool:
        return name in self.refused or any(re.fullmatch(pattern, name) for pattern in self.harmless)

    def allows(self, name: str, value: Any = None) -> bool:
        """Whether a name that nothing read may be passed over."""
        if name in self.refused:
            return value in self.refused[name]
        return self.allows_strays or self.lists(name)
