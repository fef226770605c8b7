"""The compact forms of codes and scales that files and pickles hold. They never change."""

from math import prod

import numpy as np

from tilewright.dtypes import Array, DType, bf16, f16, f32

_MAGNITUDE = 0x7FFFFFFF
_USUAL_NAN = 0x7FC00000  # conversions give this for any other


def pack_nibbles(codes: Array) -> Array:
    """Codes from -8 to 7, in C order and in two's complement, two to a byte. The first takes the low nibble."""
    nibbles = codes.ravel().view(np.uint8)
    data: Array = nibbles[0::2] & 15
    data[: nibbles.size // 2] |= nibbles[1::2] << 4
    return data


def unpack_nibbles(data: Array, shape: tuple[int, ...]) -> Array:
    """The int8 codes that `pack_nibbles` was given."""
    size = prod(shape)
    if data.dtype != np.uint8 or data.shape != ((size + 1) // 2,) or min(shape, default=0) < 0:
        raise ValueError(
            f"4-bit codes of shape {shape} take {(size + 1) // 2} uint8 in a row, "
            f"and these are {data.dtype} of shape {data.shape}"
        )
    codes = np.empty(size, np.int8)
    codes[0::2] = (data << 4).view(np.int8) >> 4
    codes[1::2] = data[: size // 2].view(np.int8) >> 4
    return codes.reshape(shape)


def narrowest_type(factors: Array) -> DType:
    """bfloat16, or else float16, if that keeps every bit of these float32 scales or offsets. If not, float32."""
    bits = factors.view(np.uint32)
    # A bfloat16 is the upper half of a float32. NumPy's own type for it takes most of a second to import.
    if not (bits & 0xFFFF).any() and (bits[np.isnan(factors)] & _MAGNITUDE == _USUAL_NAN).all():
        return bf16
    with np.errstate(all="ignore"):
        return f16 if np.array_equal(factors.astype(np.float16).astype(np.float32).view(np.uint32), bits) else f32


def narrowest(factors: Array) -> Array:
    """The factors in their `narrowest_type`."""
    return factors.astype(narrowest_type(factors).numpy, copy=False)
