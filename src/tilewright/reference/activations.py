"""Activations as fixed sequences of float32 operations, each but `gelu_rough` good to 1e-6, absolute or relative."""

import numpy as np

from tilewright.dtypes import Array
from tilewright.reference.floats import exp, fma, polynomial

# Minimax fits, highest power first.
_TAIL = (6.3328353e-06, 4.1384803e-05, 5.9715872e-05, 0.0032493172, 0.021157298, 0.049864136, 1.0)
_ROUGH_TAIL = (0.005349037, -0.040560972, -0.08665283, 0.9162125)
_EXP = (0.008290248, 0.041898243, 0.16667639, 0.49999148, 0.9999997, 1.0)
_TANH_SERIES = (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0)  # Taylor's, of tanh(x) / x in x ** 2


@np.errstate(all="ignore")
def gelu(x: Array) -> Array:
    """`x * P(Z < x)` for a standard normal Z, which is `relu(x) - |x| * P(Z > |x|)`.

    The tail is `0.5 / p(|x|) ** 16`, the form of Abramowitz and Stegun's 7.1.28.
    """
    x = x.astype(np.float32)
    distance = np.minimum(np.abs(x), np.float32(32))  # the tail is 0 by then, and inf / inf would be NaN
    power = polynomial(_TAIL, distance, fused=False)
    for _ in range(4):
        power = power * power
    return np.where(x < 0, np.float32(0), x) - (distance * np.float32(0.5)) / power


@np.errstate(all="ignore")
def gelu_rough(x: Array) -> Array:
    """`gelu` to within 2e-4, in half the operations. The tail is `p(|x|) ** 8`."""
    x = x.astype(np.float32)
    distance = np.minimum(np.abs(x), np.float32(5))
    tail = polynomial(_ROUGH_TAIL, distance)
    for _ in range(3):
        tail = tail * tail
    return fma(-distance, tail, np.where(x < 0, np.float32(0), x))


@np.errstate(all="ignore")
def silu(x: Array) -> Array:
    """`x / (1 + exp(-x))`, with `exp(t) = 2 ** n * p(t - n * ln 2)`."""
    x = np.maximum(x.astype(np.float32), np.float32(-88.5))  # from there down, 2 ** n is inf and the result 0
    t = np.maximum(-x, np.float32(-32))
    n = np.rint(t * np.float32(1.442695))
    rest = (t - n * np.float32(0.693359375)) - n * np.float32(-2.1219444e-4)  # ln 2 in two parts
    power = polynomial(_EXP, rest, fused=False) * np.ldexp(np.float32(1), n.astype(np.int32))
    return np.asarray(x / (np.float32(1) + power))


@np.errstate(all="ignore")
def gelu_tanh(x: Array) -> Array:
    """`x * (1 + tanh(u)) / 2` with `u = sqrt(2 / pi) * (x + 0.044715 * x ** 3)`, which is `x / (1 + exp(-2 * u))`."""
    x = np.maximum(x.astype(np.float32), np.float32(-16))  # the result is 0 by then, and -inf / inf would be NaN
    return np.asarray(x / (np.float32(1) + exp(fma(x * x, -0.071354816, -1.5957691) * x)))


@np.errstate(all="ignore")
def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    return np.asarray(np.float32(1) / (np.float32(1) + exp(-x.astype(np.float32))))


@np.errstate(all="ignore")
def tanh(x: Array) -> Array:
    """`(1 - exp(-2 * x)) / (1 + exp(-2 * x))`, or a series near 0, where that difference would cancel."""
    x = x.astype(np.float32)
    decay = exp(np.abs(x) * np.float32(-2))
    far = (np.float32(1) - decay) / (np.float32(1) + decay)
    return np.where(np.abs(x) < np.float32(0.3), polynomial(_TANH_SERIES, x * x) * x, np.copysign(far, x))


def activate(x: Array, activation: str | tuple[float, float] | None) -> Array:
    """The float32 values of a named activation, of a clamp to (low, high), or of none."""
    x = x.astype(np.float32)
    if activation is None:
        return x
    if activation == "relu":
        activation = (0, np.inf)
    if isinstance(activation, str):
        curves = {curve.__name__: curve for curve in (gelu, gelu_rough, gelu_tanh, sigmoid, silu, tanh)}
        return curves[activation](x)
    low, high = np.float32(activation[0]), np.float32(activation[1])
    return np.where(x < low, low, np.where(x > high, high, x))


@np.errstate(all="ignore")
def gated(gate: Array, up: Array, *, activation: str | tuple[float, float] | None = "silu") -> Array:
    """`activation(gate) * up`, in float32."""
    return np.asarray(activate(gate, activation) * up.astype(np.float32))
