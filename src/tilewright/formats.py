"""What a quantization format is, on any CPU: one record for arrays, packed weights, kernels and files."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Self, TypeAlias, TypeVar

from tilewright.dtypes import FLOATS, DType, f32, i8, u8

Inputs: TypeAlias = Literal["row", "group", "float"]
Steps = TypeVar("Steps", bound=Any)  # an array, or a value of generated code

BLOCKS = (16, 32, 64, 128, 256)
GROUP = 128  # the block of `inputs="group"`
NIBBLE_BLOCK = 32  # blocks of 64 lose much more, and blocks of 16 take a ninth more room
LARGEST_STEP = 16


@dataclass(frozen=True)
class Format:
    """All of a matrix but its size and its values: plain numbers, or codes that stand for `codes * scales + offsets`.

    A format of floats that has scales is one that they are about to get, as the rows of a product do while they are
    packed: they are multiplied by the input scales, then rotated, then quantized.

    Stepped codes are int8 with a scale for a whole row or column, and multiply as such. But each `NIBBLE_BLOCK` of them
    has a whole *step*, and lies on the grid `index * step - 15 * step // 2`, so only an index from 0 to 15 is stored.
    """

    dtype: DType
    scales: DType | None = None  # the type that they are kept in
    offsets: DType | None = None
    bits: int = 8  # of a code. With 4, codes run from -8 to 7, unless they are stepped.
    block: int | None = None  # so many codes share a scale; by default, all of a row or a column do
    block_axis: int = -2  # -1 or -2, for the blocks of steps too
    rotated: int | None = None  # the axis along which the values were rotated
    input_scales: bool = False  # a product first multiplies each column of its rows by a scale of its own
    inputs: Inputs | None = None  # for packed weights: what becomes of the floats that meet them
    stepped: bool = False

    def __post_init__(self) -> None:
        if self.scales is None and (self.offsets or self.block or self.nibbles):
            raise ValueError(f"{self}: only codes with scales have offsets, blocks or 4 bits")
        if self.scales not in (None, *FLOATS) or self.block not in (None, *BLOCKS):
            raise ValueError(f"{self}: scales are floats, for blocks of one of {BLOCKS}")
        if self.stepped and (self.block or self.offsets or not self.nibbles):
            raise ValueError(f"{self}: stepped codes have 4 bits, no offsets, and no blocks of scales")
        if not self.block_length:  # so that equal formats compare equal
            object.__setattr__(self, "block_axis", -2)

    @property
    def name(self) -> str:
        words = {
            "int4" if self.nibbles else self.dtype.name: True,
            "stepped": self.stepped,
            "scaled": self.input_scales,
            "rotated": self.rotated,
            f"block{self.block}": self.block,
            f"{self.scales}_scales": self.scales,
            f"{self.offsets}_offsets": self.offsets,
        }
        return "_".join(word for word, applies in words.items() if applies)

    @property
    def quantized(self) -> bool:
        return self.scales is not None

    @property
    def has_codes(self) -> bool:
        """Whether the values are codes already, with their scales beside them."""
        return self.quantized and not self.dtype.is_float

    @property
    def nibbles(self) -> bool:
        return self.bits == 4

    @property
    def is_transformed(self) -> bool:
        return self.input_scales or self.rotated is not None

    @property
    def multiplied(self) -> DType:
        """The type in which rows of this format meet the weights."""
        if self.quantized:
            return i8
        return f32 if self.is_transformed else self.dtype

    @property
    def untransformed(self) -> Self:
        """Without what only the packing of rows needs to know, so that products which differ in that share code."""
        return replace(self, rotated=None, input_scales=False, inputs=None)

    @property
    def in_bytes(self) -> Self:
        """That of the same codes and scales, with a byte for each code."""
        return replace(self, bits=8, stepped=False)

    @property
    def block_length(self) -> int | None:
        """So many codes share a scale, or a step."""
        return NIBBLE_BLOCK if self.stepped else self.block

    @property
    def block_shape(self) -> tuple[int, int] | None:
        """A block's extent on the last two axes."""
        if (length := self.block_length) is None:
            return None
        return (1, length) if self.block_axis == -1 else (length, 1)

    def along(self, axis: int) -> Self:
        """With its blocks and its rotation on this axis."""
        return replace(self, block_axis=axis, rotated=self.rotated and axis)

    def transposed(self, shape: tuple[int, ...]) -> Self:
        """With all the axes of codes of this shape reversed."""
        if len(shape) > 2 and (self.block_length or self.rotated):
            raise ValueError(f"the codes have shape {shape}, and T would move their blocks or rotation to a batch axis")
        if len(shape) != 2:
            return self
        return replace(self, block_axis=-3 - self.block_axis, rotated=self.rotated and -3 - self.rotated)

    def blocks_in(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of an array with an element for each block of codes of this shape."""
        assert self.block_length
        extents = list(shape)
        extents[self.block_axis] = (shape[self.block_axis] + (self.block_length - 1)) // self.block_length
        return tuple(extents)

    def require_along(self, k_axis: int, name: str) -> None:
        """A product can use only blocks and rotations that run along K."""
        advice = f'quantize it per="{"row" if k_axis == -1 else "column"}"'
        if self.block_length and self.block_axis != k_axis:
            raise ValueError(f"the blocks of {name} are {self.block_shape}, which is across K; {advice}")
        if self.rotated not in (None, k_axis):
            raise ValueError(f"{name} is rotated along axis {self.rotated}, which is not K; {advice}")


def grid_depth(steps: Steps) -> Steps:
    """How far below zero a grid starts. Unsigned bytes hold every stage of it."""
    return steps * 15 >> 1  # type: ignore[no-any-return]


@cache
def interned(format: Format) -> Format:
    """The first equal format. A prepared call knows a format by its address."""
    return format


INT8 = interned(Format(i8, scales=f32))  # the plainest quantized format


def longest_k(a: DType, b: DType) -> int:
    """The longest sum of products of such bytes that is sure to fit in int32."""
    extreme = {i8: 128, u8: 255}
    return (2**31 - 1) // (extreme[a] * extreme[b])
