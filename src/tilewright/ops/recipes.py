"""From the types of a product's two sides to its recipe."""

from functools import cache

from tilewright.dtypes import DType, f32, i8, i32, i64
from tilewright.isa import Isa
from tilewright.kernels.gemm import InputFormat, Layout, Recipe, WeightFormat
from tilewright.kernels.gemm.formats import GROUP, longest_k
from tilewright.ops.factors import Packing

_recipe = cache(Recipe.on)  # a recipe remembers its layout


def plain_recipe(isa: Isa, a: DType, b: DType, sums: DType = i32) -> Recipe:
    """For two sides with no scales. `sums` matters only to integers."""
    return _recipe(isa, InputFormat(a, sums=sums), WeightFormat(b))


def quantized_recipe(isa: Isa, a: DType, packing: Packing, k: int) -> Recipe:
    """For floats of type `a` against quantized weights, or for codes that are in the weights' blocks and rotation."""
    inputs = packing.inputs if a.is_float else "row"
    transforms = {"channel_scales": packing.has_input_scales, "rotated": packing.rotated and a.is_float}
    if inputs == "float":
        rows = InputFormat(a, **transforms)  # type: ignore[arg-type]
    else:
        block = GROUP if inputs == "group" else packing.weights.block
        sums = i64 if not block and k > longest_k(i8, i8) else i32
        rows = InputFormat(a, **transforms, quantized=True, block=block, sums=sums)
    return _recipe(isa, rows, packing.weights)


def usual_layout(isa: Isa, packing: Packing) -> Layout:
    """That of a quantized matrix for the floats that it meets, and of a plain one for values of its own type."""
    if packing.is_quantized:
        return quantized_recipe(isa, f32, packing, k=0).layout
    return plain_recipe(isa, packing.weights.dtype, packing.weights.dtype).layout
