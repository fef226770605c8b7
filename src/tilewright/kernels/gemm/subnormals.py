"""Right sums from a bfloat16 dot that reads subnormal inputs as 0, and flushes subnormal sums.

A bfloat16 of exponent e is a multiple of 2 ** (e - 7). So if the least exponents of two operands are e and f, every
product, and every rounded sum of them, is a multiple of 2 ** (e + f - 14). From 2 ** -126 up, that leaves nothing to
flush. Packing notes the least magnitudes, and a task that falls short runs the dot's twin, which has the same order
and flushes nothing. A result therefore has the same bits by either way.
"""

from tilewright.dtypes import u16
from tilewright.ir import Function, Value, Var, minimum
from tilewright.kernels.gemm.band import Band

_FRACTION_BITS = 7
_LEAST_EXPONENTS = 2 * 127 - 126 + 2 * _FRACTION_BITS  # the sum of the two, as they are stored


def no_magnitudes(fn: Function, lanes: int = 1) -> Value:
    return fn.const(u16, 0xFFFF, lanes)


def least_of(least: Value, values: Value) -> Value:
    """Magnitudes are kept less one, so that zeros wrap round and do not count."""
    return minimum(least, (values.view(u16) & 0x7FFF) - 1)


def note_least(band: Band, rows: Value) -> None:
    fn, layout = rows.fn, band.layout
    least = Var(no_magnitudes(fn, layout.chunk))
    with fn.loop(rows) as row, fn.loop(0, layout.k, layout.chunk) as k:
        least.value = least_of(least.value, band.at(layout.tiling.dot, row, k).load(layout.chunk))
    band.least[0] = least.value.reduce("min")


def may_flush(least_of_rows: Value, least_of_weights: Value) -> Value:
    e, f = least_of_rows >> _FRACTION_BITS, least_of_weights >> _FRACTION_BITS
    return (minimum(e, f) == 0) | (e + f < _LEAST_EXPONENTS)
