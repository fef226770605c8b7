"""The compact forms of codes and scales that files and pickles hold. They never change."""

from math import prod

import numpy as np

from tilewright.dtypes import Array, bf16, f16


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


def narrowest(factors: Array) -> Array:
    """Float32 scales or offsets as bfloat16, or else as float16, if that keeps every bit. If not, as they are."""
    for dtype in (bf16, f16):
        with np.errstate(all="ignore"):
            narrow = factors.astype(dtype.numpy)
        if np.array_equal(narrow.astype(np.float32).view(np.uint32), factors.view(np.uint32)):
            return narrow
    return factors
