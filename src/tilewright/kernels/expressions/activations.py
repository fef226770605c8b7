"""Activations, operation for operation as the reference spells them out, so the bits are the same."""

from typing import Literal, TypeAlias

from tilewright.dtypes import f32, i32
from tilewright.ir import Value, exp, fma, maximum, minimum, polynomial, select

Activation: TypeAlias = Literal["clamp", "gelu", "gelu_rough", "gelu_tanh", "sigmoid", "silu", "tanh"]

NONLINEAR_VECTORS = 4  # at a time. Each is one long chain of steps, and four chains keep the CPU's units busy.

# Highest power first.
GELU_TAIL = (6.3328353e-06, 4.1384803e-05, 5.9715872e-05, 0.0032493172, 0.021157298, 0.049864136, 1.0)
EXP = (0.008290248, 0.041898243, 0.16667639, 0.49999148, 0.9999997, 1.0)
_ROUGH_GELU_TAIL = (0.005349037, -0.040560972, -0.08665283, 0.9162125)
_TANH_SERIES = (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0)
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which is then the sum's low bits


def _horner(coefficients: tuple[float, ...], x: Value) -> Value:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def gelu(x: Value) -> Value:
    distance = minimum(32.0, abs(x))
    power = _horner(GELU_TAIL, distance)
    for _ in range(4):
        power = power * power
    return maximum(0.0, x) - (distance * 0.5) / power


def gelu_rough(x: Value) -> Value:
    distance = minimum(5.0, abs(x))
    tail = polynomial(_ROUGH_GELU_TAIL, distance)
    for _ in range(3):
        tail = tail * tail
    return fma(-distance, tail, maximum(0.0, x))


def silu(x: Value) -> Value:
    x = maximum(-88.5, x)
    t = maximum(-32.0, -x)
    rounded = t * 1.442695 + _ROUNDER
    n = rounded - _ROUNDER
    # The two products that may be fused are exact, so the bits are the same either way.
    rest = n.times_plus(-0.693359375, t) - n * -2.1219444e-4
    power_of_two = ((rounded.view(i32) + 127) << 23).view(f32)
    return x / _horner(EXP, rest).times_plus(power_of_two, 1.0)


def gelu_tanh(x: Value) -> Value:
    x = maximum(-16.0, x)
    return x / (1.0 + exp(fma(x * x, -0.071354816, -1.5957691) * x))


def sigmoid(x: Value) -> Value:
    return 1.0 / (1.0 + exp(-x))


def tanh(x: Value) -> Value:
    decay = exp(abs(x) * -2.0)
    far = (1.0 - decay) / (1.0 + decay)
    return select(abs(x) < 0.3, polynomial(_TANH_SERIES, x * x) * x, select(x < 0.0, -far, far))
