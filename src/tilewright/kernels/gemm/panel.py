"""The layout of a panel: the packed rows of A that one tile multiplies.

    | header of span 0 | header of span 1 | ... | row 0 | row 1 | ... | the rows again, widened |

Rows are plain and padded with zeros. Those that one instruction takes together are interleaved by its depth.
A header holds each row's scale and starting sum. The widened rows, and the rest of the header, exist only for a
dot that saturates: see `excess.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import f32, i32
from tilewright.ir import Pointer, Value, ceil_div, maximum, minimum, round_up
from tilewright.isa import Dot, Isa, Tiling
from tilewright.isa.records import MAX_TILE_ROWS
from tilewright.kernels.gemm.recipe import Summation

MAX_ROWS = MAX_TILE_ROWS


@dataclass(frozen=True)
class Span:
    """A stretch of K, and the fields of its header."""

    first: Value
    length: Value
    header: Pointer

    @property
    def scales(self) -> Pointer:
        return self.header.view(f32)

    @property
    def starts(self) -> Pointer:
        """What each row's accumulators start at, to undo the offset that packing added to B."""
        return self.header.view(i32) + MAX_ROWS

    @property
    def first_extra_steps(self) -> Pointer:
        """Row i's extra steps are those from element i of this list up to element i + 1."""
        return self.starts + MAX_ROWS

    def extra_step(self, index: Value) -> Pointer:
        """Two int32: a byte offset into a panel of B, and the row's four bytes for that place."""
        return self.first_extra_steps + (2 * MAX_ROWS + 2 * index)


def most_extra_steps(rows: Value | int, length: Value) -> Value:
    return rows * (length // 16)  # a quarter more steps: past that, the fallback is faster


class Panel:
    def __init__(self, isa: Isa, tiling: Tiling, summation: Summation, k: Value) -> None:
        self.tiling, self.k, self._span = tiling, k, summation.span
        dot = tiling.dot
        self.chunk = isa.packing_chunk(dot)
        self._header_bytes = k.fn.index(8 * MAX_ROWS)
        if tiling.fallback:
            longest = minimum(k, self._span) if self._span else k
            self._header_bytes += 8 * (MAX_ROWS + most_extra_steps(tiling.rows, longest) + 1)
        self._spans = maximum(ceil_div(k, self._span), 1) if self._span else k.fn.index(1)
        self._rows_start = round_up(self._spans * self._header_bytes, 64)
        # The odd cache line keeps the rows out of each other's cache sets.
        self._stride = round_up(round_up(k, self.chunk) * dot.a.size, 64) | 64
        self.nbytes = self._rows_start + self._stride * (tiling.rows * sum(d.a.size // dot.a.size for d in tiling.dots))

    def whole(self, base: Pointer) -> Span:
        """All of K, with the first span's header."""
        return Span(base.fn.index(0), self.k, base)

    @contextmanager
    def spans(self, base: Pointer) -> Iterator[Span]:
        if self._span is None:
            yield self.whole(base)
            return
        with base.fn.loop(self._spans) as index:
            first = index * self._span
            yield Span(first, minimum(self.k - first, self._span), base.skip(index * self._header_bytes))

    def at(self, base: Pointer, dot: Dot, row: Value | int, k: Value | int) -> Pointer:
        """Where `dot` finds that row's values from `k` on, which is a multiple of its depth."""
        rows, stride = base.skip(self._rows_start).view(dot.a), self._stride
        if dot is self.tiling.fallback:
            rows, stride = rows.skip(stride * self.tiling.rows), stride * dot.a.size
        return rows.skip((row - row % dot.rows) * stride) + k * dot.rows + row % dot.rows * dot.depth
