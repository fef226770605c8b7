"""The plain arrays that a recording's steps read. They are held, so every step would see their last values."""

from typing import Any

import numpy as np

from tilewright.dtypes import Array
from tilewright.graph.nests import leaves
from tilewright.programs.values import refuse

_MOST_BYTES = 1 << 18  # that are compared whole. Reading all weights twice would slow a first call.
_SAMPLES = 256  # of a larger array, evenly spread


class HeldArrays:
    def __init__(self) -> None:
        self._digests: list[tuple[Array, int]] = []

    def note(self, operands: Any) -> None:
        self._digests += [(x, _digest(x)) for x in leaves(operands) if isinstance(x, np.ndarray)]

    def require_unchanged(self) -> None:
        if any(_digest(array) != digest for array, digest in self._digests):
            refuse("a change to a plain array that an earlier step has read", "give that step a copy of it")

    def clear(self) -> None:
        self._digests.clear()


def _digest(array: Array) -> int:
    step = array.size // _SAMPLES | 1  # odd, so that it does not keep to a few columns
    return hash((array if array.nbytes <= _MOST_BYTES else array.flat[::step]).tobytes())
