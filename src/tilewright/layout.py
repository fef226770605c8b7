"""The packed layouts of Arm Compute Library, and their inverses.

They copy the bits of any element of 1, 2, 4 or 8 bytes, fill what lies outside the matrix with zeros, and treat
leading axes as a batch. Each choice of block sizes and element size is compiled once.
"""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tilewright.calls import ARRAY, BITS, OUTPUT, Shape, Trace, View, operation
from tilewright.calls.checks import as_integer
from tilewright.ir import ceil_div, round_up
from tilewright.kernels.layout import Blocks, Rearrange

__all__ = [
    "deinterleave_blocked",
    "interleave4x4",
    "interleave_blocked",
    "reshape_lhs",
    "reshape_rhs",
    "restore_lhs",
    "restore_rhs",
]

_MAX_GROUP = 1 << 28  # elements; each thread may need a buffer for a few groups
# By (transpose, interleave): the order of a group's blocks (v), and of a block's rows (r) and columns (c).
_ORDERS = {(False, False): "vrc", (False, True): "rvc", (True, False): "vcr", (True, True): "cvr"}
_shared_blocks = lru_cache(256)(Blocks)  # a prepared call knows its blocks by their address


def reshape_lhs(x: Any, m0: int, k0: int, v0: int = 1, *, transpose: bool = False, interleave: bool = False) -> Any:
    """Cuts (..., M, K) into blocks of `m0` by `k0`. Each `v0 * m0` rows become one row of the result.

    `transpose` stores each block by columns. `interleave` makes the `v0` blocks of a group take turns, a stored
    row or column at a time.
    """
    return _pack(x, _blocks(transpose, interleave, m0=m0, k0=k0, v0=v0), False)


def reshape_rhs(x: Any, n0: int, k0: int, h0: int = 1, *, transpose: bool = False, interleave: bool = False) -> Any:
    """Cuts (..., K, N) into blocks of `k0` by `n0`. Each `h0 * n0` columns become one row of the result.

    `transpose` and `interleave` are as in `reshape_lhs`.
    """
    return _pack(x, _blocks(not transpose, interleave, n0=n0, k0=k0, h0=h0), True)


def interleave4x4(x: Any, mult: int = 1, *, unroll: bool = False) -> Any:
    """Stores each `4 * mult` rows by columns. `unroll` gives `reshape_lhs(x, 4, 4, mult, interleave=True)`."""
    return _pack(x, _blocks(not unroll, True, rows=4, columns=4 if unroll else 1, mult=mult), False)


def interleave_blocked(x: Any, int_by: int, block: int, transposed: bool = False, *, out: Any = None) -> Any:
    """Each `int_by` rows of `x`, or of its transpose, take turns to give `block` values.

    `out` may have any rows and W columns. Each row gets the first `min(W, ceil(W // int_by / block) * block *
    int_by)` values of its sequence, with zeros past the matrix, and the rest is left as it was.
    """
    blocks = _blocks(False, False, int_by=int_by, block=block, groups=1)
    if out is None:
        return _pack(x, blocks, bool(transposed))
    return _interleave_into(x, blocks, bool(transposed), out)


def restore_lhs(
    y: Any,
    shape: Sequence[int],
    m0: int,
    k0: int,
    v0: int = 1,
    *,
    transpose: bool = False,
    interleave: bool = False,
) -> Any:
    """The array of this `shape` from which `reshape_lhs` made `y`."""
    return _restore(y, shape, _blocks(transpose, interleave, m0=m0, k0=k0, v0=v0), False)


def restore_rhs(
    y: Any,
    shape: Sequence[int],
    n0: int,
    k0: int,
    h0: int = 1,
    *,
    transpose: bool = False,
    interleave: bool = False,
) -> Any:
    """The array of this `shape` from which `reshape_rhs` made `y`."""
    return _restore(y, shape, _blocks(not transpose, interleave, n0=n0, k0=k0, h0=h0), True)


def deinterleave_blocked(y: Any, shape: Sequence[int], int_by: int, block: int, transposed: bool = False) -> Any:
    """The array of this `shape` from which `interleave_blocked` made `y`."""
    return _restore(y, shape, _blocks(False, False, int_by=int_by, block=block, groups=1), bool(transposed))


def _blocks(transpose: bool, interleave: bool, **sizes: int) -> Blocks:
    """`sizes` are a block's rows and columns and a group's blocks, under the names that the caller knows."""
    r, c, v = (as_integer(size, name, least=1) for name, size in sizes.items())
    if v * r * c > _MAX_GROUP:
        raise ValueError(f"these blocks make groups of {v * r * c} elements; the limit is {_MAX_GROUP}")
    return _shared_blocks(v, r, c, _ORDERS[bool(transpose), bool(interleave)])


@operation(x=BITS)
def _pack(trace: Trace, x: View, blocks: Blocks, by_columns: bool) -> View:
    _check_matrices(x, "x")
    packed = trace.temporary(_packed_shape(x.shape, blocks, by_columns), x.dtype)
    _rearrange(trace, x.mT if by_columns else x, packed, blocks, restores=False)
    return packed


@operation(x=ARRAY, out=OUTPUT)
def _interleave_into(trace: Trace, x: View, blocks: Blocks, by_columns: bool, out: View) -> View:
    _check_matrices(x, "x")
    if out.dtype != x.dtype:
        raise TypeError(f"out is {out.dtype}; it must be {x.dtype}, like x")
    if out.ndim != x.ndim or out.shape[:-2] != x.shape[:-2]:
        raise ValueError(f"out has shape {out.shape}; it must have a matrix for each of x's {x.shape}")
    width = round_up(out.shape[-1] // blocks.r, blocks.c) * blocks.r
    _rearrange(trace, x.mT if by_columns else x, out[..., :width], blocks, restores=False)
    return out


@operation(y=BITS)
def _restore(trace: Trace, y: View, shape: Sequence[int], blocks: Blocks, by_columns: bool) -> View:
    _check_matrices(y, "y")
    try:
        shape = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"shape is {shape!r}; it must be a sequence of integers") from None
    if len(shape) < 2 or min(shape) < 0:
        raise ValueError(f"shape is {shape}; it must be that of a matrix or a batch of them")
    if len(shape) == 2:
        shape = y.shape[:-2] + shape
    if y.shape != (expected := _packed_shape(shape, blocks, by_columns)):
        raise ValueError(f"y has shape {y.shape}; in these blocks, {shape} is packed as {expected}")
    plain = trace.temporary(shape, y.dtype)
    _rearrange(trace, plain.mT if by_columns else plain, y, blocks, restores=True)
    return plain


def _check_matrices(x: View, name: str) -> None:
    if x.itemsize not in (1, 2, 4, 8) or x.dtype.hasobject:
        raise TypeError(f"{name} is {x.dtype}; it must hold plain elements of 1, 2, 4 or 8 bytes")
    if x.ndim < 2:
        raise ValueError(f"{name} has shape {x.shape}; it must be a matrix or a batch of them")


def _packed_shape(shape: Shape, blocks: Blocks, by_columns: bool) -> Shape:
    lines, length = (shape[-1], shape[-2]) if by_columns else shape[-2:]
    height = blocks.v * blocks.r
    return (*shape[:-2], ceil_div(lines, height), round_up(length, blocks.c) * height)


def _rearrange(trace: Trace, plain: View, packed: View, blocks: Blocks, *, restores: bool) -> None:
    # The kernel runs along rows, so those should be the axis along which memory runs.
    row_stride, column_stride = plain.strides[-2:]
    transposed = (abs(row_stride) < abs(column_stride) or plain.shape[-1] == 1) and plain.shape[-2] > 1
    plain = plain.mT if transposed else plain
    source, target = (packed, plain) if restores else (plain, packed)
    trace.launch(Rearrange(trace.isa, plain.itemsize, blocks, transposed, restores), source=source, target=target)
