"""The layout of a packed (K, N) matrix. Few rows and many read the same one.

    | a term for each column, in 8-byte places | panel 0 | panel 1 | ...

A panel holds `columns` columns for all of K, in the order in which a tile reads them: `interleave` values of K
of its first column, as many of the next, and so on. With 2 columns and an interleave of 4:

    b[0,0] b[1,0] b[2,0] b[3,0]  b[0,1] b[1,1] b[2,1] b[3,1]  b[4,0] b[5,0] ...

K is padded with zeros to a multiple of `step`, and N to whole panels. The start is 64-byte aligned.
"""

from dataclasses import dataclass
from typing import Literal

from tilewright.dtypes import DType, i8, u8
from tilewright.ir import round_up
from tilewright.ir.values import Size


def byte_offset(source: DType, stored: DType) -> int:
    """What is added to a byte of type `source` to make it one of type `stored`."""
    return {(i8, u8): 128, (u8, i8): -128}.get((source, stored), 0)


@dataclass(frozen=True)
class Layout:
    source: DType
    stored: DType
    columns: int
    interleave: int
    step: int
    terms: Literal["scales", "sums"] | None  # float32 scales, or the int64 sums that undo an offset on A

    @property
    def offset(self) -> int:
        return byte_offset(self.source, self.stored)

    @property
    def name(self) -> str:
        return f"{self.source}_{self.columns}x{self.interleave}"

    def terms_bytes(self, n: Size) -> Size:
        return round_up(n, 64) * (8 if self.terms else 0)  # whole strips, so that they load without a mask

    def column_bytes(self, k: Size) -> Size:
        return round_up(k, self.step) * self.stored.size

    def nbytes(self, k: Size, n: Size) -> Size:
        return round_up(self.terms_bytes(n) + round_up(n, self.columns) * self.column_bytes(k), 64)
