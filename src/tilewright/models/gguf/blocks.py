"""GGUF's tensor types, as ours. A quantized type keeps its codes: only their layout and their zero change.

Each type is a record, which is one block as the file stores it, and a function that takes an array of them apart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.dtypes import Array


class _Parts(NamedTuple):
    """`codes * scales + offsets`, for each of the records along the first axis."""

    codes: Array
    scales: Array
    offsets: Array | None = None


def _fields(packed: Array, bits: int, run: int) -> Array:
    """Unpacks fields of `bits`. Each `run` of bytes gives all its lowest fields first, then the next, and so on."""
    runs = packed.reshape(len(packed), -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = (runs >> shifts) & (2**bits - 1)
    return fields.reshape(len(packed), -1).view(np.int8)


def _floats(halves: Array) -> Array:
    return halves.astype(np.float32)[:, None]


def _centered(nibbles: Array, scales: Array, offsets: Array) -> _Parts:
    """Our 4-bit codes run from -8, and GGUF's from 0."""
    return _Parts(nibbles - 8, scales, offsets + 8 * scales)


def _five_bits(blocks: Array) -> Array:
    codes: Array = _fields(blocks["low"], 4, run=16) | _fields(blocks["high"], 1, run=1) << 4
    return codes


def _scales_and_offsets(blocks: Array) -> tuple[Array, Array]:
    """Q4_K and Q5_K give each 32 codes a 6-bit factor of the block's scale, and one of its offset.

    The first four of each lie in the low bits of a byte. The last four take their low bits from a nibble of the last
    four bytes, and their top two from what the first four left free.
    """
    first, nibbles = blocks["factors"][:, :8], blocks["factors"][:, 8:]
    last = _fields(nibbles, 4, run=4).view(np.uint8) | (first >> 6) << 4
    scale_factors = np.concatenate([first[:, :4] & 63, last[:, :4]], axis=1)
    offset_factors = np.concatenate([first[:, 4:] & 63, last[:, 4:]], axis=1)
    return _floats(blocks["scale"]) * scale_factors, -_floats(blocks["offset"]) * offset_factors


def _q8_0(blocks: Array) -> _Parts:
    return _Parts(blocks["codes"], _floats(blocks["scale"]))


def _q4_0(blocks: Array) -> _Parts:
    return _Parts(_fields(blocks["low"], 4, run=16) - 8, _floats(blocks["scale"]))


def _q4_1(blocks: Array) -> _Parts:
    return _centered(_fields(blocks["low"], 4, run=16), _floats(blocks["scale"]), _floats(blocks["offset"]))


def _q5_0(blocks: Array) -> _Parts:
    return _Parts(_five_bits(blocks) - 16, _floats(blocks["scale"]))


def _q5_1(blocks: Array) -> _Parts:
    return _Parts(_five_bits(blocks), _floats(blocks["scale"]), _floats(blocks["offset"]))


def _q4_k(blocks: Array) -> _Parts:
    return _centered(_fields(blocks["low"], 4, run=32), *_scales_and_offsets(blocks))


def _q5_k(blocks: Array) -> _Parts:
    codes = _fields(blocks["low"], 4, run=32) | _fields(blocks["high"], 1, run=32) << 4
    return _Parts(codes, *_scales_and_offsets(blocks))


def _q6_k(blocks: Array) -> _Parts:
    codes = _fields(blocks["low"], 4, run=64) | _fields(blocks["high"], 2, run=32) << 4
    return _Parts(codes - 32, _floats(blocks["scale"]) * blocks["factors"])


@dataclass(frozen=True)
class _Type:
    record: list[tuple[str, str]]
    split: Callable[[Array], _Parts]
    bits: int  # that we hold a code in
    block: int = 32  # codes to a scale


_SCALE, _OFFSET = ("scale", "<f2"), ("offset", "<f2")
_QUANTIZED = {
    "Q8_0": _Type([_SCALE, ("codes", "32i1")], _q8_0, bits=8),
    "Q4_0": _Type([_SCALE, ("low", "16u1")], _q4_0, bits=4),
    "Q4_1": _Type([_SCALE, _OFFSET, ("low", "16u1")], _q4_1, bits=4),
    "Q5_0": _Type([_SCALE, ("high", "4u1"), ("low", "16u1")], _q5_0, bits=8),
    "Q5_1": _Type([_SCALE, _OFFSET, ("high", "4u1"), ("low", "16u1")], _q5_1, bits=8),
    "Q4_K": _Type([_SCALE, _OFFSET, ("factors", "12u1"), ("low", "128u1")], _q4_k, bits=4),
    "Q5_K": _Type([_SCALE, _OFFSET, ("factors", "12u1"), ("high", "32u1"), ("low", "128u1")], _q5_k, bits=8),
    "Q6_K": _Type([("low", "128u1"), ("high", "64u1"), ("factors", "16i1"), _SCALE], _q6_k, bits=8, block=16),
}
_FLOATS = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": np.dtype(ml_dtypes.bfloat16)}

TYPES = (*_FLOATS, *_QUANTIZED)


def decode(rows: Array, type_name: str) -> Array | tw.Quantized:
    """The matrix whose rows are stored in `rows`, a contiguous matrix of bytes."""
    if type_name in _FLOATS:
        floats: Array = rows.view(_FLOATS[type_name])
        return floats
    kind = _QUANTIZED[type_name]
    with np.errstate(invalid="ignore"):  # scales that are not finite are refused with the tensor's name, later
        codes, scales, offsets = kind.split(rows.reshape(-1).view(kind.record))
    shape = (len(rows), -1)
    return tw.Quantized(
        codes.reshape(shape),
        scales.reshape(shape),
        bits=kind.bits,
        block=(1, kind.block),
        offsets=None if offsets is None else offsets.reshape(shape),
    )
