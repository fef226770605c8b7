"""What sentence-transformers does with finished embeddings: fewer bits, other containers, and comparing them."""

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.forks import import_late

PRECISIONS = ("float32", "int8", "uint8", "binary", "ubinary")
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")


def with_precision(vectors: Array, precision: str) -> Array:
    """A bit is a value's sign. A byte is its place between the least and the greatest of its column."""
    if precision == "float32":
        return vectors
    if precision.endswith("binary"):
        codes = np.packbits(vectors > 0, axis=-1)
    else:
        codes = _places(vectors) if len(vectors) else vectors.astype(np.uint8)
    return codes if precision.startswith("u") else (codes ^ 0x80).view(np.int8)


def _places(vectors: Array) -> Array:
    least = vectors.min(axis=0)
    steps = (vectors.max(axis=0) - least) / 255
    places: Array = np.floor((vectors - least) / np.where(steps == 0, 1, steps)).clip(0, 255)
    return places.astype(np.uint8)


def converted(rows: Array, is_single: bool, to_numpy: bool, to_tensor: bool) -> Any:
    """An array, one tensor, or with neither a list of tensors."""
    if to_tensor or not to_numpy:
        tensor = import_late("torch").from_numpy(rows)
        return tensor[0] if is_single else tensor if to_tensor else list(tensor)
    return rows[0] if is_single else rows


def similarity(first: Any, second: Any, kind: str) -> Any:
    """Of each row of `first` with each of `second`. A distance is negated, so that more is always closer."""
    a, b = _as_rows(first), _as_rows(second)
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"embeddings of {a.shape[1]} values cannot be compared with those of {b.shape[1]}")
    if kind == "cosine":
        scores = tw.gemm(tw.nn.normalize(a), tw.nn.normalize(b).T)
    elif kind == "dot":
        scores = tw.gemm(a, b.T)
    else:
        closeness = _euclidean if kind == "euclidean" else _manhattan
        scores = np.array([closeness(row, b) for row in a], np.float32).reshape(len(a), len(b))
    is_tensor = any(type(given).__module__ == "torch" for given in (first, second))
    return converted(scores, is_single=False, to_numpy=True, to_tensor=is_tensor)


@tw.program
def _euclidean(row: Any, rows: Any) -> Any:
    return -np.sqrt(np.square(rows - row).sum(axis=1))


@tw.program
def _manhattan(row: Any, rows: Any) -> Any:
    return -abs(rows - row).sum(axis=1)


def _as_rows(embeddings: Any) -> Array:
    rows = np.atleast_2d(np.asarray(embeddings)).astype(np.float32, copy=False)
    if rows.ndim != 2:
        raise ValueError(f"embeddings have shape {rows.shape}; they must be one vector, or a row for each text")
    return rows
