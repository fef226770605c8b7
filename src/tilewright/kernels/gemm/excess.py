"""Exact sums from a dot that saturates.

`vpmaddubsw` clamps `b0 * a0 + b1 * a1` to int16. With weights b in 0..255, that cannot happen while
`|a0 + a1| <= 128`: like signs give at most 255 * 128, and unlike signs less than either product. So where a pair
of A goes past that, we take the excess out of `a1`, and list it for an extra step of the tile:

    b0 * a0 + b1 * a1  =  (b0 * a0 + b1 * (a1 - excess))  +  b1 * excess

About 1% of the pairs of a Gaussian row have one, and fewer in real activations. In an extra step, each row
has a place in K of its own; a row with nothing left adds zeros. A span that needs too many, as uniform data
does, is widened for the fallback dot instead. Any weights will do.
"""

from tilewright.dtypes import i8, i16, i32, i64, u8, u16
from tilewright.ir import Pointer, Value, Var, clamp, maximum, minimum, select
from tilewright.kernels.gemm.panel import Panel, Span, most_extra_steps

USE_FALLBACK = -1  # in place of the number of extra steps
_PAIR_LIMIT = 128
_SHORTEST_SPAN = 64  # below this, looking for pairs costs more than the fallback


def _pair_sums(pairs: Value) -> Value:
    return (pairs << 8 >> 8) + (pairs >> 8)


def split_excess(panel: Panel, base: Pointer, span: Span, rows: Value) -> None:
    """Make a span of packed rows safe to multiply."""
    fn, tiling = base.fn, panel.tiling
    most, counts = most_extra_steps(span.length), fn.stack(i64, tiling.rows)
    steps = Var(select(span.length < _SHORTEST_SPAN, most + 1, 0))
    with fn.loop(rows) as row, fn.when(steps.value <= most):
        counts[row] = _list_places(panel, base, span, row, most)
        steps.value = maximum(steps.value, counts[row])
    with fn.branch(steps.value <= most) as (few, many):
        with few:
            span.extra_steps[0] = steps.value.to(i32)
            with fn.loop(rows) as row, fn.loop(steps.value) as step:
                # Past the end of its list a row returns to the first four, which have no excess by then.
                entry = span.extra_step(step, row, tiling.rows)
                k = select(step < counts[row], entry[0].to(i64), 0)
                quad = panel.at(base, tiling.dot, row, span.first + k).view(i16)
                sums = _pair_sums(pairs := quad.load(2))
                excess = (sums - clamp(sums, -_PAIR_LIMIT, _PAIR_LIMIT)) << 8
                quad.store(pairs - excess)
                entry[0], entry[1] = (k * tiling.columns).to(i32), excess.view(i32)
        with many:
            span.extra_steps[0] = USE_FALLBACK
            narrow, wide = tiling.dots
            with fn.loop(rows) as row, fn.loop(span.first, span.first + span.length, panel.chunk) as k:
                panel.at(base, wide, row, k).store(
                    panel.at(base, narrow, row, k).load(panel.chunk).to(wide.a)
                )


def _list_places(panel: Panel, base: Pointer, span: Span, row: Value, most: Value) -> Value:
    """Note where in the span this row has four bytes with an excess, and count those places."""
    fn, tiling, count = base.fn, panel.tiling, Var(base.fn.index(0))
    values = panel.at(base, tiling.dot, row, span.first).view(i8)
    with fn.loop(0, span.length, 4 * 64) as block:
        found = Var(fn.index(0))  # a bit for each four bytes, so that a long clean stretch costs one branch
        with fn.loop(0, minimum(span.length - block, 4 * 64), 32) as k:
            sums = _pair_sums((values + block + k).view(i16).load(16))
            over = maximum((sums + _PAIR_LIMIT).view(u16), 2 * _PAIR_LIMIT) - 2 * _PAIR_LIMIT
            found.value |= over.view(i32).ne(0).view(u8).to(i64) << (k // 4)
        with fn.forever() as leave:
            leave.when(found.value.eq(0))
            entry = span.extra_step(minimum(count.value, most), row, tiling.rows)
            entry[0] = (block + 4 * found.value.trailing_zeros()).to(i32)
            count.value += 1
            found.value &= found.value - 1
    return count.value
