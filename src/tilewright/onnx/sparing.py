"""Chooses the layers that stay float, from sample feeds."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from tilewright.dtypes import Array

Outputs: TypeAlias = Sequence[Sequence[Array]]  # for each sample, each output

TOLERANCE = 0.02


def harmless_layers(layers: list[str], outputs_with: Callable[[Collection[str]], Outputs]) -> list[str]:
    """Those that can be in 8 bits together. `outputs_with` runs the samples with the given ones so."""
    exact = outputs_with(())

    def error_with(quantized: list[str]) -> float:
        return max(errors(outputs_with(set(quantized)), exact), default=0.0)

    if error_with(layers) <= TOLERANCE:
        return layers
    ranked = sorted(layers, key=lambda layer: error_with([layer]))
    # Errors need not grow steadily, but bisection ends just after a count that it has seen to pass, or after 0.
    count = bisect_left(range(1, len(ranked)), True, key=lambda count: error_with(ranked[:count]) > TOLERANCE)
    return ranked[:count]


def errors(found: Outputs, exact: Outputs) -> list[float]:
    """For each output, in relative norm, on the sample where it is worst."""
    by_sample = [list(map(relative_error, *pair)) for pair in zip(found, exact, strict=True)]
    return [max(column) for column in zip(*by_sample, strict=True)]


def relative_error(found: Array, exact: Array) -> float:
    """Infinite for another shape, or where only one of the two is not finite."""
    found, exact = found.astype(np.float64), exact.astype(np.float64)
    is_finite = np.isfinite(exact)
    if found.shape != exact.shape or not np.array_equal(found[~is_finite], exact[~is_finite], equal_nan=True):
        return math.inf
    distance, size = (float(np.linalg.norm(x)) for x in (found[is_finite] - exact[is_finite], exact[is_finite]))
    return 0.0 if distance == 0 else distance / size if size and math.isfinite(distance) else math.inf
