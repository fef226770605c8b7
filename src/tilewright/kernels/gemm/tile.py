"""The second stage: a panel of A times a strip of packed weights, with every sum in a register.

for each K block:                          often there is only one
    accumulators = the rows' starts
    for each step of the block:
        accumulators += dot(a, b)          for every row and column of the tile
    totals += accumulators, scaled         by whatever scales belong to the block
product = totals, scaled                   by whatever scales belong to a whole row or column
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product

from tilewright.dtypes import bf16, f32, i8, i32, i64, u8
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, concat, fma, round_up
from tilewright.isa import Dot, Isa
from tilewright.kernels.gemm.excess import USE_FALLBACK
from tilewright.kernels.gemm.lookahead import LINE_BYTES, Prefetcher
from tilewright.kernels.gemm.panel import KBlock, Panel
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import Weights, byte_offset

BUSY_ACCUMULATORS = 8  # two dots a cycle, with a latency of four
_NEAR_BYTES = 4096  # how far ahead a full tile asks for its own weights

Place = tuple[int, int]  # the first row and column that an accumulator holds
Grid = dict[Place, Var]


class Tile:
    """The (height, width) results of the panel at `base` times `weights`."""

    def __init__(
        self,
        isa: Isa,
        recipe: Recipe,
        shape: tuple[int, int],
        base: Pointer,
        weights: Weights,
        k: Value,
        prefetcher: Prefetcher | None,
    ) -> None:
        self.isa = isa
        self.recipe = recipe
        self.height, self.width = shape
        self.base = base
        self.weights = weights
        self.prefetcher = prefetcher
        self.panel = Panel(isa, recipe, k)
        self.fn: Function = base.fn
        self.dot = recipe.tiling.dot
        self.places = list(product(range(0, self.height, self.dot.rows), range(0, self.width, self.dot.columns)))

    def results(self) -> Iterator[tuple[int, int, Value]]:
        """Emit the tile, and give (row, first column, vector). These are registers: use them before any other loop."""
        sums = self._sum_blocks() if self.recipe.k_block else self._sum_block(self.panel.whole(self.base))
        dot = self.dot
        finished = cache(lambda i, j: self._finish(sums[i, j].value, (i, j)))
        for i, j in product(range(self.height), range(0, self.width, dot.lanes)):
            inside = i % dot.rows
            holders = [finished(i - inside, column) for column in range(j, j + dot.lanes, dot.columns)]
            yield i, j, concat([holder[inside * dot.columns :][: dot.columns] for holder in holders])

    # Around the sums

    def _sum_blocks(self) -> Grid:
        inputs, weights = self.recipe.inputs, self.recipe.weights
        zero = self.fn.const(i64 if inputs.sums is i64 else f32, 0, self.dot.lanes)
        totals = {place: Var(zero) for place in self.places}
        with self.panel.blocks(self.base) as block:
            accumulators = self._sum_block(block)
            for place, total in totals.items():
                term = accumulators[place].value.to(zero.dtype)
                if inputs.block:
                    term *= self._by_row(block.scales, place)
                total.value = self._add_block(total.value, term, block, place) if weights.block else total.value + term
        return totals

    def _finish(self, sums: Value, place: Place) -> Value:
        inputs, weights = self.recipe.inputs, self.recipe.weights
        whole = self.panel.whole(self.base)
        if inputs.quantized and not inputs.block:
            sums = sums.to(f32) * self._by_row(whole.scales, place)
        if weights.scales and not weights.block:
            sums *= self._by_column(self.weights.scales(place[1]))
            if weights.offsets:
                sums += self._by_row(whole.sums, place) * self._by_column(self.weights.offsets(place[1]))
        if self.recipe.layout.has_sums and (bias := byte_offset(inputs.dtype, i8)):
            # Packing made A signed, and sum((a + bias) * b) is too large by bias * sum(b).
            sums -= self._by_column(self.weights.sums(place[1])).to(sums.dtype) * bias
        return sums

    def _add_block(self, total: Value, sums: Value, block: KBlock, place: Place) -> Value:
        """`sums` are over the weights' codes, and `total` is over `codes * scale + offset`."""
        weights, column = self.weights.from_block(block.index), place[1]
        multiply_add = fma if self.recipe.inputs.quantized else Value.times_plus  # floats promise no bits
        total = multiply_add(sums, self._by_column(weights.scales(column)).to(f32), total)
        if self.recipe.weights.offsets:
            offsets = self._by_column(weights.offsets(column)).to(f32)
            total = multiply_add(self._by_row(block.sums, place), offsets, total)
        return total

    def _by_row(self, values: Pointer, place: Place) -> Value:
        """Each row's value, in the lanes of an accumulator that hold that row."""
        return concat([values[place[0] + i].repeat(self.dot.columns) for i in range(self.dot.rows)])

    def _by_column(self, values: Pointer) -> Value:
        return concat([values.load(self.dot.columns)] * self.dot.rows)

    # The sums

    def _sum_block(self, block: KBlock) -> Grid:
        tiling = self.recipe.tiling
        accumulators = {place: Var(self._start(block, place)) for place in self.places}
        if tiling.fallback is None:
            self._along_k(accumulators, tiling.dot, block)
            return accumulators
        with self.fn.branch(block.first_extra_steps[0] == USE_FALLBACK) as (widened, clipped):
            with clipped:
                self._along_k(accumulators, tiling.dot, block)
                self._extra_steps(accumulators, block)
            with widened:
                self._along_k(accumulators, tiling.fallback, block)
        return accumulators

    def _start(self, block: KBlock, place: Place) -> Value:
        if self.dot.acc is i32 and self.recipe.layout.bias:
            return self._by_row(block.starts, place)
        return self.fn.const(self.dot.acc, 0, self.dot.lanes)

    def _first_group(self, block: KBlock) -> Pointer:
        if self.recipe.weights.block:
            return self.weights.from_block(block.index).group(0)
        return self.weights.group(block.first)

    def _along_k(self, accumulators: Grid, dot: Dot, block: KBlock) -> None:
        layout = self.recipe.layout
        step = max(layout.step * dot.depth // self.dot.depth, layout.interleave)
        if self.recipe.weights.block:
            self._prefetch(self.weights.from_block(block.index).block, layout.header_bytes)
        if step == self.recipe.k_block:
            self._turn([accumulators], dot, block, self.fn.index(0), step)
            return
        if self._reads_streams:
            step = layout.group_depth  # short turns keep all streams within the CPU's window
        # Integers may be summed in any order, so a small tile keeps the dot busy with several sets of accumulators.
        sets = min(BUSY_ACCUMULATORS // len(self.places), step // dot.depth) if dot.acc is i32 else 1
        spares = [self._zeros() for _ in range(sets - 1)] if not self.recipe.k_block else []
        with self._turns(block.length, step) as done:
            self._turn([accumulators, *spares], dot, block, done, step)
        for spare, place in product(spares, self.places):
            accumulators[place].value += spare[place].value

    @property
    def _reads_streams(self) -> bool:
        return self.recipe.tiling.streams > 1 and self.dot.acc is i32 and not self.prefetcher

    @contextmanager
    def _turns(self, length: Value, step: int) -> Iterator[Value]:
        """A loop over K. Integers that nothing prefetches go round several stretches of it, each a stream of reads."""
        if not self._reads_streams:
            with self.fn.loop(0, length, step) as done:
                yield done
            return
        stretch = round_up(ceil_div(length, self.recipe.tiling.streams), step)
        with self.fn.loop(0, stretch, step) as first, self.fn.loop(first, length, stretch) as done:
            yield done

    def _turn(self, sets: list[Grid], dot: Dot, block: KBlock, done: Value, step: int) -> None:
        """One turn of the inner loop: `step` values of K, from `done` on within the block."""
        tiling, layout = self.recipe.tiling, self.recipe.layout
        groups = self._first_group(block).skip(layout.values_bytes(done))
        places = {i: self.panel.at(self.base, dot, i, block.first + done) for i in range(0, self.height, dot.rows)}
        loaded = {i: place.load(step * dot.rows) for i, place in places.items()} if tiling.by_lane else None
        if self.prefetcher:
            self.prefetcher.advance(layout.average_bytes(step) * self.width // tiling.columns)
        targets = [self._zeros()] if tiling.carry else sets
        for k in range(0, step, dot.depth):
            inside = k % layout.group_depth
            group = groups.skip(layout.values_bytes(k - inside))
            if layout.values_bytes(k) % LINE_BYTES == 0 and not inside:
                self._prefetch(group, layout.values_bytes(layout.group_depth))
            start = k * dot.rows
            rows = {i: loaded[i][start:][: dot.rows * dot.depth] if loaded else places[i] + start for i in places}
            self._step(targets[k // dot.depth % len(targets)], dot, rows, group, inside)
            if dot.depth < layout.interleave:  # loading a group again is cheaper than a register to keep it in
                self.fn.barrier()
        if carry := tiling.carry:
            ones = self.fn.const(carry.a, 1, carry.lanes * carry.depth)
            for place, pairs in targets[0].items():
                sets[0][place].value = carry(sets[0][place].value, ones, pairs.value.view(carry.b))

    def _zeros(self) -> Grid:
        return {place: Var(self.fn.const(self.dot.acc, 0, self.dot.lanes)) for place in self.places}

    def _prefetch(self, weights: Pointer, size: int) -> None:
        """A full tile asks for the lines that lie some way past these, into L1."""
        tiling = self.recipe.tiling
        if (self.height, self.width) == (tiling.rows, tiling.columns):
            for line in range(0, size, LINE_BYTES):
                weights.skip(_NEAR_BYTES + line).prefetch()

    def _extra_steps(self, accumulators: Grid, block: KBlock) -> None:
        first_group = self._first_group(block)
        firsts = block.first_extra_steps
        for row in range(self.height):
            with self.fn.loop(firsts[row], firsts[row + 1]) as index:
                step = block.extra_step(index)
                excess = (step + 1).view(self.dot.a)
                self._step(accumulators, self.dot, {row: excess}, first_group + step[0].to(i64), 0)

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
        layout = self.recipe.layout
        interleave = layout.interleave
        count = dot.columns * interleave
        if dot.depth < interleave:
            return _part_of_group(self.weights.beside(group, column).load(count), dot, k)
        # Values that need widening or unpacking are done a whole register at a time, where dots can pick lanes.
        together = dot.columns
        if self.recipe.tiling.by_lane:
            together = max(min(self.isa.lanes(layout.stored) // interleave, self.width), dot.columns)
        inside = column % together
        values = self.weights.beside(group, column - inside).load(together * interleave)
        if layout.format.nibbles:
            values = values.view(u8) >> 4 if k else values.view(u8) & 15
            if dot.acc is f32:
                values = values.to(i32) - layout.bias
        return values.to(dot.b)[inside * interleave :][:count]


def _part_of_group(values: Value, dot: Dot, k: int) -> Value:
    """Only part of each column's values is wanted. Widening it is then one shuffle with zeros."""
    interleave = values.lanes // dot.columns
    picks = [j * interleave + k + n for j in range(dot.columns) for n in range(dot.depth)]
    zero = values.lanes
    halves = (half for pick in picks for half in ((zero, pick) if values.dtype is bf16 else (pick, zero)))
    return values.take(halves, values.fn.const(values.dtype, 0, values.lanes)).view(dot.b)
