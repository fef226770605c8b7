"""The checks of the arguments with which users name a format."""

from typing import Any

from tilewright.calls import Shape
from tilewright.calls.arrays import listed
from tilewright.calls.checks import is_integer, one_of
from tilewright.dtypes import Array, f32, i8
from tilewright.formats import BLOCKS, NIBBLE_BLOCK, Format
from tilewright.ops.grids import require_steps


def checked_format(
    bits: Any, block: Any, offsets: Array | None, steps: Array | None, rotated: Any, shape: Shape
) -> Format:
    """From the arguments of `Quantized`, whose codes have this shape."""
    length, axis = (None, -2) if block is None else _checked_block(block, shape)
    bits, rotated = checked_bits(bits), _checked_axis(rotated, shape)
    if steps is None:
        return Format(i8, f32, None if offsets is None else f32, bits, length, axis, rotated)
    require_steppable(bits, length, offsets is not None)
    require_steps(steps)
    format = Format(i8, f32, bits=4, block_axis=axis, rotated=rotated, stepped=True)
    if steps.shape != (wanted := format.blocks_in(shape)):
        raise ValueError(f"steps have shape {steps.shape}; codes of shape {shape} in blocks of {block} need {wanted}")
    return format


def require_steppable(bits: int, block: int | None, has_offsets: bool) -> None:
    if (bits, block, has_offsets) != (4, NIBBLE_BLOCK, False):
        raise ValueError(f"the stepped format needs bits=4, blocks of {NIBBLE_BLOCK} and no offsets")


def checked_bits(bits: Any) -> int:
    return one_of((4, 8), bits, "bits")


def _checked_block(block: Any, shape: Shape) -> tuple[int, int]:
    """Its length, and the axis along which it runs."""
    rule = f"it must be (n, 1) or (1, n), where n is {listed(BLOCKS)}"
    if not (isinstance(block, tuple | list) and all(map(is_integer, block))):
        raise TypeError(f"block is {block!r}; {rule}")
    if len(block) != 2 or min(block) != 1 or max(block) not in BLOCKS:
        raise ValueError(f"block is {block!r}; {rule}")
    axis = -1 if block[0] == 1 else -2
    if len(shape) < -axis:
        raise ValueError(f"block is {block!r}, and codes of shape {shape} have too few axes for it")
    return int(block[axis]), axis


def _checked_axis(rotated: Any, shape: Shape) -> int | None:
    if rotated is None:
        return None
    if not is_integer(rotated):
        raise TypeError(f"rotated is {rotated!r}; it must be the axis along which the codes are rotated, or None")
    axis = int(rotated) - len(shape) if rotated >= 0 else int(rotated)
    if not -min(len(shape), 2) <= axis < 0:
        raise ValueError(f"rotated is {rotated}; it must be one of the last two axes of codes of shape {shape}")
    return axis
