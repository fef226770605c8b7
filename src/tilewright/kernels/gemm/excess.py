"""Exact sums from a dot that saturates.

`vpmaddubsw` clamps `b0 * a0 + b1 * a1` to int16. With weights b in 0..255, that cannot happen while
`|a0 + a1| <= 128`: like signs give at most 255 * 128, and unlike signs less than either product. So where a pair
of A goes past that, we halve it, and list the other half for an extra step of the tile.

About 1% of the pairs of a Gaussian row have such an excess, and fewer in real activations. A K block that has too many,
as uniform data does, is widened for the fallback dot instead. Any weights will do.

Calibrated codes of a ReLU lie near -128, where every pair would have one. Such a band is *lifted* by 64, and the
weights' column sums undo that. A value that then passes 127 is halved too.
"""

from tilewright.dtypes import i8, i16, i32, i64, u8, u16
from tilewright.ir import Pointer, Value, Var, maximum, minimum, round_up, select
from tilewright.kernels.gemm.band import Band, KBlock, most_extra_steps
from tilewright.kernels.gemm.recipe import Recipe

USE_FALLBACK = -1  # in place of the first row's first extra step
_PAIR_LIMIT = 128
_LIFT = 64
_SHORTEST_BLOCK = 64  # below this, looking for pairs costs more than the fallback


def _pair_sums(pairs: Value) -> Value:
    return (pairs << 8 >> 8) + (pairs >> 8)


def split_excess(recipe: Recipe, band: Band, block: KBlock, rows: Value) -> None:
    """Make a K block of packed rows safe to multiply."""
    fn = rows.fn
    most = most_extra_steps(rows, block.length)
    count = Var(select(block.length < _SHORTEST_BLOCK, most + 1, 0))
    lift = fn.const(i32, 0)
    if recipe.may_lift:  # a start is the row's sum times the weights' negated bias
        lift = select(block.starts[0].to(i64) > block.length * (_LIFT * recipe.layout.bias // 2), _LIFT, lift)
    with fn.loop(rows) as row, fn.when(count.value <= most):
        _list_places(band.at(recipe.tiling.dot, row, block.first), lift, block, count, most)
        block.first_extra_steps[row + 1] = count.value.to(i32)
    with fn.branch(count.value <= most) as (few, many):
        with few:
            block.first_extra_steps[0] = 0
            _move_excess(band, block, rows, lift)
        with many:
            block.first_extra_steps[0] = USE_FALLBACK
            _widen(band, block, rows)
    if recipe.may_lift:
        band.lift[0] = select(count.value <= most, lift, 0)
        with fn.when(band.lift[0] != 0):
            _lift(recipe, band, block, rows)


def _list_places(row: Pointer, lift: Value, block: KBlock, count: Var, most: Value) -> None:
    """Add the places where four bytes of the row hold an excess to the list. Past `most`, only count them."""
    fn = row.fn
    greatest = Var(fn.const(i16, 0, 16))
    with fn.loop(0, block.length, 4 * 64) as first:
        found = Var(fn.index(0))  # a bit for each four bytes, so that a long clean stretch costs one branch
        with fn.loop(0, minimum(block.length - first, 4 * 64), 32) as k:
            values = (row + first + k).load(32)
            sums = _pair_sums(values.view(i16)) + 2 * lift.to(i16)
            over = maximum((sums + _PAIR_LIMIT).view(u16), 2 * _PAIR_LIMIT) - 2 * _PAIR_LIMIT
            too_high = select(values > 127 - lift.to(i8), -1, fn.const(i8, 0, 32))
            found.value |= (over.view(i32) | too_high.view(i32) != 0).view(u8).to(i64) << (k // 4)
            greatest.value = maximum(greatest.value, sums)
        with fn.forever() as leave:
            leave.when(found.value == 0)
            place = first + 4 * found.value.trailing_zeros()
            block.extra_step(minimum(count.value, most))[0] = place.to(i32)
            count.value += 1
            found.value &= found.value - 1
    is_past_halving = (lift != 0) & (greatest.value.reduce("max") > 2 * (_PAIR_LIMIT - 1))
    count.value = select(is_past_halving, most + 1, count.value)


def _move_excess(band: Band, block: KBlock, rows: Value, lift: Value) -> None:
    """Take half out of each listed place, and make its entry an extra step."""
    fn = rows.fn
    firsts = block.first_extra_steps
    with fn.loop(rows) as row, fn.loop(firsts[row], firsts[row + 1]) as index:
        step = block.extra_step(index)
        place = band.at(band.layout.tiling.dot, row, block.first + step[0].to(i64))
        values = place.load(4)
        halves = ((values.to(i16) + lift.to(i16)) >> 1).to(i8)
        place.store(values - halves)
        step[1] = halves.view(i32)


def _lift(recipe: Recipe, band: Band, block: KBlock, rows: Value) -> None:
    """The padding is lifted too, and meets the weights' bias as far as a tile reads."""
    fn, chunk = rows.fn, band.layout.chunk
    with fn.loop(rows) as row:
        block.starts[row] -= round_up(block.length, recipe.layout.step).to(i32) * (_LIFT * recipe.layout.bias)
        with fn.loop(0, block.length, chunk) as k:
            place = band.at(recipe.tiling.dot, row, k)
            place.store(place.load(chunk) + _LIFT)


def _widen(band: Band, block: KBlock, rows: Value) -> None:
    fn = rows.fn
    dot, fallback = band.layout.tiling.dot, band.layout.tiling.fallback
    assert fallback
    with fn.loop(rows) as row, fn.loop(block.first, block.first + block.length, band.layout.chunk) as k:
        values = band.at(dot, row, k).load(band.layout.chunk)
        band.at(fallback, row, k).store(values.to(fallback.a))
