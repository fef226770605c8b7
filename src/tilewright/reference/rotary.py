"""Rotary positions, with cosines and sines from plain float64 arithmetic, since each CPU's libm has its own."""

import math

import numpy as np

from tilewright.dtypes import Array
from tilewright.reference.floats import polynomial

# Taylor's series in the square of the angle, highest power first. Up to pi / 4, they lack less than 1e-11.
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in reversed(range(7))]
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(6))]
_ROUNDER = 1.5 * 2**52  # float64 has only integers here


@np.errstate(all="ignore")
def rotary_angles(positions: Array, frequencies: Array) -> Array:
    """(tokens, 2, pairs): the cosines, then the sines, of each position times each frequency in float32."""
    angles = positions.astype(np.float32)[:, None] * frequencies.astype(np.float32)
    quarter_turns = angles.astype(np.float64) * (2 / math.pi)
    rounded = quarter_turns + _ROUNDER
    rest = (quarter_turns - (rounded - _ROUNDER)) * (math.pi / 2)
    cosine = polynomial(_COSINE, rest * rest, fused=False).astype(np.float32)
    sine = (polynomial(_SINE, rest * rest, fused=False) * rest).astype(np.float32)
    quadrant = rounded.view(np.int64) % 4
    cosines = np.choose(quadrant, [cosine, -sine, -cosine, sine])
    sines = np.choose(quadrant, [sine, cosine, -sine, -cosine])
    return np.stack([cosines, sines], axis=1)


@np.errstate(all="ignore")
def rotary(x: Array, angles: Array) -> Array:
    """The float32 result of `tw.nn.rotary`."""
    first, second = np.split(x.astype(np.float32), 2, axis=-1)
    cosines, sines = np.split(angles.astype(np.float32), 2, axis=-2)
    return np.concatenate([first * cosines - second * sines, second * cosines + first * sines], axis=-1)
