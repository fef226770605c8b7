"""The checks of the arguments with which users name a format."""

from numbers import Integral
from typing import Any

from tilewright.calls import Shape
from tilewright.calls.arrays import listed
from tilewright.dtypes import f32, i8
from tilewright.formats import BLOCKS, Format


def checked_format(bits: Any, block: Any, has_offsets: bool, rotated: Any, shape: Shape) -> Format:
    """From the arguments of `Quantized`, whose codes have this shape."""
    length, axis = (None, -2) if block is None else _checked_block(block, shape)
    return Format(
        i8, f32, f32 if has_offsets else None, checked_bits(bits), length, axis, _checked_axis(rotated, shape)
    )


def checked_bits(bits: Any) -> int:
    return _one_of((4, 8), bits, "bits")


def checked_length(block: Any) -> int:
    return _one_of(BLOCKS, block, "block")


def _is_integer(x: object) -> bool:
    return isinstance(x, Integral) and not isinstance(x, bool)


def _one_of(choices: tuple[int, ...], number: Any, name: str) -> int:
    if not (_is_integer(number) and number in choices):
        raise (ValueError if _is_integer(number) else TypeError)(f"{name} is {number!r}; it must be {listed(choices)}")
    return int(number)


def _checked_block(block: Any, shape: Shape) -> tuple[int, int]:
    """Its length, and the axis along which it runs."""
    rule = f"it must be (n, 1) or (1, n), where n is {listed(BLOCKS)}"
    if not (isinstance(block, tuple | list) and all(map(_is_integer, block))):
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
    if not _is_integer(rotated):
        raise TypeError(f"rotated is {rotated!r}; it must be the axis along which the codes are rotated, or None")
    axis = int(rotated) - len(shape) if rotated >= 0 else int(rotated)
    if not -min(len(shape), 2) <= axis < 0:
        raise ValueError(f"rotated is {rotated}; it must be one of the last two axes of codes of shape {shape}")
    return axis
