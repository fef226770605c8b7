"""The layout of a packed (K, N) matrix, and the one view that knows its addresses. Few rows and many read the same.

    matrix   | panel 0 | panel 1 | ...             a panel holds `columns` columns, for all of K
    panel    | block 0 | block 1 | ...             without blocks, all of K is one block
    block    | scales | offsets | values |         a scale and an offset for each column, if the format has them
    values   | group 0 | group 1 | ...             a group is what one step of a tile reads

A group holds `interleave` values of K of its first column, as many of the next, and so on. Two columns, interleave 4:

    b[0,0] b[1,0] b[2,0] b[3,0]  b[0,1] b[1,1] b[2,1] b[3,1]

4-bit codes are stored plus 8, and a group holds twice as many: its high nibbles are the next `interleave` values of K.

    high     b[4,0] b[5,0] b[6,0] b[7,0]  b[4,1] b[5,1] b[6,1] b[7,1]
    low      b[0,0] b[1,0] b[2,0] b[3,0]  b[0,1] b[1,1] b[2,1] b[3,1]

Stepped codes are stored so too, as their indices. Each 32 of K then begin with a byte for each column's step.

Where the scales would be, plain integers have each column's sum, and bfloat16 may have its least magnitude. K is padded
with zeros to whole steps of every engine that reads it, and N to whole panels. The start is 64-byte aligned.
"""

from dataclasses import dataclass, replace

from tilewright.dtypes import DType, i8, i64, u8, u16
from tilewright.formats import NIBBLE_BLOCK, Format
from tilewright.ir import Pointer, Value, ceil_div, round_up
from tilewright.ir.values import Size
from tilewright.kernels.copy import Matrix


def byte_offset(source: DType, stored: DType) -> int:
    """What is added to a byte of type `source` to make it one of type `stored`."""
    return {(i8, u8): 128, (u8, i8): -128}.get((source, stored), 0)


@dataclass(frozen=True)
class Layout:
    format: Format
    stored: DType
    columns: int
    interleave: int
    step: int
    padding: int  # K is stored as a multiple of this
    has_least: bool = False  # see `subnormals.py`

    def __post_init__(self) -> None:
        if self.step % self.group_depth or (self.format.block or self.step) % self.step:
            raise ValueError(f"{self.name}: a step of {self.step} must hold whole groups, and a block whole steps")

    @property
    def name(self) -> str:
        return f"{self.format.name}_{self.columns}x{self.interleave}"

    @property
    def bias(self) -> int:
        """What packing adds to each integer."""
        return 8 if self.format.nibbles and not self.format.stepped else byte_offset(self.format.dtype, self.stored)

    @property
    def group_depth(self) -> int:
        """The values of K in a group."""
        return self.interleave * (2 if self.format.nibbles else 1)

    @property
    def has_sums(self) -> bool:
        return not (self.format.scales or self.format.dtype.is_float)

    @property
    def scales_bytes(self) -> int:
        """The room for a block's scales, or for what takes their place."""
        dtype = i64 if self.has_sums else u16 if self.has_least else self.format.scales
        return self.columns * dtype.size if dtype else 0

    @property
    def header_bytes(self) -> int:
        """The room before a block's values."""
        return self.scales_bytes + (self.columns * self.format.offsets.size if self.format.offsets else 0)

    @property
    def block_bytes(self) -> int:
        assert self.format.block
        return self.header_bytes + self.values_bytes(self.format.block)

    def values_bytes(self, k: Size) -> Size:
        """The room for so many rows of a panel, which are whole groups."""
        return k * (self.columns * self.interleave * self.stored.size // self.group_depth)

    def steps_bytes(self, k: Size) -> Size:
        """The room for the steps of the whole blocks among so many rows."""
        return k // NIBBLE_BLOCK * self.columns

    def average_bytes(self, k: int) -> int:
        """The same, with their share of the blocks' headers."""
        if self.format.block:
            return k * self.block_bytes // self.format.block
        return self.values_bytes(k) + (k * self.columns // NIBBLE_BLOCK if self.format.stepped else 0)

    def panel_bytes(self, k: Size) -> Size:
        values = self.values_bytes(round_up(k, self.padding))
        if self.format.block:
            return values + ceil_div(k, self.format.block) * self.header_bytes
        if self.format.stepped:
            values += self.steps_bytes(k + (NIBBLE_BLOCK - 1))
        return values + self.header_bytes

    def nbytes(self, k: Size, n: Size) -> Size:
        return round_up(ceil_div(n, self.columns) * self.panel_bytes(k), 64)


@dataclass(frozen=True)
class Weights:
    """A packed matrix from one column on, and from the start of one block on.

    A `column` that a method takes counts from ours. It may reach into later panels only if ours begins a panel.
    """

    layout: Layout
    block: Pointer
    panel_bytes: Value
    inside: Value | int = 0  # our column's place in its panel

    @classmethod
    def of(cls, layout: Layout, packed: Pointer, k: Value) -> "Weights":
        return cls(layout, packed.view(u8), layout.panel_bytes(k))

    def nbytes(self, columns: Value | int) -> Value:
        """The room for so many columns, which are whole panels."""
        return self.panel_bytes * (columns // self.layout.columns)

    def from_panel(self, column: Value) -> "Weights":
        """From a column that begins a panel."""
        return replace(self, block=self.block.skip(self.nbytes(column)))

    def from_column(self, column: Value) -> "Weights":
        return self.from_panel(column).within(column)

    def within(self, column: Value) -> "Weights":
        """From a column of our own panel."""
        return replace(self, inside=column % self.layout.columns)

    def from_block(self, index: Value) -> "Weights":
        if self.layout.format.block is None:
            return self
        return replace(self, block=self.block.skip(index * self.layout.block_bytes))

    def scales(self, column: int = 0) -> Pointer:
        assert self.layout.format.scales
        return self._header(0, self.layout.format.scales, column)

    def offsets(self, column: int = 0) -> Pointer:
        assert self.layout.format.offsets
        return self._header(self.layout.scales_bytes, self.layout.format.offsets, column)

    def sums(self, column: int = 0) -> Pointer:
        return self._header(0, i64, column)

    def steps(self, k: Size, column: int = 0) -> Pointer:
        """Those of the block that has `k`."""
        layout = self.layout
        before = layout.values_bytes(k // NIBBLE_BLOCK * NIBBLE_BLOCK) + layout.steps_bytes(k)
        return self._header(layout.header_bytes + before, u8, column)

    def least(self) -> Pointer:
        return self._header(0, u16, 0)

    def matrix(self, k: Size) -> Matrix:
        """The groups from `k` on, as rows."""
        return Matrix.dense(self.group(k), self.layout.values_bytes(self.layout.group_depth))

    def group(self, k: Size) -> Pointer:
        """Our column's part of the group that begins `k` values into the block."""
        layout = self.layout
        values = self.block.skip(layout.header_bytes).view(layout.stored) + self.inside * layout.interleave
        if layout.format.stepped:
            values = values.skip(layout.steps_bytes(k + NIBBLE_BLOCK))
        return values.skip(layout.values_bytes(k))

    def find_group(self, k: Value) -> Pointer:
        """As `group`, for a `k` that may lie in a later block."""
        block = self.layout.format.block
        return self.from_block(k // block).group(k % block) if block else self.group(k)

    def beside(self, group: Pointer, column: int) -> Pointer:
        """Another column's part of a group."""
        panels, inside = divmod(column, self.layout.columns)
        return self._later(group, panels) + inside * self.layout.interleave

    def _header(self, start: Value | int, dtype: DType, column: int) -> Pointer:
        panels, inside = divmod(column, self.layout.columns)
        return self._later(self.block, panels).skip(start).view(dtype) + self.inside + inside

    def _later(self, place: Pointer, panels: int) -> Pointer:
        return place.skip(self.panel_bytes * panels) if panels else place
