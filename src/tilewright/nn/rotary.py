"""Rotary positions."""

from typing import Any

from tilewright.calls import ARRAY, OUTPUT, Trace, View, operation
from tilewright.calls.arrays import element_type
from tilewright.dtypes import FLOATS, INTEGERS, f32, f64
from tilewright.kernels.rotary import Rotary, RotaryAngles
from tilewright.nn.floats import float_result, float_type
from tilewright.nn.lengths import integer_vector


def rotary_angles(positions: Any, frequencies: Any, *, out: Any = None) -> Any:
    """The float32 cosines and sines of each position times each frequency, of shape (tokens, 2, pairs)."""
    return _rotary_angles(positions, frequencies, out)


def rotary(x: Any, angles: Any, *, out: Any = None) -> Any:
    """Turn the heads of `x`, of shape (tokens, heads, size), by their tokens' `rotary_angles`.

    Value `i` of a head is paired with value `i + size // 2`, as in transformers' Llama.
    """
    return _rotary(x, angles, out)


@operation(positions=ARRAY, frequencies=ARRAY, out=OUTPUT)
def _rotary_angles(trace: Trace, positions: View, frequencies: View, out: View | None) -> View:
    positions = integer_vector(trace, positions, "positions")
    element_type(frequencies.dtype, "frequencies", (*FLOATS, f64))
    if frequencies.ndim != 1:
        raise ValueError(f"frequencies has shape {frequencies.shape}; it must have one axis")
    out = trace.result(out, (positions.shape[0], 2, frequencies.shape[0]), f32)
    kernel = RotaryAngles(trace.isa, element_type(positions.dtype, "positions", INTEGERS))
    trace.launch(kernel, positions=positions, frequencies=trace.converted(frequencies, f32), out=out)
    return out


@operation(x=ARRAY, angles=ARRAY, out=OUTPUT)
def _rotary(trace: Trace, x: View, angles: View, out: View | None) -> View:
    x_type = float_type(x, "x")
    float_type(angles, "angles")
    if x.ndim not in (3, 4) or x.shape[-1] % 2:
        raise ValueError(f"x has shape {x.shape}; it must be ([batch,] tokens, heads, size), with an even size")
    wanted = (*x.shape[:-2], 2, x.shape[-1] // 2)
    if angles.shape not in (wanted[-3:], wanted):
        raise ValueError(f"angles has shape {angles.shape}; for x of shape {x.shape} it must have {wanted[-3:]}")
    out = float_result(trace, out, x.shape, x_type)
    kernel = Rotary(trace.isa, x_type, float_type(out, "out"))
    trace.launch(kernel, x=x, angles=trace.converted(angles, f32), out=out)
    return out
