"""The register tile: a panel of A times a strip of packed weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

from tilewright.dtypes import DType, bf16, f32, i64
from tilewright.ir import Function, Pointer, Ptr, Value, Var, concat, round_up
from tilewright.isa import Dot, Tiling
from tilewright.kernels.gemm.excess import USE_FALLBACK
from tilewright.kernels.gemm.panel import Panel, Span
from tilewright.kernels.gemm.recipe import Summation
from tilewright.runtime import Subroutine

# Enough columns for the epilogue to get going, and so few that its stores drain while the next tile multiplies.
USUAL_STRIP = 64
_BUSY_ACCUMULATORS = 8  # two dots a cycle, with a latency of four
_PREFETCH_BYTES = 4096  # covers the latency of memory at the rate at which a tile uses weights up

Grid = dict[tuple[int, int], Var]  # accumulators, by the first row and column that each holds
Sums = tuple[int, int, Value]  # a row, a first column, and a vector of that row's sums from there on


def strip_columns(tiling: Tiling) -> int:
    """The most columns of one call: room for the widest tile."""
    return max(USUAL_STRIP, _BUSY_ACCUMULATORS * tiling.dot.columns)


@dataclass(frozen=True)
class Tile(Subroutine):
    """(sums, panel, weights, rows, columns, k): `sums = panel @ weights`, with the rows' scales applied.

    `weights` is the start of a panel of B. `sums` has rows of `strip_columns`, is not read, and may be written
    past `rows` and `columns` up to a whole tile: ragged edges are the epilogue's affair.
    """

    tiling: Tiling
    summation: Summation
    stored: DType
    interleave: int
    parameters = (Ptr(), Ptr(), Ptr(), i64, i64, i64)

    def emit(self, fn: Function) -> None:
        sums, base, weights, rows, columns, k = fn.args
        tiling, dot = self.tiling, self.tiling.dot
        sums, weights = sums.view(self.summation.result(dot.acc)), weights.view(self.stored)
        for height in range(tiling.rows, 0, -dot.rows):
            with fn.when(round_up(rows, dot.rows).eq(height)):
                done = Var(fn.index(0))
                for width, least in self._widths(height):
                    with fn.forever() as leave:
                        leave.when(columns - done.value < least)
                        inside = done.value % tiling.columns
                        b = weights + (done.value - inside) * round_up(k, tiling.step) + inside * self.interleave
                        for i, j, vector in self.sums(height, width, base, b, k):
                            (sums + done.value + (i * strip_columns(tiling) + j)).store(vector)
                        done.value += width

    def sums(self, height: int, width: int, base: Pointer, weights: Pointer, k: Value) -> Iterator[Sums]:
        """Emit one tile in line. Its sums are in registers, and must be used before any other loop."""
        panel, padded_k = Panel(self.isa, self.tiling, self.summation, k), round_up(k, self.tiling.step)
        return _Shape(self, height, width, panel, base, weights.view(self.stored), padded_k).emit()

    def _widths(self, height: int) -> list[tuple[int, int]]:
        """The tiles of this height, widest first, each with the fewest columns that it is used for."""
        columns, dot = self.tiling.columns, self.tiling.dot
        panels = _BUSY_ACCUMULATORS * dot.lanes // (height * columns)
        wide = columns << max(panels, 1).bit_length() - 1  # few rows span several panels, to keep the dot busy
        spanning = [(wide, wide - columns + 1)] if wide > columns else []
        # A narrow tile of few rows waits on its accumulators, so a padded wide one soon takes less time.
        most_narrow = min(max(height - 1, 2) * dot.lanes, columns - dot.lanes)
        return [*spanning, (columns, most_narrow + 1), (dot.lanes, 1)]


@dataclass(frozen=True)
class _Shape:
    """One tile of `height` x `width` results, all in registers."""

    tile: Tile
    height: int
    width: int
    panel: Panel
    base: Pointer
    weights: Pointer
    padded_k: Value

    def emit(self) -> Iterator[Sums]:
        fn, summation, dot = self.base.fn, self.tile.summation, self.tile.tiling.dot
        places = list(product(range(0, self.height, dot.rows), range(0, self.width, dot.columns)))
        kind = f32 if summation is Summation.GROUP else i64
        totals = {place: Var(fn.const(kind, -0.0, dot.lanes)) for place in places if summation.span}
        with self.panel.spans(self.base) as span:
            accs = {(i, j): Var(self._by_row(span.starts.view(dot.acc), i)) for i, j in places}
            self._multiply(accs, span)
            for (i, j), total in totals.items():
                term = accs[i, j].value.to(kind)
                total.value += term * self._by_row(span.scales, i) if kind is f32 else term
        results = {place: var.value for place, var in (totals or accs).items()}
        if summation in (Summation.ROW, Summation.LONG_ROW):
            scales = self.panel.whole(self.base).scales
            results = {(i, j): acc.to(f32) * self._by_row(scales, i) for (i, j), acc in results.items()}
        for i, j in product(range(self.height), range(0, self.width, dot.lanes)):
            row, first = i % dot.rows, i - i % dot.rows
            parts = [
                results[first, j + n][row * dot.columns :][: dot.columns] for n in range(0, dot.lanes, dot.columns)
            ]
            yield i, j, concat(parts)

    def _by_row(self, values: Pointer, row: int) -> Value:
        """Each row's value, in the lanes that hold that row."""
        dot = self.tile.tiling.dot
        return concat([values[row + i].repeat(dot.columns) for i in range(dot.rows)])

    def _multiply(self, accs: Grid, span: Span) -> None:
        fn, tiling = self.base.fn, self.tile.tiling
        if tiling.fallback is None:
            self._along_k(accs, tiling.dot, span)
            return
        with fn.branch(span.first_extra_steps[0].eq(USE_FALLBACK)) as (widened, clipped):
            with clipped:
                self._along_k(accs, tiling.dot, span)
                self._extra_steps(accs, tiling.dot, span)
            with widened:
                self._along_k(accs, tiling.fallback, span)

    def _along_k(self, accs: Grid, dot: Dot, span: Span) -> None:
        fn, tiling, interleave = self.base.fn, self.tile.tiling, self.tile.interleave
        step = max(tiling.step * dot.depth // tiling.dot.depth, interleave)
        with fn.loop(span.first, span.first + span.length, step) as first:
            a = {i: self.panel.at(self.base, dot, i, first) for i in range(0, self.height, dot.rows)}
            b = self.weights + first * tiling.columns
            if tiling.prefetches and self.width <= tiling.columns:  # the CPU keeps up with a wide tile's streams
                self._prefetch(b, step)
            turn = {i: row.load(step * dot.rows) for i, row in a.items()} if tiling.by_lane else None
            for k in range(0, step, dot.depth):
                group, start = b + (k - k % interleave) * tiling.columns, k * dot.rows
                rows = {i: turn[i][start : start + dot.rows * dot.depth] if turn else a[i] + start for i in a}
                self._step(accs, dot, rows, group, k % interleave)
                if dot.depth < interleave:  # loading a group again is cheaper than a register to keep it in
                    fn.barrier()

    def _prefetch(self, weights: Pointer, step: int) -> None:
        """The lines that a later turn will read."""
        columns, size = self.tile.tiling.columns, self.tile.stored.size
        for line in range(0, step * columns * size, 64):
            if line // (self.tile.interleave * size) % columns < self.width:
                weights.skip(_PREFETCH_BYTES + line).prefetch()

    def _extra_steps(self, accs: Grid, dot: Dot, span: Span) -> None:
        b, firsts = self.weights + span.first * self.tile.tiling.columns, span.first_extra_steps
        for row in range(self.height):
            with self.base.fn.loop(firsts[row], firsts[row + 1]) as index:
                step = span.extra_step(index)
                self._step(accs, dot, {row: (step + 1).view(dot.a)}, b + step[0].to(i64), 0)

    def _step(self, accs: Grid, dot: Dot, rows: dict[int, Pointer | Value], group: Pointer, k: int) -> None:
        """One dot into each accumulator of `rows`. Each operand is loaded once, when first needed."""
        count = dot.rows * dot.depth
        a = cache(lambda i: dot.spread(row if isinstance(row := rows[i], Value) else row.load(count)))
        b = cache(lambda j: self._weights(dot, group, j, k))
        places = list(product(rows, range(0, self.width, dot.columns)))
        if len(rows) < self.width // dot.columns:  # the fewer operands stay in registers, the others pass by
            places.sort(key=lambda place: place[1])
        for i, j in places:
            accs[i, j].value = dot(accs[i, j].value, a(i), b(j))

    def _weights(self, dot: Dot, group: Pointer, column: int, k: int) -> Value:
        """The operand for `dot.columns` columns, from `k` on within one interleaved group."""
        interleave, stored = self.tile.interleave, self.tile.stored
        inside = column % self.tile.tiling.columns
        panel = group + self.padded_k * (column - inside) if column > inside else group
        start, count = inside * interleave, dot.columns * interleave
        if self.tile.tiling.by_lane and dot.depth == interleave and stored is not dot.b:
            whole = min(self.tile.isa.lanes(stored), self.width * interleave)
            return (panel + (start - start % whole)).load(whole).to(dot.b)[start % whole :][:count]
        values = (panel + start).load(count)
        if dot.depth == interleave:
            return values.to(dot.b)
        # Only part of each column's group is wanted. Widening it is then one shuffle with zeros.
        picks = [j * interleave + k + n for j in range(dot.columns) for n in range(dot.depth)]
        zero = values.lanes
        halves = (half for pick in picks for half in ((zero, pick) if stored is bf16 else (pick, zero)))
        return values.take(halves, values.fn.const(stored, 0, values.lanes)).view(dot.b)
