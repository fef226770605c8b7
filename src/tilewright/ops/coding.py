"""What a `Quantized` is besides its arrays: its bits, its blocks and its rotation, and their checks."""

from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any

from tilewright.calls import Shape
from tilewright.calls.arrays import listed
from tilewright.kernels.gemm.formats import BLOCKS


@dataclass(frozen=True)
class Coding:
    """Axes are -1 or -2. Use `of`, since a prepared call knows a coding by its address."""

    bits: int = 8
    block_length: int | None = None
    block_axis: int | None = None
    rotated: int | None = None

    @staticmethod
    def of(bits: int, block_length: int | None, block_axis: int | None, rotated: int | None) -> "Coding":
        return _first_equal(Coding(bits, block_length, block_axis if block_length else None, rotated))

    @staticmethod
    def checked(bits: Any, block: Any, rotated: Any, shape: Shape) -> "Coding":
        """From the arguments of `Quantized`, whose codes have this shape."""
        block_length, block_axis = (None, None) if block is None else _checked_block(block, shape)
        return Coding.of(checked_bits(bits), block_length, block_axis, _checked_axis(rotated, shape))

    @property
    def block(self) -> tuple[int, int] | None:
        """A block's extent on the last two axes."""
        if self.block_length is None:
            return None
        return (1, self.block_length) if self.block_axis == -1 else (self.block_length, 1)

    @property
    def swapped(self) -> "Coding":
        """With the last two axes exchanged."""
        other = {None: None, -1: -2, -2: -1}
        return Coding.of(self.bits, self.block_length, other[self.block_axis], other[self.rotated])

    def transposed(self, shape: Shape) -> "Coding":
        """With all the axes of codes of this shape reversed."""
        if len(shape) > 2 and (self.block_length or self.rotated):
            raise ValueError(f"the codes have shape {shape}, and T would move their blocks or rotation to a batch axis")
        return self.swapped if len(shape) == 2 else self

    def scales_shape(self, shape: Shape) -> Shape:
        """One for each block of codes of this shape."""
        assert self.block_length and self.block_axis
        extents = list(shape)
        extents[self.block_axis] = (shape[self.block_axis] + (self.block_length - 1)) // self.block_length
        return tuple(extents)

    def require_along(self, k_axis: int, name: str) -> None:
        """A product can use only blocks and rotations that run along K."""
        per = "row" if k_axis == -1 else "column"
        if self.block_axis not in (None, k_axis):
            raise ValueError(f'the blocks of {name} are {self.block}, which is across K; quantize it per="{per}"')
        if self.rotated not in (None, k_axis):
            raise ValueError(f'{name} is rotated along axis {self.rotated}, which is not K; quantize it per="{per}"')


@cache
def _first_equal(coding: Coding) -> Coding:
    return coding


PLAIN = Coding.of(8, None, None, None)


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
