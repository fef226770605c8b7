"""From the types of a product's two sides to its recipe."""

from dataclasses import replace
from functools import cache

from tilewright.dtypes import DType, f32, i8, i32, i64
from tilewright.formats import GROUP, Format, longest_k
from tilewright.isa import Isa
from tilewright.kernels.gemm import Layout, Recipe

_recipe = cache(Recipe.on)


def plain_recipe(isa: Isa, a: DType, b: DType, sums: DType = i32) -> Recipe:
    """For two sides with no scales. `sums` matters only to integers."""
    return _recipe(isa, Format(a), Format(b), sums)


def quantized_recipe(isa: Isa, a: DType, weights: Format, k: int) -> Recipe:
    """For floats of type `a` against quantized weights, or for codes that are in the weights' blocks and rotation."""
    inputs = weights.inputs if a.is_float else "row"
    rows = Format(a, rotated=-1 if weights.rotated and a.is_float else None, input_scales=weights.input_scales)
    if inputs != "float":
        rows = replace(rows, scales=f32, block=GROUP if inputs == "group" else weights.block, block_axis=-1)
    is_long = rows.quantized and not rows.block and k > longest_k(i8, i8)
    return _recipe(isa, rows, weights.untransformed, i64 if is_long else i32)


def usual_layout(isa: Isa, weights: Format) -> Layout:
    """That of a quantized matrix for the floats that it meets, and of a plain one for values of its own type."""
    if weights.quantized:
        return quantized_recipe(isa, f32, weights, k=0).layout
    return plain_recipe(isa, weights.dtype, weights.dtype).layout
