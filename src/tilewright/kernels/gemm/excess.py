"""Exact sums from a dot that saturates.

`vpmaddubsw` clamps `b0 * a0 + b1 * a1` to int16. With weights b in 0..255, that cannot happen while
`|a0 + a1| <= 128`: like signs give at most 255 * 128, and unlike signs less than either product. So where a pair
of A goes past that, we take the excess out of `a1`, and list it for an extra step of the tile:

    b0 * a0 + b1 * a1  =  (b0 * a0 + b1 * (a1 - excess))  +  b1 * excess

About 1% of the pairs of a Gaussian row have one, and fewer in real activations. A K block that has too many, as
uniform data does, is widened for the fallback dot instead. Any weights will do.
"""

from tilewright.dtypes import i16, i32, i64, u8, u16
from tilewright.ir import Pointer, Value, Var, clamp, maximum, minimum, select
from tilewright.kernels.gemm.band import Band, KBlock, most_extra_steps

USE_FALLBACK = -1  # in place of the first row's first extra step
_PAIR_LIMIT = 128
_SHORTEST_BLOCK = 64  # below this, looking for pairs costs more than the fallback


def _pair_sums(pairs: Value) -> Value:
    return (pairs << 8 >> 8) + (pairs >> 8)


def split_excess(band: Band, block: KBlock, rows: Value) -> None:
    """Make a K block of packed rows safe to multiply."""
    fn = rows.fn
    most = most_extra_steps(rows, block.length)
    count = Var(select(block.length < _SHORTEST_BLOCK, most + 1, 0))
    with fn.loop(rows) as row, fn.when(count.value <= most):
        _list_places(band.at(band.layout.tiling.dot, row, block.first), block, count, most)
        block.first_extra_steps[row + 1] = count.value.to(i32)
    with fn.branch(count.value <= most) as (few, many):
        with few:
            block.first_extra_steps[0] = 0
            _move_excess(band, block, rows)
        with many:
            block.first_extra_steps[0] = USE_FALLBACK
            _widen(band, block, rows)


def _list_places(row: Pointer, block: KBlock, count: Var, most: Value) -> None:
    """Add the places where four bytes of the row hold an excess to the list. Past `most`, only count them."""
    fn = row.fn
    with fn.loop(0, block.length, 4 * 64) as first:
        found = Var(fn.index(0))  # a bit for each four bytes, so that a long clean stretch costs one branch
        with fn.loop(0, minimum(block.length - first, 4 * 64), 32) as k:
            sums = _pair_sums((row + first + k).view(i16).load(16))
            over = maximum((sums + _PAIR_LIMIT).view(u16), 2 * _PAIR_LIMIT) - 2 * _PAIR_LIMIT
            found.value |= (over.view(i32) != 0).view(u8).to(i64) << (k // 4)
        with fn.forever() as leave:
            leave.when(found.value == 0)
            place = first + 4 * found.value.trailing_zeros()
            block.extra_step(minimum(count.value, most))[0] = place.to(i32)
            count.value += 1
            found.value &= found.value - 1


def _move_excess(band: Band, block: KBlock, rows: Value) -> None:
    """Take the excess out of each listed place, and make its entry an extra step."""
    fn = rows.fn
    firsts = block.first_extra_steps
    with fn.loop(rows) as row, fn.loop(firsts[row], firsts[row + 1]) as index:
        step = block.extra_step(index)
        pairs = band.at(band.layout.tiling.dot, row, block.first + step[0].to(i64)).view(i16)
        sums = _pair_sums(pairs.load(2))
        excess = (sums - clamp(sums, -_PAIR_LIMIT, _PAIR_LIMIT)) << 8
        pairs.store(pairs.load(2) - excess)
        step[1] = excess.view(i32)


def _widen(band: Band, block: KBlock, rows: Value) -> None:
    fn = rows.fn
    dot, fallback = band.layout.tiling.dot, band.layout.tiling.fallback
    assert fallback
    with fn.loop(rows) as row, fn.loop(block.first, block.first + block.length, band.layout.chunk) as k:
        values = band.at(dot, row, k).load(band.layout.chunk)
        band.at(fallback, row, k).store(values.to(fallback.a))
