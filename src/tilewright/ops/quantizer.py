"""`quantize`."""

from dataclasses import replace
from typing import Any

from tilewright.calls import ARRAY, Trace, View, operation
from tilewright.calls.arrays import as_array, element_type
from tilewright.calls.checks import as_flag, one_of
from tilewright.dtypes import Array, f32, i8
from tilewright.formats import BLOCKS, NIBBLE_BLOCK, Format
from tilewright.ops.factors import QUANTIZABLE
from tilewright.ops.feedback import Moments, checked_samples, with_feedback
from tilewright.ops.format_checks import checked_bits, require_steppable
from tilewright.ops.quantized import Quantized, QuantizedView
from tilewright.ops.quantizing import Per, to_codes

__all__ = ["quantize"]

_FEWEST_AXES = {"row": 1, "column": 2, "tensor": 0}


def quantize(
    x: Any,
    per: Per,
    *,
    bits: int = 8,
    block: int | None = None,
    offsets: bool = False,
    rotate: bool | None = None,
    stepped: bool = False,
    samples: Any = None,
) -> Quantized:
    """Codes with a scale for each row or column of the last two axes, or with one for the whole tensor.

    `block` (16, 32, 64, 128 or 256) cuts each row or column into runs with a scale each. With `offsets`, there is an
    offset beside each scale. `rotate` first spreads each outlier of a row or column over 64 values.

    8-bit codes are `x * (127 / absmax)`, with ties away from zero, and their scales `absmax / 127`. 4-bit codes are
    in blocks, of 32 by default, whose scales come from a search for the least squared error. Where absmax is below
    2**-120, codes and scale are 0. Where it is not finite, the codes are 0 and the scale is NaN.

    `stepped` 4-bit codes multiply as fast as 8-bit ones, and are rotated unless `rotate` is False. `samples` are rows
    that the matrix will meet in a product. Each code then makes up for the errors of those before it, on such rows.
    """
    quantized: Quantized = _quantize(x, per, bits, block, offsets, stepped if rotate is None else rotate, stepped)
    if samples is None:
        return quantized
    x = as_array(x, "x")
    moments = checked_samples(samples, x.shape, per)
    return fed_back(quantized, x, -1 if per == "row" else -2, moments)


def fed_back(quantized: Quantized, x: Array, k_axis: int, moments: Moments) -> Quantized:
    """The matrix `x` with the scales and steps that it has in `quantized`, and codes from error feedback."""
    if k_axis == -1:
        return fed_back(quantized.T, x.T, -2, moments).T
    _, *factors = quantized._parts
    return Quantized._of_parts([with_feedback(x, factors, quantized._format, moments), *factors], quantized._format)


@operation(x=ARRAY)
def _quantize(
    trace: Trace, x: View, per: Per, bits: Any, block: Any, offsets: Any, rotate: Any, stepped: Any
) -> QuantizedView:
    one_of(_FEWEST_AXES, per, "per")
    element_type(x.dtype, "x", QUANTIZABLE)
    if x.ndim < (axes := _FEWEST_AXES[per]):
        raise ValueError(f'x has shape {x.shape}; per="{per}" needs at least {axes} {"axis" if axes == 1 else "axes"}')
    offsets, stepped, rotate = as_flag(offsets, "offsets"), as_flag(stepped, "stepped"), as_flag(rotate, "rotate")
    bits = checked_bits(bits)
    block = one_of(BLOCKS, block, "block") if block is not None else NIBBLE_BLOCK if bits == 4 else None
    if stepped:
        require_steppable(bits, block, offsets)
    if per == "tensor" and (block or rotate):
        cause = "rotation runs" if rotate else "4-bit codes are in blocks, which run" if bits == 4 else "blocks run"
        raise ValueError(f'per is "tensor", and {cause} along a row or a column; pass per="row" or per="column"')
    format = Format(i8, f32, f32 if offsets else None, bits, block, rotated=-2 if rotate else None)
    if stepped:
        format = replace(format, block=None, stepped=True)
    return QuantizedView(**vars(to_codes(trace, x, per, format)))
