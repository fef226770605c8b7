"""Error feedback (GPTQ, Frantar et al. 2022): codes that are right on the rows which a matrix will meet.

Rounding errors E cost `trace(E.T @ H @ E)` in a product, where H holds the rows' second moments. Write H as
`U @ D @ U.T`, with U upper triangular and ones on its diagonal. The cost is then a sum of squares, and the one for
channel k is least if it rounds `W[k] + U[:k, k] @ E[:k]`.

It uses LAPACK and plain float products, so its codes may differ between CPUs.
"""

from typing import Any

import numpy as np

from tilewright.calls.arrays import as_array, element_type
from tilewright.dtypes import Array
from tilewright.formats import Format, grid_depth
from tilewright.ops.factors import QUANTIZABLE
from tilewright.ops.products import gemm
from tilewright.ops.quantizing import rotated_array

_DAMPING = 0.03  # of the mean energy, added to every channel's: rows to come are never quite like the samples
_RUN = 64  # channels whose feedback from all earlier ones is one product


class Moments:
    """The sum of the outer products of some rows with themselves."""

    def __init__(self, width: int) -> None:
        self.sums = np.zeros((width, width), np.float32)
        self.count = 0

    def add(self, rows: Array) -> None:
        rows = np.asarray(rows, np.float32)
        gemm(rows.T, rows, self.sums, out=self.sums)
        self.count += len(rows)


def checked_samples(samples: Any, shape: tuple[int, ...], per: str) -> Moments:
    if len(shape) != 2 or per == "tensor":
        raise ValueError(f'x has shape {shape} and per is {per!r}; samples need one matrix, per="row" or per="column"')
    samples, k = as_array(samples, "samples"), shape[-1 if per == "row" else -2]
    element_type(samples.dtype, "samples", QUANTIZABLE)
    if samples.shape[-1:] != (k,) or 0 in samples.shape[:-1]:
        raise ValueError(f"samples has shape {samples.shape}; it must have at least one row, and each of length {k}")
    largest = max(float(samples.max(initial=0)), -float(samples.min(initial=0)))
    if not np.isfinite(largest):
        raise ValueError("samples holds a NaN or an infinity")
    moments = Moments(k)
    moments.add((samples / np.float32(largest or 1)).reshape(samples.size // k if k else 0, k))  # no square overflows
    return moments


def with_feedback(weights: Array, factors: list[Array], format: Format, moments: Moments) -> Array:
    """The codes of (K, N) `weights`, for these scales and any offsets or steps."""
    sums = moments.sums
    if format.rotated:
        weights, sums = rotated_array(weights, -2), rotated_array(rotated_array(sums, -1), -2)
    order = np.argsort(-sums.diagonal(), kind="stable")  # the weakest come last, as nothing makes up for their errors
    sums = sums[np.ix_(order[::-1], order[::-1])]
    _factorize(sums, moments.count)
    grids = _Grids(factors, format)
    errors = np.nan_to_num(weights[order].astype(np.float32), copy=False, posinf=0, neginf=0)  # until they are rounded
    codes = np.empty(weights.shape, np.int8)
    for first in range(0, len(order), _RUN):
        run = slice(first, first + _RUN)
        shares = np.ascontiguousarray(sums[::-1, ::-1][: run.stop, run].T)  # of earlier errors, for each channel
        targets = gemm(shares[:, :first], errors[:first], errors[run])
        for k, target in enumerate(targets, first):
            codes[order[k]], values = grids.nearest(order[k], target + shares[k - first, first:k] @ errors[first:k])
            errors[k] -= values
    return codes


def _factorize(sums: Array, count: int) -> None:
    """Cholesky's method, in place, since `sums` can outweigh a layer. Under the diagonal it leaves U, in reverse."""
    energy = float(sums.trace(dtype=np.float64)) / max(len(sums), 1)
    if not np.isfinite(energy):
        raise OverflowError("the rows that a matrix meets are too large for error feedback, or not finite")
    sums /= np.float64(energy or 1)
    sums[np.diag_indices_from(sums)] += _DAMPING * max(1, len(sums) / max(count, 1)) ** 2  # few rows prove less
    for first in range(0, len(sums), _RUN):
        run = slice(first, first + _RUN)
        rest = sums[first:, run] - gemm(sums[first:, :first], sums[run, :first].T)
        sums[first:, run] = rest @ np.linalg.inv(np.linalg.cholesky(rest[:_RUN].astype(np.float64))).T
    sums /= sums.diagonal().copy()


class _Grids:
    """The values that each weight may take: `(first + index * step) * scale + offset`."""

    def __init__(self, factors: list[Array], format: Format) -> None:
        scales = np.nan_to_num(factors[0])  # a line that is not finite keeps its scale of NaN, whatever its codes
        self._block = format.block_length or 2**62
        self._last = 15 if format.nibbles else 254
        steps = factors[1] if format.stepped else np.ones(scales.shape, np.uint8)
        firsts = -grid_depth(steps).astype(np.float32) if format.stepped else np.float32(-8 if format.nibbles else -127)
        spacings = steps * scales
        origins = firsts * scales + (factors[1] if format.offsets else 0)
        inverses = np.divide(1, spacings, out=np.zeros_like(spacings), where=spacings != 0)
        self._by_block = np.stack(np.broadcast_arrays(steps, firsts, spacings, origins, inverses), 1, dtype=np.float32)

    def nearest(self, k: int, targets: Array) -> tuple[Array, Array]:
        """The codes for a row of the matrix, and the values that they stand for."""
        steps, firsts, spacings, origins, inverses = self._by_block[k // self._block]
        indices = np.minimum(np.maximum(np.rint((targets - origins) * inverses), 0), self._last)
        return firsts + indices * steps, origins + indices * spacings
