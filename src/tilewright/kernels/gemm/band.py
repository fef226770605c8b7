"""The layout of a band: the packed rows of A that one tile multiplies.

    band     | header of K block 0 | header of K block 1 | ... | row 0 | row 1 | ... | the rows again, widened |
    header   | scales | starts | sums | first extra steps | extra steps |

Rows are plain and padded with zeros. Those that one instruction takes together are interleaved by its depth.
A header has a scale and a start for each row, and a sum too if the weights have offsets. The widened rows and the
extra steps exist only for a dot that can saturate: see `excess.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import f32, i32, u16
from tilewright.ir import Pointer, Value, ceil_div, maximum, minimum, round_up
from tilewright.isa import Dot, Isa
from tilewright.isa.records import MAX_TILE_ROWS
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.lookahead import LINE_BYTES
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.runs import Runs

_FIELDS_BEFORE_EXTRA_STEPS = 5  # their list of firsts has one number more than a field holds
_EXTRA_STEP_BYTES = 8


@dataclass(frozen=True)
class KBlock:
    """A stretch of K, and the fields of its header."""

    index: Value
    first: Value
    length: Value
    header: Pointer
    field_bytes: int

    @property
    def scales(self) -> Pointer:
        return self.header.view(f32)

    @property
    def starts(self) -> Pointer:
        """What each row's accumulators start at, to undo the bias that packing added to B."""
        return self.header.skip(self.field_bytes).view(i32)

    @property
    def sums(self) -> Pointer:
        """The sum of the values that each row stands for, which the weights' offsets multiply."""
        return self.header.skip(2 * self.field_bytes).view(f32)

    @property
    def first_extra_steps(self) -> Pointer:
        """Row i's extra steps are those from element i of this list up to element i + 1."""
        return self.header.skip(3 * self.field_bytes).view(i32)

    def extra_step(self, index: Value) -> Pointer:
        """Two int32: a place along K within the block, and the row's four bytes for that place."""
        return self.header.skip(_FIELDS_BEFORE_EXTRA_STEPS * self.field_bytes + index * _EXTRA_STEP_BYTES).view(i32)


def spaced(row_bytes: Value) -> Value:
    """The stride for such rows in scratch memory. The odd cache line keeps them out of each other's cache sets."""
    return round_up(row_bytes, 64) | 64


def most_extra_steps(rows: Value | int, length: Value) -> Value:
    return rows * (length // 16)  # a quarter more steps: past that, the fallback is faster


class BandLayout:
    """The sizes of a band whose rows have `k` values."""

    def __init__(self, isa: Isa, recipe: Recipe, k: Value) -> None:
        self.tiling = tiling = recipe.tiling
        self.rows = recipe.band_rows
        self.k = k
        self.k_block = recipe.k_block
        self.field_bytes = 4 * max(self.rows, MAX_TILE_ROWS)  # a 32-bit number for each row
        chunk = isa.packing_chunk(tiling.dot)
        self.chunk = min(chunk, self.k_block or chunk)  # the packer writes whole chunks
        self.blocks = ceil_div(k, self.k_block) if self.k_block else k.fn.index(1)
        self.header_bytes = self._size_of_header(recipe)
        self.rows_start = round_up(maximum(self.blocks, 1) * self.header_bytes, 64)
        spare = LINE_BYTES if recipe.reads_in_place else 0  # a source may store whole vectors past a row's end
        self.row_stride = spaced(round_up(k, self.chunk) * tiling.dot.a.size + spare)
        copies = 1 + (tiling.fallback.a.size // tiling.dot.a.size if tiling.fallback else 0)
        self.nbytes = self.rows_start + self.row_stride * (self.rows * copies)

    def _size_of_header(self, recipe: Recipe) -> Value:
        if self.tiling.fallback is None:
            return self.k.fn.index(self.field_bytes * (3 if recipe.weights.offsets else 2))
        longest = minimum(self.k, self.k_block) if self.k_block else self.k
        extra_steps = most_extra_steps(self.tiling.rows, longest) + 1  # the last takes those that are only counted
        return _FIELDS_BEFORE_EXTRA_STEPS * self.field_bytes + extra_steps * _EXTRA_STEP_BYTES


@dataclass(frozen=True)
class Band:
    """The band that starts at `base`, from its row `top` on."""

    layout: BandLayout
    base: Pointer
    top: Value | int = 0
    runs: Runs | None = None  # its rows, if they are read in place

    @property
    def least(self) -> Pointer:
        """Where bfloat16 has no scales, it has its least magnitude: see `subnormals.py`."""
        return self.base.view(u16)

    @property
    def lift(self) -> Pointer:
        """Where plain integers have no scales, they may have what was added to them: see `excess.py`."""
        return self.base.view(i32)

    def whole(self) -> KBlock:
        """All of K, with the first block's header."""
        zero = self.base.fn.index(0)
        return KBlock(zero, zero, self.layout.k, self.base.skip(4 * self.top), self.layout.field_bytes)

    def block(self, index: Value) -> KBlock:
        layout = self.layout
        assert layout.k_block
        first = index * layout.k_block
        length = minimum(layout.k - first, layout.k_block)
        header = self.base.skip(index * layout.header_bytes + 4 * self.top)
        return KBlock(index, first, length, header, layout.field_bytes)

    @contextmanager
    def blocks(self) -> Iterator[KBlock]:
        """A loop over the K blocks."""
        if self.layout.k_block is None:
            yield self.whole()
            return
        with self.base.fn.loop(self.layout.blocks) as index:
            yield self.block(index)

    def matrix(self, k: Value | int) -> Matrix:
        """The rows from `k` on, if they are not interleaved."""
        return Matrix.dense(self.at(self.layout.tiling.dot, 0, k), self.layout.row_stride)

    def at(self, dot: Dot, row: Value | int, k: Value | int) -> Pointer:
        """Where `dot` finds that row's values from `k` on, which is a multiple of its depth."""
        layout = self.layout
        rows = self.base.skip(layout.rows_start).view(dot.a)
        stride = layout.row_stride
        if dot is layout.tiling.fallback:
            rows = rows.skip(stride * layout.tiling.rows)
            stride = stride * dot.a.size
        inside = row % dot.rows
        return rows.skip((self.top + row - inside) * stride) + k * dot.rows + inside * dot.depth
