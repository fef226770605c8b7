"""The one policy for converting a model's weights, which `models/`, `torch/` and `onnx/` share.

Weights here are (outputs, inputs), as PyTorch keeps them. Only +, *, / and sqrt are used, in a fixed order, so
that every CPU gets the same bits: NumPy's `sum` and `mean` order their additions by the width of its vectors.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tilewright.dtypes import Array, f16, f32, i8
from tilewright.formats import NIBBLE_BLOCK, Format
from tilewright.ops import Packed, Quantized, pack, quantize
from tilewright.ops.feedback import Moments as Moments
from tilewright.ops.quantizer import fed_back

# The short names of formats, which users give and saved PyTorch models hold. "half" is 16-bit floats of either kind.
Mode: TypeAlias = Literal["row", "group", "float", "rotated", "half"]

_RUN_ROWS = 256  # are widened at a time, so that no tensor is ever held whole in float32
_LARGEST_SCALE = 2.0**8
_LARGEST_PROMINENCE = 32.0  # with more, a channel's weights outweigh the others of their rotation, and errors grow


class Norm(NamedTuple):
    """The parameters of a layer norm, or of an RMS norm, which has no bias."""

    weight: Array
    bias: Array | None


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


def to_matrix(tensors: Sequence[Any], bits: int | None, after: Norm | None) -> Packed:
    """The (inputs, outputs) weights of one product that gives all the tensors' outputs, side by side.

    With no `bits`, quantized tensors keep their codes, and floats take 8 bits.
    """
    if bits is None and all(isinstance(tensor, Quantized) for tensor in tensors):
        return pack(stack_quantized(tensors).T)
    arrays = [to_floats(tensor) for tensor in tensors]
    if bits in (16, 32):
        return pack(np.concatenate([_with_bits(array, bits) for array in arrays]).T)
    format = format_for(bits or 8)
    if after is None or not format.rotated:
        return pack_as(format, _quantized(format, _runs(arrays)))
    scales = _smoothing_scales(arrays, after)
    smoothed = (run * scales for run in _runs(arrays))
    return pack_as(format, _quantized(format, smoothed), input_scales=1 / scales)


def to_table(tensor: Any, bits: int | None) -> Any:
    """Rows to look up. Four bits would save little here, since a `Quantized` holds a code in a byte."""
    if bits is None and isinstance(tensor, Quantized):
        return tensor
    array = to_floats(tensor)
    return _with_bits(array, bits) if bits in (16, 32) else _quantized(format_for(8), _runs([array]))


def to_floats(tensor: Any) -> Array:
    floats: Array = tensor.dequantize() if isinstance(tensor, Quantized) else tensor
    return floats


def runs_of_rows(array: Any) -> Iterator[Array]:
    for start in range(0, len(array), _RUN_ROWS):
        yield array[start : start + _RUN_ROWS]


def stack_quantized(parts: Sequence[Quantized]) -> Quantized:
    """The rows of all parts, with every value unchanged. Where formats differ, the finest holds them all."""
    if len(parts) == 1:
        return parts[0]
    width = parts[0].shape[1]
    runs = [part.block[1] if part.block else width for part in parts]
    run = min(runs)

    def stacked(per_block: Sequence[Array]) -> Array:
        blocks = -(-width // run)
        refined = [np.repeat(values, -(-own // run), 1) for values, own in zip(per_block, runs, strict=True)]
        return np.concatenate([values[:, :blocks] for values in refined])

    offsets = None
    if any(part.offsets is not None for part in parts):
        offsets = stacked([np.zeros_like(part.scales) if part.offsets is None else part.offsets for part in parts])
    return Quantized(
        np.concatenate([part.codes for part in parts]),
        stacked([part.scales for part in parts]),
        bits=max(part.bits for part in parts),
        block=(1, run) if any(part.block for part in parts) else None,
        offsets=offsets,
        rotated=parts[0].rotated,
    )


def row_lengths(tensor: Any) -> Array:
    squares = (_sum_of_rows(np.square(run.T, dtype=np.float64, order="C")) for run in _runs([to_floats(tensor)]))
    lengths: Array = np.sqrt(np.concatenate(list(squares)))
    return lengths


def prominence(layers: Sequence[Array]) -> Array:
    """How much larger each channel of the residual path is than any one norm says, by each layer's gains on it.

    A channel that is favored throughout grows huge. The measure is the fifth power of its root-mean-square gain over
    the median channel's. Powers from 3 to 5 did equally well on average, on checkpoints of four families, and 5 did
    best on bert-base's worst sentences.
    """
    gains = np.sqrt(_sum_of_rows(np.square(layers, dtype=np.float64)))
    usual = np.sort(gains)[len(gains) // 2]
    ratios = np.clip(gains / usual, 1, _LARGEST_PROMINENCE) if usual else np.ones_like(gains)
    powers: Array = np.minimum(np.square(np.square(ratios)) * ratios, _LARGEST_PROMINENCE)
    return powers


def _with_bits(array: Array, bits: int) -> Array:
    """float32, float16, or bfloat16 if that is what the checkpoint has. What float16 would flush stays float32."""
    array = np.asarray(array)
    if array.dtype.itemsize * 8 == bits:
        return array
    if 0 < max(array.max(initial=0), -array.min(initial=0)) < np.finfo(np.float16).smallest_normal:
        bits = 32
    with np.errstate(over="raise"):
        return array.astype(f"float{bits}")


def _quantized(format: Format, runs: Iterator[Array]) -> Quantized:
    return stack_quantized([quantize_as(format, run) for run in runs])


def _runs(arrays: Sequence[Array]) -> Iterator[Array]:
    for array in arrays:
        for rows in runs_of_rows(array):
            yield np.ascontiguousarray(rows, np.float32)


def _smoothing_scales(arrays: Sequence[Array], norm: Norm) -> Array:
    """A factor for each input channel, by which its weights grow and its activations shrink.

    A norm's gain and bias say how large each channel of its output is. The factor is the square root of that size
    over the weights' own, which shares a channel's outliers evenly between the two sides (SmoothQuant, Xiao et al.
    2023, with no calibration).
    """
    squares = np.zeros(norm.weight.shape)
    for run in _runs(arrays):
        squares += _sum_of_rows(np.square(run, dtype=np.float64))
    weight_size = np.sqrt(squares / sum(len(array) for array in arrays))

    input_power = np.square(norm.weight, dtype=np.float64)
    if norm.bias is not None:
        input_power += np.square(norm.bias, dtype=np.float64)
    input_size = np.sqrt(input_power)

    is_used = (input_size > 0) & (weight_size > 0)
    ratios = np.divide(input_size, weight_size, out=np.ones_like(input_size), where=is_used)
    scales: Array = np.clip(np.sqrt(ratios), 1 / _LARGEST_SCALE, _LARGEST_SCALE).astype(np.float32)
    return scales


def _sum_of_rows(rows: Array) -> Array:
    """Adds the last half of the rows to the first, in place, until one row is left."""
    while len(rows) > 1:
        half = len(rows) // 2
        rows[:half] += rows[-half:]
        rows = rows[:-half]
    total: Array = rows[0]
    return total
