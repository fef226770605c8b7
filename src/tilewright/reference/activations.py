"""gelu and silu as fixed sequences of float32 operations, each good to 1e-6, absolute or relative."""

import numpy as np

from tilewright.dtypes import Array

# Minimax fits, highest power first.
_TAIL = (6.3328353e-06, 4.1384803e-05, 5.9715872e-05, 0.0032493172, 0.021157298, 0.049864136, 1.0)
_EXP = (0.008290248, 0.041898243, 0.16667639, 0.49999148, 0.9999997, 1.0)


def _horner(coefficients: tuple[float, ...], x: Array) -> Array:
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + np.float32(coefficient)
    return total


@np.errstate(all="ignore")
def gelu(x: Array) -> Array:
    """`x * P(Z < x)` for a standard normal Z, which is `relu(x) - |x| * P(Z > |x|)`.

    The tail is `0.5 / p(|x|) ** 16`, the form of Abramowitz and Stegun's 7.1.28.
    """
    x = x.astype(np.float32)
    distance = np.minimum(np.abs(x), np.float32(32))  # the tail is 0 by then, and inf / inf would be NaN
    power = _horner(_TAIL, distance)
    for _ in range(4):
        power = power * power
    return np.where(x < 0, np.float32(0), x) - (distance * np.float32(0.5)) / power


@np.errstate(all="ignore")
def silu(x: Array) -> Array:
    """`x / (1 + exp(-x))`, with `exp(t) = 2 ** n * p(t - n * ln 2)`."""
    x = np.maximum(x.astype(np.float32), np.float32(-88.5))  # from there down, 2 ** n is inf and the result 0
    t = np.maximum(-x, np.float32(-32))
    n = np.rint(t * np.float32(1.442695))
    rest = (t - n * np.float32(0.693359375)) - n * np.float32(-2.1219444e-4)  # ln 2 in two parts
    exp = _horner(_EXP, rest) * np.ldexp(np.float32(1), n.astype(np.int32))
    return np.asarray(x / (np.float32(1) + exp))
