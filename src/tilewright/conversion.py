"""The one policy for converting a model's weights, which `models/` and `torch/` share.

Weights here are (outputs, inputs), as PyTorch keeps them.
"""

from typing import Any, Literal, TypeAlias

from tilewright.dtypes import Array, f16, f32, i8
from tilewright.formats import NIBBLE_BLOCK, Format
from tilewright.ops import Packed, Quantized, pack, quantize
from tilewright.ops.feedback import Moments as Moments
from tilewright.ops.quantizer import fed_back

# The short names of formats, which users give and saved PyTorch models hold. "half" is 16-bit floats of either kind.
Mode: TypeAlias = Literal["row", "group", "float", "rotated", "half"]


def format_for(bits: int, mode: Mode | Literal["auto"] = "auto") -> Format:
    """Unless a mode is named, 8 bits are rotated. With 4, the blocks already confine an outlier."""
    if mode == "auto":
        mode = "rotated" if bits == 8 else "row"
    if mode == "half":
        return Format(f16)
    block = NIBBLE_BLOCK if bits == 4 else None
    if mode == "rotated":
        return Format(i8, f32, bits=bits, block=block, rotated=-2, inputs="row")
    return Format(i8, f32, bits=bits, block=block, inputs=mode)


def head_format(bits: int) -> Format:
    """For a head whose inputs cannot be smoothed, since no norm is known. Each of its errors reaches a logit."""
    return format_for(8, "half") if bits == 8 else TABLE


TABLE = format_for(8, "float")  # for a table that may be such a head too


def mode_of(format: Format) -> Mode:
    return "rotated" if format.rotated else format.inputs or "half"


def quantize_as(format: Format, weight: Any) -> Quantized:
    return quantize(weight, "row", bits=format.bits, block=format.block, rotate=format.rotated is not None)


def pack_as(format: Format, weight: Quantized, input_scales: Array | None = None) -> Packed:
    return pack(weight.T, inputs=format.inputs or "row", input_scales=input_scales)


def calibrated(weight: Array, moments: Moments, input_scales: Array | None) -> Packed:
    """The 4 bits to choose where inputs are known. `moments` are those of the inputs after their scales."""
    weight = weight if input_scales is None else weight / input_scales
    codes = fed_back(quantize(weight, "row", bits=4, stepped=True), weight, -1, moments)
    return pack(codes.T, input_scales=input_scales)
