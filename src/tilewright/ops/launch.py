"""From the types of a product to its compiled kernel, and from a matrix to that kernel's layout."""

from functools import cache

import numpy as np

from tilewright.dtypes import Array
from tilewright.isa import Isa
from tilewright.kernels.gemm import Epilogue, Gemm, Layout, PackWeights, Recipe
from tilewright.ops.arrays import aligned_empty, batches
from tilewright.ops.selftest import vouch_for
from tilewright.runtime.legacy import Native

# A frozen record takes microseconds to build, and a recipe remembers its layout.
recipe_for, epilogue_for = cache(Recipe), cache(Epilogue)


@cache
def gemm_kernel(recipe: Recipe, epilogue: Epilogue) -> Native:
    for dot in recipe.tiling.dots:
        vouch_for(recipe.isa, dot)
    return Gemm(recipe.isa, recipe, epilogue).native


def lay_out(isa: Isa, layout: Layout, b: Array, scales: Array | None) -> Array:
    """The packed bytes of a batch of (K, N) matrices, with shape (..., 1, bytes)."""
    packed = aligned_empty((*b.shape[:-2], 1, layout.nbytes(*b.shape[-2:])))
    kernel = PackWeights.load(isa, layout)
    for target, matrices, column_scales in batches(packed, b, b if scales is None else scales):
        kernel(matrices, column_scales, target)
    return packed


def restore(layout: Layout, packed: Array, k: int, n: int) -> Array:
    """The one (K, N) matrix that `lay_out` was given."""
    panels, column_bytes = -(-n // layout.columns), layout.column_bytes(k)
    padded_k, padded_n = column_bytes // layout.stored.size, panels * layout.columns
    values = packed[0, layout.terms_bytes(n) :][: padded_n * column_bytes].view(layout.source.numpy)
    values = values.reshape(panels, padded_k // layout.interleave, layout.columns, layout.interleave)
    matrix = values.transpose(1, 3, 0, 2).reshape(padded_k, padded_n)[:k, :n].copy()
    if layout.offset:
        matrix.view(np.uint8)[...] ^= 128
    return matrix
