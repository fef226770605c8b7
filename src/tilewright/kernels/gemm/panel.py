"""The layout of a panel: the packed rows of A that one tile multiplies.

    panel    | header of K block 0 | header of K block 1 | ... | row 0 | row 1 | ... | the rows again, widened |
    header   | scales | starts | sums | extra steps |

Rows are plain and padded with zeros. Those that one instruction takes together are interleaved by its depth.
A header has a scale and a start for each row, and a sum too if the weights have offsets. The widened rows and the
extra steps exist only for a dot that can saturate: see `excess.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import f32, i32
from tilewright.ir import Pointer, Value, ceil_div, maximum, minimum, round_up
from tilewright.isa import Dot, Isa
from tilewright.isa.records import MAX_TILE_ROWS
from tilewright.kernels.gemm.recipe import Recipe

_FIELD_BYTES = 4 * MAX_TILE_ROWS


@dataclass(frozen=True)
class KBlock:
    """A stretch of K, and the fields of its header."""

    index: Value
    first: Value
    length: Value
    header: Pointer

    @property
    def scales(self) -> Pointer:
        return self.header.view(f32)

    @property
    def starts(self) -> Pointer:
        """What each row's accumulators start at, to undo the bias that packing added to B."""
        return self.header.skip(_FIELD_BYTES).view(i32)

    @property
    def sums(self) -> Pointer:
        """The sum of the values that each row stands for, which the weights' offsets multiply."""
        return self.header.skip(2 * _FIELD_BYTES).view(f32)

    @property
    def first_extra_steps(self) -> Pointer:
        """Row i's extra steps are those from element i of this list up to element i + 1."""
        return self.header.skip(3 * _FIELD_BYTES).view(i32)

    def extra_step(self, index: Value) -> Pointer:
        """Two int32: a byte offset into a panel of B, and the row's four bytes for that place."""
        return self.first_extra_steps.skip(2 * _FIELD_BYTES) + 2 * index


def most_extra_steps(rows: Value | int, length: Value) -> Value:
    return rows * (length // 16)  # a quarter more steps: past that, the fallback is faster


class Panel:
    def __init__(self, isa: Isa, recipe: Recipe, k: Value) -> None:
        self.tiling = recipe.tiling
        self.k = k
        self._k_block = recipe.k_block
        dot = self.tiling.dot
        self.chunk = min(isa.packing_chunk(dot), self._k_block or 32)  # the packer writes whole chunks
        self._header_bytes = self._size_of_header(recipe)
        self._rows_start = round_up(maximum(self.count_blocks(), 1) * self._header_bytes, 64)
        # The odd cache line keeps the rows out of each other's cache sets.
        self._stride = round_up(round_up(k, self.chunk) * dot.a.size, 64) | 64
        copies = 1 + (self.tiling.fallback.a.size // dot.a.size if self.tiling.fallback else 0)
        self.nbytes = self._rows_start + self._stride * (self.tiling.rows * copies)

    def _size_of_header(self, recipe: Recipe) -> Value:
        if self.tiling.fallback is None:
            return self.k.fn.index(_FIELD_BYTES * (3 if recipe.weights.offsets else 2))
        longest = minimum(self.k, self._k_block) if self._k_block else self.k
        return 5 * _FIELD_BYTES + 8 * (most_extra_steps(self.tiling.rows, longest) + 1)

    def count_blocks(self) -> Value:
        return ceil_div(self.k, self._k_block) if self._k_block else self.k.fn.index(1)

    def whole(self, base: Pointer) -> KBlock:
        """All of K, with the first block's header."""
        zero = base.fn.index(0)
        return KBlock(zero, zero, self.k, base)

    def block(self, base: Pointer, index: Value) -> KBlock:
        assert self._k_block
        first = index * self._k_block
        length = minimum(self.k - first, self._k_block)
        return KBlock(index, first, length, base.skip(index * self._header_bytes))

    @contextmanager
    def blocks(self, base: Pointer) -> Iterator[KBlock]:
        """A loop over the K blocks."""
        if self._k_block is None:
            yield self.whole(base)
            return
        with base.fn.loop(self.count_blocks()) as index:
            yield self.block(base, index)

    def at(self, base: Pointer, dot: Dot, row: Value | int, k: Value | int) -> Pointer:
        """Where `dot` finds that row's values from `k` on, which is a multiple of its depth."""
        rows = base.skip(self._rows_start).view(dot.a)
        stride = self._stride
        if dot is self.tiling.fallback:
            rows = rows.skip(stride * self.tiling.rows)
            stride = stride * dot.a.size
        inside = row % dot.rows
        return rows.skip((row - inside) * stride) + k * dot.rows + inside * dot.depth
