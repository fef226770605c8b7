"""The packed layouts. Each pads the matrix with zeros, splits its axes, and reorders them."""

import numpy as np

from tilewright.dtypes import Array


def _padded(x: Array, rows: int, columns: int) -> Array:
    """`x`, cut or filled with zero bits to this size."""
    y = np.zeros((*x.shape[:-2], rows, columns), x.dtype)
    y[..., : x.shape[-2], : x.shape[-1]] = x[..., :rows, :columns]
    return y


def reshape_lhs(x: Array, m0: int, k0: int, v0: int = 1, *, transpose: bool = False, interleave: bool = False) -> Array:
    *batch, m, k = x.shape
    groups, steps = -(-m // (m0 * v0)), -(-k // k0)
    y = _padded(x, groups * v0 * m0, steps * k0).reshape(*batch, groups, v0, m0, steps, k0)
    y = np.moveaxis(y, -2, -4)  # (groups, steps, v0, m0, k0)
    y = y.swapaxes(-2, -1) if transpose else y
    y = y.swapaxes(-3, -2) if interleave else y
    return y.reshape(*batch, groups, steps * v0 * m0 * k0)


def reshape_rhs(x: Array, n0: int, k0: int, h0: int = 1, *, transpose: bool = False, interleave: bool = False) -> Array:
    return reshape_lhs(x.mT, n0, k0, h0, transpose=not transpose, interleave=interleave)


def interleave_blocked(
    x: Array, int_by: int, block: int, transposed: bool = False, *, out: Array | None = None
) -> Array:
    """With `out`, a copy of it as the operation would leave it."""
    y = reshape_lhs(x.mT if transposed else x, int_by, block)
    if out is None:
        return y
    rows, width = out.shape[-2:]
    written = min(width, -(-(width // int_by) // block) * block * int_by)
    return np.concatenate([_padded(y, rows, written), out[..., written:]], axis=-1, dtype=out.dtype)


def interleave4x4(x: Array, mult: int = 1, *, unroll: bool = False) -> Array:
    y = reshape_lhs(x, 4, 4, mult, transpose=not unroll, interleave=True)
    return y if unroll else y[..., : x.shape[-1] * 4 * mult]
