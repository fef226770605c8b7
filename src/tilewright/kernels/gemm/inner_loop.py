"""The inner loop of a tile: the only place where a product multiplies. One nest serves every instruction set.

for each turn of the K block:                  a loop in the generated code
    prefetch
    for each step of the turn:                 unrolled; a step is as deep as the dot
        for each row i and column j:           unrolled
            accumulators[i, j] = dot(accumulators[i, j], a[i], b[j])
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product

from tilewright.dtypes import bf16, f32, i32, i64, u8
from tilewright.ir import Pointer, Value, Var, ceil_div, maximum, minimum, round_up
from tilewright.isa import Dot, Isa
from tilewright.kernels.gemm.excess import USE_FALLBACK
from tilewright.kernels.gemm.lookahead import LINE_BYTES, Prefetcher
from tilewright.kernels.gemm.panel import KBlock, Panel
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import Weights

BUSY_ACCUMULATORS = 8  # two dots a cycle, with a latency of four
_BURST_BYTES = 256  # from one stream at a time: so few that loads from all of them are under way at once
_PAGE_BYTES = 4096  # the CPU's prefetcher follows one stream in each

Place = tuple[int, int]  # the first row and column that an accumulator holds
Grid = dict[Place, Var]


class InnerLoop:
    def __init__(
        self,
        isa: Isa,
        recipe: Recipe,
        shape: tuple[int, int],
        panel: Panel,
        weights: Weights,
        prefetcher: Prefetcher | None,
    ) -> None:
        self.isa = isa
        self.recipe = recipe
        self.tiling = tiling = recipe.tiling
        self.layout = recipe.layout
        self.height, self.width = shape
        self.panel = panel
        self.weights = weights
        self.fn = panel.base.fn
        self.places = list(product(range(0, self.height, tiling.dot.rows), range(0, self.width, tiling.dot.columns)))
        self.is_full = shape == (tiling.rows, tiling.columns)
        self.unroll = tiling.unroll if self.is_full or self.height <= 2 else 1
        self.reads_streams = tiling.streams > 1 and tiling.dot.acc is i32 and not (prefetcher or recipe.k_block)
        self.prefetches = (
            {dot: prefetcher.for_turns(self._turn_bytes(dot)) for dot in tiling.dots} if prefetcher else {}
        )

    def add_products(self, accumulators: Grid, block: KBlock) -> None:
        tiling = self.tiling
        if tiling.fallback is None:
            self._along_k(accumulators, tiling.dot, block)
            return
        with self.fn.branch(block.first_extra_steps[0] == USE_FALLBACK) as (widened, clipped):
            with clipped:
                self._along_k(accumulators, tiling.dot, block)
                self._extra_steps(accumulators, block)
            with widened:
                self._along_k(accumulators, tiling.fallback, block)

    def _turn_length(self, dot: Dot) -> int:
        """The values of K in a turn. A shallower dot takes as many steps, so fewer values."""
        length = max(self.layout.step * self.unroll * dot.depth // self.tiling.dot.depth, self.layout.interleave)
        return min(length, _BURST_BYTES // self.layout.values_bytes(1)) if self.reads_streams else length

    def _turn_bytes(self, dot: Dot) -> int:
        return self.layout.average_bytes(self._turn_length(dot)) * self.width // self.tiling.columns

    def _along_k(self, accumulators: Grid, dot: Dot, block: KBlock) -> None:
        length = self._turn_length(dot)
        if self.recipe.weights.block:
            self._prefetch_own(self.weights.from_block(block.index).block, self.layout.header_bytes)
        if length == self.recipe.k_block:
            self._prefetch_later(dot)
            self._turn([accumulators], dot, block, self.fn.index(0), length)
            return
        step = self.layout.step
        in_turns = block.length if length <= step else round_up(block.length, step) // length * length
        spares = [self._zeros() for _ in range(self._count_sets(dot) - 1)]
        with self._turns(in_turns, length) as done:
            self._prefetch_later(dot)
            self._turn([accumulators, *spares], dot, block, done, length)
        if length > step:
            with self.fn.loop(in_turns, block.length, step) as done:
                self._turn([accumulators], dot, block, done, step)
        for spare, place in product(spares, self.places):
            accumulators[place].value += spare[place].value

    def _count_sets(self, dot: Dot) -> int:
        """Integers may be summed in any order, so a small tile keeps the dot busy with several sets of accumulators."""
        if dot.acc is f32 or self.recipe.k_block:  # the next block's steps do that too
            return 1
        return min(BUSY_ACCUMULATORS // len(self.places), self._turn_length(dot) // dot.depth)

    @contextmanager
    def _turns(self, k: Value, length: int) -> Iterator[Value]:
        """A loop over K. It may go round several stretches of it, each of which is then a stream of reads."""
        if not self.reads_streams:
            with self.fn.loop(0, k, length) as done:
                yield done
            return
        panels = ceil_div(self.width, self.tiling.columns)  # each is a stream already
        stretch = ceil_div(k, ceil_div(self.tiling.streams, panels))
        stretch = round_up(maximum(stretch, _PAGE_BYTES // self.layout.values_bytes(1)), length)
        with self.fn.loop(0, minimum(stretch, k), length) as first, self.fn.loop(first, k, stretch) as done:
            yield done

    def _turn(self, sets: list[Grid], dot: Dot, block: KBlock, done: Value, length: int) -> None:
        """`length` values from `done` on within the block. Its steps go to each set of accumulators in turn."""
        layout, carry = self.layout, self.tiling.carry
        groups = self._first_group(block).skip(layout.values_bytes(done))
        rows = self._rows(dot, block.first + done, length)
        targets = [self._zeros()] if carry else sets
        for step, k in enumerate(range(0, length, dot.depth)):
            inside = k % layout.group_depth
            group = groups.skip(layout.values_bytes(k - inside))
            if not inside and layout.values_bytes(k) % LINE_BYTES == 0:
                self._prefetch_own(group, layout.values_bytes(layout.group_depth))
            self._step(targets[step % len(targets)], dot, _at_step(rows, dot, k), group, inside)
            if dot.depth < layout.interleave:  # loading a group again is cheaper than a register to keep it in
                self.fn.barrier()
        if carry:
            ones = self.fn.const(carry.a, 1, carry.lanes * carry.depth)
            for place, pairs in targets[0].items():
                sets[0][place].value = carry(sets[0][place].value, ones, pairs.value.view(carry.b))

    def _rows(self, dot: Dot, k: Value, length: int) -> dict[int, Pointer | Value]:
        """A turn's values of each row: loaded at once where dots pick their lanes, and else only their address."""
        places = {i: self.panel.at(dot, i, k) for i in range(0, self.height, dot.rows)}
        return {i: place.load(length * dot.rows) if self.tiling.by_lane else place for i, place in places.items()}

    def _extra_steps(self, accumulators: Grid, block: KBlock) -> None:
        """What packing took out of the rows, so that no step would saturate: see `excess.py`."""
        dot, firsts = self.tiling.dot, block.first_extra_steps
        first_group = self._first_group(block)
        for row in range(self.height):
            with self.fn.loop(firsts[row], firsts[row + 1]) as index:
                step = block.extra_step(index)
                offset, excess = step[0].to(i64), (step + 1).view(dot.a)
                self._step(accumulators, dot, {row: excess}, first_group + offset, 0)

    def _step(self, accumulators: Grid, dot: Dot, rows: dict[int, Pointer | Value], group: Pointer, k: int) -> None:
        """One dot into each accumulator of `rows`. Each operand is loaded once, when first needed."""

        @cache
        def a(i: int) -> Value:
            row = rows[i]
            return dot.spread(row if isinstance(row, Value) else row.load(dot.rows * dot.depth))

        @cache
        def b(j: int) -> Value:
            return self._operand(dot, group, j, k)

        places = list(product(rows, range(0, self.width, dot.columns)))
        if len(rows) < self.width // dot.columns:  # the fewer operands stay in registers, the others pass by
            places.sort(key=lambda place: place[1])
        for i, j in places:
            accumulators[i, j].value = dot(accumulators[i, j].value, a(i), b(j))

    def _operand(self, dot: Dot, group: Pointer, column: int, k: int) -> Value:
        """The weights for `dot.columns` columns, from `k` on within one group."""
        layout = self.layout
        interleave = layout.interleave
        count = dot.columns * interleave
        if dot.depth < interleave:
            return _part_of_group(self.weights.beside(group, column).load(count), dot, k)
        # Values that need widening or unpacking are done a whole register at a time, where dots can pick lanes.
        together = dot.columns
        if self.tiling.by_lane:
            together = max(min(self.isa.lanes(layout.stored) // interleave, self.width), dot.columns)
        inside = column % together
        values = self.weights.beside(group, column - inside).load(together * interleave)
        if layout.format.nibbles:
            values = values.view(u8) >> 4 if k else values.view(u8) & 15
            if dot.acc is f32:
                values = values.to(i32) - layout.bias
        return values.to(dot.b)[inside * interleave :][:count]

    def _first_group(self, block: KBlock) -> Pointer:
        if self.recipe.weights.block:
            return self.weights.from_block(block.index).group(0)
        return self.weights.group(block.first)

    def _zeros(self) -> Grid:
        dot = self.tiling.dot
        return {place: Var(self.fn.const(dot.acc, 0, dot.lanes)) for place in self.places}

    def _prefetch_later(self, dot: Dot) -> None:
        if self.prefetches:
            self.prefetches[dot]()

    def _prefetch_own(self, weights: Pointer, nbytes: int) -> None:
        """A full tile asks for the lines that lie some way past these, into L1."""
        if self.is_full and self.tiling.prefetch_bytes:
            for line in range(0, nbytes, LINE_BYTES):
                weights.skip(self.tiling.prefetch_bytes + line).prefetch()


def _at_step(rows: dict[int, Pointer | Value], dot: Dot, k: int) -> dict[int, Pointer | Value]:
    """Each row's operand for the step that lies `k` values into the turn."""
    start, count = k * dot.rows, dot.depth * dot.rows
    return {i: row[start : start + count] if isinstance(row, Value) else row + start for i, row in rows.items()}


def _part_of_group(values: Value, dot: Dot, k: int) -> Value:
    """Only part of each column's values is wanted. Widening it is then one shuffle with zeros."""
    interleave = values.lanes // dot.columns
    picks = [j * interleave + k + n for j in range(dot.columns) for n in range(dot.depth)]
    zero = values.lanes
    halves = (half for pick in picks for half in ((zero, pick) if values.dtype is bf16 else (pick, zero)))
    return values.take(halves, values.fn.const(values.dtype, 0, values.lanes)).view(dot.b)
