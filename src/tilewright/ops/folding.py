"""Any reduction of any array, as calls of the two kernels, which reduce one axis of three."""

from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.dtypes import Array, DType
from tilewright.isa import Isa
from tilewright.kernels.reduce import ReduceColumns, ReduceRows
from tilewright.ops.arrays import batches
from tilewright.runtime.legacy import Native

Shape: TypeAlias = tuple[int, ...]

PIECE_BYTES = 1 << 20  # a longer reduction is cut up, so that threads can share it and Ctrl-C is heard
_FEW = 64  # independent tasks, below which cutting is worth a second pass
_ROW_BYTES = 4096  # narrow rows are joined into rows of about this length


class Folder:
    """Reduces arrays of one type on one instruction set.

    Results are kept as `pairs`: an array of shape (2, ...), lows then highs, with one element on each axis that is
    reduced.
    """

    def __init__(self, isa: Isa, dtype: DType) -> None:
        self._isa, self._dtype = isa, dtype
        self.along_rows = ReduceRows(isa, dtype).native
        limits = (np.inf, -np.inf) if dtype.is_float else (np.iinfo(dtype.numpy).max, np.iinfo(dtype.numpy).min)
        self.empty_pair = np.array(limits, dtype.numpy)  # any value lowers the one and raises the other

    @cached_property
    def down_columns(self) -> Native:
        return ReduceColumns(self._isa, self._dtype).native

    def empty_pairs(self, shape: Shape) -> Array:
        return self.empty_pair.repeat(prod(shape)).reshape((2, *shape))

    def fold_small(self, x: Array, pairs: Array) -> None:
        """As `fold`, with no planning, for the middle axis of three. `pairs` is dense, in any shape."""
        before, _, after = x.shape
        if after == 1:
            self.along_rows(x[..., 0], pairs.reshape(2, before).T)
        else:
            self.down_columns(x, pairs.reshape(2, before, after).swapaxes(0, 1))

    def of_vector(self, x: Array) -> Array:
        """The low and the high of a vector that is not empty, with no planning."""
        pair = self.empty_pair.copy()
        if x.nbytes > PIECE_BYTES:
            count, rest = divmod(len(x), PIECE_BYTES // 4 // x.itemsize)
            partial = self.empty_pairs((count,))
            self.along_rows(x[rest:].reshape(count, -1), partial.T)
            self.along_rows(x[:rest], pair)
            x = partial.ravel()
        self.along_rows(x, pair)
        return pair

    def fold(self, x: Array, pairs: Array) -> None:
        """Widens `pairs` to take in `x`, which is not empty."""
        plan = _plan(x.shape, x.strides, pairs.shape[1:], pairs.strides[1:])
        x = x[plan.forward].transpose(plan.order).reshape(plan.shape)
        pairs = pairs[:, *plan.forward].transpose(plan.pairs_order).reshape(2, *plan.kept)
        reduced = [axis for axis, extent in enumerate(plan.kept) if extent < plan.shape[axis]] or [0]
        axis = max(reduced, key=plan.shape.__getitem__)
        is_wide = x.shape[-1] >= self._isa.lanes(self._dtype)
        if len(reduced) > 1:
            self._fold_in_two(x, reduced[-1] if is_wide else axis, pairs)
            return

        length, row_bytes = x.shape[axis], prod(x.shape[axis + 1 :]) * x.itemsize
        is_tall = row_bytes > x.itemsize and length * row_bytes >= _FEW * _ROW_BYTES
        tasks = prod(x.shape[:axis]) * -(-row_bytes // _ROW_BYTES)
        if is_tall and row_bytes * 2 <= _ROW_BYTES and x.strides[axis] == row_bytes:
            self._fold_cut(x, axis, _ROW_BYTES // row_bytes, pairs, outer_first=True)
        elif tasks < _FEW and length > (piece := PIECE_BYTES // min(row_bytes, _ROW_BYTES)):
            self._fold_cut(x, axis, piece, pairs, outer_first=False)
        else:  # vectors run along the densest axis or, if that is short, are gathered along the longest
            self._call(x, axis, x.ndim - 1 if is_wide else x.shape.index(max(x.shape)), pairs)

    def _fold_in_two(self, x: Array, axis: int, pairs: Array) -> None:
        """One axis first, then the rest. Lows and highs are values of `x`, so both may count as data."""
        partial = self.empty_pairs((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        self.fold(x, partial)
        for extremes in partial:
            self.fold(extremes, pairs)

    def _fold_cut(self, x: Array, axis: int, piece: int, pairs: Array, *, outer_first: bool) -> None:
        """Splits the axis in two, the inner of `piece` elements, and folds one and then the other."""
        count, rest = divmod(x.shape[axis], piece)
        before = (slice(None),) * axis
        pieces = x[*before, rest:].reshape(*x.shape[:axis], count, piece, *x.shape[axis + 1 :])
        self._fold_in_two(pieces, axis if outer_first else axis + 1, np.expand_dims(pairs, axis + 1))
        if rest:
            self.fold(x[*before, :rest], pairs)

    def _call(self, x: Array, axis: int, across: int, pairs: Array) -> None:
        """Reduces `axis` with vectors that run `across`."""
        pairs = pairs.swapaxes(0, axis + 1)[0]  # the pair takes the place of the values
        order = [*(n for n in range(x.ndim) if n not in (axis, across)), *dict.fromkeys((axis, across))]
        kernel = self.along_rows if axis == across else self.down_columns
        for target, source in batches(pairs.transpose(order), x.transpose(order)):
            kernel(source, target)


class _Plan(NamedTuple):
    """How to view `x` and its pairs with as few axes as their strides allow, in the order of `x`'s memory."""

    forward: tuple[slice, ...]  # reverses the axes that run backward
    order: Shape
    pairs_order: Shape
    shape: Shape
    kept: Shape  # `shape`, with 1 on the axes that are reduced


@lru_cache(256)
def _plan(shape: Shape, strides: Shape, kept: Shape, kept_strides: Shape) -> _Plan:
    signs = [-1 if stride < 0 else 1 for stride in strides]
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) or -np.inf)  # broadcasts outermost
    merged, merged_kept, outer = [1], [1], None  # the first is there to be reduced if no other is
    for axis in (axis for axis in order if shape[axis] > 1):
        steps = signs[axis] * strides[axis], signs[axis] * kept_strides[axis] * (kept[axis] > 1)
        if outer != tuple(step * shape[axis] for step in steps) or (kept[axis] > 1) != (merged_kept[-1] > 1):
            merged.append(1)
            merged_kept.append(1)
        merged[-1] *= shape[axis]
        merged_kept[-1] *= kept[axis]
        outer = steps
    forward = tuple(slice(None, None, sign) for sign in signs)
    return _Plan(forward, tuple(order), (0, *(axis + 1 for axis in order)), tuple(merged), tuple(merged_kept))
