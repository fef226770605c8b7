"""Scatters. NumPy's own gathers are the reference for ours."""

import numpy as np

from tilewright.dtypes import Array


@np.errstate(all="ignore")
def scatter(x: Array, indices: Array, updates: Array, axis: int, reduction: str | None = None) -> Array:
    """A copy of `x`, updated in C order. `reduction` names NumPy's function of the old value and the update."""
    out, wide = x.copy(), np.float32 if x.dtype.kind not in "iub" and x.itemsize == 2 else x.dtype
    for place in np.ndindex(indices.shape):
        target = (*place[:axis], indices[place], *place[axis:][1:])
        update = updates[place]
        out[target] = getattr(np, reduction)(out[target], update, dtype=wide) if reduction else update
    return out
