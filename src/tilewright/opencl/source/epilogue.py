"""What follows the sums: `reference.epilogue`, step for step, with no contraction."""

import numpy as np

from tilewright.kernels.expressions.activations import EXP, GELU_TAIL
from tilewright.opencl.source.blocks import scope, vector


def _literal(value: float) -> str:
    return f"{float(np.float32(value)).hex()}f"


def _horner(coefficients: tuple[float, ...], x: str) -> str:
    total = _literal(coefficients[0])
    for coefficient in coefficients[1:]:
        total = f"({total} * {x} + {_literal(coefficient)})"
    return total


def activation(name: str, width: int) -> str:
    """Defines `activate` as "gelu", "silu" or "clamp", which also stands for relu and for none.

    fmin and fmax drop a NaN, so it reaches the result through comparisons alone.
    """
    row, whole = vector("float", width), vector("int", width)
    bodies = {
        "clamp": [f"return x < low ? ({row})low : x > high ? ({row})high : x;"],
        "gelu": [
            f"const {row} size = fmin(fabs(x), 32.0f);",
            f"{row} power = {_horner(GELU_TAIL, 'size')};",
            *["power *= power;"] * 4,
            f"return (x < 0.0f ? ({row})0.0f : x) - size * 0.5f / power;",
        ],
        "silu": [
            f"x = x < -88.5f ? ({row})-88.5f : x;",
            f"const {row} t = fmax(-x, -32.0f), n = rint(t * 1.442695f);",
            f"const {row} rest = (t - n * 0.693359375f) - n * -2.1219444e-4f;",
            f"return x / (1.0f + {_horner(EXP, 'rest')} * as_{row}((convert_{whole}(n) + 127) << 23));",
        ],
    }
    return scope(f"{row} activate({row} x, const float low, const float high)", bodies[name])
