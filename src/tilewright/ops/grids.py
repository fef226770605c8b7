"""Between stepped codes and their indices, which are what is stored. Bytes wrap round, and give the right code."""

import numpy as np

from tilewright.dtypes import Array
from tilewright.formats import LARGEST_STEP, NIBBLE_BLOCK, grid_depth


def for_each_code(factors: Array, block: int, axis: int, length: int) -> Array:
    """Each block's factor, repeated for its codes."""
    return factors.repeat(block, axis).swapaxes(axis, -1)[..., :length].swapaxes(axis, -1)


def codes_on_grids(indices: Array, steps: Array, axis: int) -> Array:
    steps = for_each_code(steps, NIBBLE_BLOCK, axis, indices.shape[axis])
    codes: Array = indices.view(np.uint8) * steps - grid_depth(steps)
    return codes.view(np.int8)


def indices_on_grids(codes: Array, steps: Array, axis: int) -> Array:
    steps = for_each_code(steps, NIBBLE_BLOCK, axis, codes.shape[axis])
    indices: Array = (codes.view(np.uint8) + grid_depth(steps)) // steps
    return indices


def require_steps(steps: Array) -> None:
    if steps.dtype != np.uint8:
        raise TypeError(f"steps are {steps.dtype}; they must be uint8")
    if steps.size and not 1 <= steps.min() <= steps.max() <= LARGEST_STEP:
        raise ValueError(f"steps run from {steps.min()} to {steps.max()}; each must be from 1 to {LARGEST_STEP}")


def require_on_grids(codes: Array, steps: Array, axis: int) -> None:
    if not np.array_equal(codes_on_grids(indices_on_grids(codes, steps, axis) & 15, steps, axis), codes):
        raise ValueError("a code is not on its block's grid, `index * step - 15 * step // 2` for an index from 0 to 15")
