"""An orthogonal change of basis that spreads an outlier over a run of 64 values.

Rotating the rows of A and the columns of B alike leaves `A @ B` as it was. The signs and the order of the additions
are part of the file format, and never change.
"""

import numpy as np

from tilewright.dtypes import Array

_RUN = 64
# A bent sequence: its Walsh-Hadamard transform is flat, so a constant run keeps its magnitude in every place.
_SIGNS = "++++++++--++--++++++----+-+-+-+---++++---++-+--+-+-++-+-+--++--+"
_FACTORS = np.array([0.125 if sign == "+" else -0.125 for sign in _SIGNS], np.float32)


@np.errstate(all="ignore")
def rotate(x: Array) -> Array:
    """Rotate each whole run along the last axis, in float32. A shorter tail stays as it is."""
    return _with_runs(x, _butterflies(_runs(x) * _FACTORS))


@np.errstate(all="ignore")
def unrotate(x: Array) -> Array:
    """The inverse of `rotate`, but for rounding."""
    return _with_runs(x, _butterflies(_runs(x) * np.float32(0.125)) * np.sign(_FACTORS))


def _runs(x: Array) -> Array:
    count = x.shape[-1] // _RUN
    return x[..., : count * _RUN].astype(np.float32).reshape(*x.shape[:-1], count, _RUN)


def _with_runs(x: Array, runs: Array) -> Array:
    length = runs.shape[-2] * _RUN
    tail = x[..., length:].astype(np.float32)
    return np.concatenate([runs.reshape(*x.shape[:-1], length), tail], axis=-1)


def _butterflies(runs: Array) -> Array:
    """Each two values that lie `distance` apart become their sum and their difference, the nearest pairs first."""
    for distance in (1, 2, 4, 8, 16, 32):
        pairs = runs.reshape(*runs.shape[:-1], _RUN // (2 * distance), 2, distance)
        first, second = pairs[..., 0, :], pairs[..., 1, :]
        runs = np.stack([first + second, first - second], axis=-2).reshape(runs.shape)
    return runs
