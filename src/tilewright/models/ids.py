"""Token ids, as a user gives them."""

from typing import Any

import numpy as np

from tilewright.dtypes import Array


def as_ids(sequence: Any, vocabulary: int, name: str = "ids") -> Array:
    """One sequence of ids, each below `vocabulary`, as int32."""
    ids = np.asarray(sequence)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a sequence of integers, and has shape {ids.shape} and type {ids.dtype}")
    if ids.size and not (ids[ids.argmin()] >= 0 and ids[ids.argmax()] < vocabulary):  # quicker than min and max
        outside = ids[(ids < 0) | (ids >= vocabulary)]
        raise ValueError(f"{name} holds the id {outside[0]}, and the model's ids are 0 to {vocabulary - 1}")
    return ids.astype(np.int32)
