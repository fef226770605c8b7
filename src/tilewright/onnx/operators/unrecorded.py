"""Operators that NumPy runs: those whose result's shape depends on values, and random numbers."""

from typing import Any, Literal

import numpy as np

from tilewright.dtypes import Array
from tilewright.onnx.operators.table import operator

random = operator(runs_in_python=True, is_random=True)


@operator(runs_in_python=True)
def NonZero(x: Array) -> Array:
    return np.argwhere(x).T


@operator(runs_in_python=True)
def NonMaxSuppression(
    boxes: Array,
    scores: Array,
    most: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Array:
    """A (batch, class, box) for each box that is kept."""
    most, overlap = (0 if x is None else x.item() for x in (most, iou_threshold))
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    kept = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        own = scores[batch, kind]
        rivals = np.arange(len(own)) if score_threshold is None else np.flatnonzero(own > score_threshold.item())
        rivals = rivals[np.argsort(-own[rivals], kind="stable")]
        for _ in range(min(most, len(rivals))):
            if not len(rivals):
                break
            kept.append((batch, kind, rivals[0]))
            rivals = rivals[1:][~(_overlaps_with_first(low[batch, rivals], high[batch, rivals]) > overlap)]
    return np.array(kept, np.int64).reshape(-1, 3)


def _overlaps_with_first(low: Array, high: Array) -> Array:
    """The intersection over the union."""
    areas = (high - low).prod(-1)
    shared = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0).prod(-1)
    overlaps: Array = shared / (areas[0] + areas[1:] - shared)
    return overlaps


def _generator(seed: float | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else int(np.float32(seed).view(np.uint32)))


@random
def RandomNormal(*, shape: Any, mean: float = 0.0, scale: float = 1.0, seed: Any = None, dtype: int = 1) -> Any:
    return _generator(seed).normal(mean, scale, shape)


@random
def RandomUniform(*, shape: Any, low: float = 0.0, high: float = 1.0, seed: Any = None, dtype: int = 1) -> Any:
    return _generator(seed).uniform(low, high, shape)


@random
def RandomNormalLike(x: Array, *, mean: float = 0.0, scale: float = 1.0, seed: Any = None, dtype: int = 0) -> Any:
    return RandomNormal(shape=x.shape, mean=mean, scale=scale, seed=seed)


@random
def RandomUniformLike(x: Array, *, low: float = 0.0, high: float = 1.0, seed: Any = None, dtype: int = 0) -> Any:
    return RandomUniform(shape=x.shape, low=low, high=high, seed=seed)
