"""Rows that packing would only copy are read where they lie, through a table of addresses.

A row is one or more *runs* of equal length, such as the lines of a window. The table has a line for each run, which has
an address for each row of the block.
"""

from dataclasses import dataclass, replace

from tilewright.dtypes import i64
from tilewright.ir import Pointer, Value, Var
from tilewright.kernels.copy import Matrix

BLOCK_ROWS = 256  # the most; so many hide the time to fetch a slice, even from memory
_LANES = 8
LINE_OF_ADDRESSES = (BLOCK_ROWS + _LANES) * i64.size  # in bytes


@dataclass(frozen=True)
class Runs:
    table: Pointer
    count: Value
    length: Value  # in values

    def from_row(self, row: Value) -> "Runs":
        return replace(self, table=self.table.skip(row * i64.size))

    def addresses(self, run: Value | int) -> Pointer:
        return self.table.skip(run * LINE_OF_ADDRESSES).view(i64)

    def note(self, run: Value | int, start: Value | int, stop: Value, rows: Matrix) -> None:
        """Those rows have that run where `rows` has them. It spoils the next few, so note them in rising order."""
        fn, stride = stop.fn, stop.fn.index(rows.row_stride)
        addresses = Var(rows.at(start).address + fn.const(i64, range(_LANES)) * stride)
        with fn.loop(start, stop, _LANES) as row:
            (self.addresses(run) + row).store(addresses.value)
            addresses.value += _LANES * stride
