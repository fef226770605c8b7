"""From the types of a product's two sides to its recipe."""

from functools import cache

from tilewright.dtypes import DType, f32, i8, i32, i64
from tilewright.isa import Isa
from tilewright.kernels.gemm import InputFormat, Recipe, WeightFormat
from tilewright.kernels.gemm.formats import GROUP, longest_k
from tilewright.ops.factors import Inputs

_COLUMN_CODES = WeightFormat(i8, scales=f32)


@cache
def plain_recipe(isa: Isa, a: DType, b: DType, sums: DType = i32) -> Recipe:
    """For two sides with no scales. `sums` matters only to integers."""
    return Recipe.on(isa, InputFormat(a, sums=sums), WeightFormat(b))


def quantized_recipe(isa: Isa, a: DType, inputs: Inputs, k: int) -> Recipe:
    """For floats of type `a`, or for codes, against weights with a scale for each column."""
    if inputs == "float" and a.is_float:
        rows = InputFormat(a)
    elif inputs == "group" and a.is_float:
        rows = InputFormat(a, quantized=True, block=GROUP)
    else:
        rows = InputFormat(a, quantized=True, sums=i64 if k > longest_k(i8, i8) else i32)
    return _recipe(isa, rows, _COLUMN_CODES)


_recipe = cache(Recipe.on)  # a recipe remembers its layout
