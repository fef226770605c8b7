"""Where an element lies, in the plain matrix and in the packed one.

An element has five indices, its *digits*: its group `g`, its block `v` in the group and its row `r` in the block; its
step `k` along the columns and its column `c` in the block. With two blocks of two by two in a group:

    plain          k=0       k=1         packed, in the order "vrc"
                 c=0 c=1   c=0 c=1
    g=0 v=0 r=0   a   b  |  c   d                     k=0                   k=1
            r=1   e   f  |  g   h                v=0       v=1         v=0       v=1
                 --------+--------       g=0   a b e f | i j m n  |  c d g h | k l o p
        v=1 r=0   i   j  |  k   l
            r=1   m   n  |  o   p

Each matrix *spells* its row and column numbers in those digits, the most significant first:

    plain   [g v r, k c]       or, transposed, [k c, g v r]
    packed  [g, k v r c]       or with v, r and c in another order
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright.ir import ceil_div

DIGITS = "gvrkc"

Index: TypeAlias = Mapping[str, Any]  # a number or a `Value` for some of the digits; the others are 0


@dataclass(frozen=True)
class Blocks:
    """Groups of `v` blocks of `r` rows and `c` columns. A packed group has the three digits in this `order`."""

    v: int
    r: int
    c: int
    order: str

    def base(self, digit: str) -> int:
        """How many values one of the three inner digits has. `g` and `k` have as many as the matrix needs."""
        return {"v": self.v, "r": self.r, "c": self.c}[digit]


@dataclass(frozen=True)
class Spelling:
    """The digits of one matrix's row and column numbers. Each number starts with `g` or `k`."""

    blocks: Blocks
    rows: str
    columns: str

    @classmethod
    def plain(cls, blocks: Blocks, transposed: bool) -> "Spelling":
        return cls(blocks, "kc", "gvr") if transposed else cls(blocks, "gvr", "kc")

    @classmethod
    def packed(cls, blocks: Blocks) -> "Spelling":
        return cls(blocks, "g", "k" + blocks.order)

    def place(self, index: Index) -> tuple[Any, Any]:
        """The row and column at `index`, which are also the shape that so many groups and steps fill."""
        return self._number(self.rows, index), self._number(self.columns, index)

    def axis_of(self, digit: str) -> int:
        """0 if the digit is part of the row's number, and 1 if of the column's."""
        return 0 if digit in self.rows else 1

    def unit(self, digit: str) -> int:
        """The rows or columns that one group or one step takes."""
        return int(self.place({digit: 1})[self.axis_of(digit)])

    def reach(self, length: int) -> dict[str, int]:
        """How many values of each digit make a run of at least `length` neighbours in a row."""
        outermost, inner = self.columns[0], self.columns[1:]
        counts = {}
        for digit in reversed(inner):
            base = self.blocks.base(digit)
            counts[digit] = base if base < 2 * length else length  # two overlapping runs would cost more
            length = ceil_div(length, base)
        counts[outermost] = length
        return counts

    def _number(self, digits: str, index: Index) -> Any:
        number = index.get(digits[0], 0)
        for digit in digits[1:]:
            number = number * self.blocks.base(digit) + index.get(digit, 0)
        return number


def box_of_runs(source: Spelling, target: Spelling, length: int) -> dict[str, int]:
    """The count of each digit, in a box of elements that has runs of this length in both matrices."""
    reaches = source.reach(length), target.reach(length)
    return {digit: max(reach.get(digit, 1) for reach in reaches) for digit in DIGITS}
