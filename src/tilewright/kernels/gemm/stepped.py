"""Products with stepped weights. Every way gives the integer sums of the 8-bit product.

For many rows, a few panels are widened to bytes, once, and either engine multiplies those. For a few, tiles widen
them in their registers. The lowest tiles multiply the indices as they are, and weigh each block's sum:

    sum(a * (index * step - depth))  =  sum(a * index) * step - sum(a) * depth
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from tilewright.dtypes import i32, u8, u16
from tilewright.formats import NIBBLE_BLOCK, grid_depth
from tilewright.ir import Function, Pointer, Value, concat
from tilewright.isa import Dot
from tilewright.kernels.engines.vector import Place
from tilewright.kernels.gemm.weights import Layout, Weights
from tilewright.runtime import Subroutine

WEIGHING_ROWS = 2  # weighing is paid for each row, and widening once for a tile


def weighing(
    weights: Weights, k: Value, dot: Dot, carry: Dot | None, rows: Mapping[int, Pointer], length: int
) -> Callable[[Value, Value, Place], Value]:
    """Adds sums over indices to sums over codes, for `length` values of those rows, within the block that has `k`."""

    @cache
    def row_sums(top: int) -> Value:
        values = rows[top].load(length * dot.rows)
        own = ([n for n in range(values.lanes) if n // dot.depth % dot.rows == i] for i in range(dot.rows))
        return concat([values.take(lanes).to(i32).reduce("add").repeat(dot.columns) for lanes in own])

    @cache
    def steps(column: int) -> Value:
        return concat([weights.steps(k, column).load(dot.columns).to(i32)] * dot.rows)

    @cache
    def firsts(column: int) -> Value:
        return weights.layout.bias - grid_depth(steps(column))

    def weigh(total: Value, sums: Value, place: Place) -> Value:
        top, column = place
        total += row_sums(top) * firsts(column)
        if carry:  # it multiplies both of a lane's int16 sums on the way
            return carry(total, (steps(column) * 0x10001).view(carry.a), sums.view(carry.b))
        return total + sums * steps(column)

    return weigh


def widened_at(weights: Weights, k: Value, count: int, column: int) -> Value:
    """What an int8 matrix would have in the group that begins at `k`, for `count` columns."""
    layout = weights.layout
    inside = k % layout.group_depth
    group = weights.beside(weights.group(k - inside), column).load(count * layout.interleave)
    return Grids(weights, k, column, count).widen(group, (inside // layout.interleave).to(u16))


class Grids:
    """Those of `count` columns from `column` on, in the block that has `k`.

    An index times a step is at most 240, so one multiplication of 16 bits serves two bytes of a column.
    """

    def __init__(self, weights: Weights, k: Value, column: int, count: int) -> None:
        self._layout = layout = weights.layout
        steps = weights.steps(k, column).load(count).to(u16)
        self._steps = steps.take(j for j in range(count) for _ in range(layout.interleave // 2))
        self._firsts = (((layout.bias - grid_depth(self._steps)) & 255) * 0x0101).view(u8)

    def widen(self, group: Value, half: Value | int) -> Value:
        """The low or the high `half` of a group's indices, as an int8 matrix would store their codes."""
        indices = group.view(u16) >> 4 * half & 0x0F0F
        return ((indices * self._steps).view(u8) + self._firsts).view(self._layout.stored)


@dataclass(frozen=True)
class Widen(Subroutine):
    """Copies the panels of so many `columns` into the layout `wide`.

    It writes whole blocks, so up to a block's bytes past each panel. The next panel then overwrites those.
    """

    layout: Layout
    wide: Layout

    def emit(self, fn: Function, target: Pointer, source: Pointer, k: Value, columns: Value) -> None:
        layout = self.layout
        count = min(self.isa.lanes(u8) // layout.interleave, layout.columns)
        with fn.loop(0, columns, layout.columns) as left:
            narrow = Weights.of(layout, source, k).from_panel(left)
            wide = Weights.of(self.wide, target, k).from_panel(left)
            wide.scales().store(narrow.scales().load(layout.columns))
            with fn.loop(0, k, NIBBLE_BLOCK) as first:
                grids = {j: Grids(narrow, first, j, count) for j in range(0, layout.columns, count)}
                groups, wide_groups = narrow.group(first), wide.group(first)
                for inside in range(0, NIBBLE_BLOCK, layout.interleave):
                    group, half = divmod(inside // layout.interleave, 2)
                    source_group = groups.skip(layout.values_bytes(group * layout.group_depth))
                    for j, each in grids.items():
                        codes = each.widen(narrow.beside(source_group, j).load(count * layout.interleave), half)
                        wide.beside(wide_groups.skip(self.wide.values_bytes(inside)), j).store(codes)
