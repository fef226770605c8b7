"""Tells which products would not repay packing, and lists their launches."""

from collections.abc import Mapping
from math import prod

from tilewright.calls import Trace, View
from tilewright.dtypes import DType, f32, i8, i32
from tilewright.formats import INT8, Format
from tilewright.ir import ceil_div
from tilewright.kernels.gemm import Epilogue, Recipe
from tilewright.kernels.thin import CHUNK, MOST_COLUMNS, WIDTH, Dots, Finish, InOrder, sums_type
from tilewright.ops.factors import Codes
from tilewright.ops.quantizing import to_codes

_DOT_DEPTH = 32  # a shorter sum is over before its lanes are added up
_FEW_ROWS = 4  # up to here, B is read at the speed of memory
_SOME_ROWS = 64  # up to here, float32 is multiplied in place faster than it is packed
_SMALL_BYTES = 64 << 10  # packing so little is cheap
_HUGE_BYTES = 4 << 20  # and so much is worth some slowness to avoid


def sums_in_lanes(k: int, n: int) -> bool:
    """Whether a product of floats takes the order of `Dots`. Nothing but K and N may decide it."""
    return n <= MOST_COLUMNS and k >= _DOT_DEPTH


def is_thin(recipe: Recipe, m: int, b: View | Codes) -> bool:
    """`m` rows meet each (K, N) matrix of `b`."""
    inputs, weights = recipe.inputs, recipe.weights
    *batch, k, n = b.shape
    if inputs.is_transformed or inputs.block or weights not in (Format(weights.dtype), INT8):
        return False
    if weights.dtype.is_float and sums_in_lanes(k, n):
        return True
    if recipe.sums is not i32 and not sums_in_lanes(k, n):
        return False
    is_float32 = inputs.dtype is weights.dtype is f32
    if is_float32 and n <= WIDTH:
        return True
    packed_bytes = recipe.layout.nbytes(k, n)
    if packed_bytes < _SMALL_BYTES and prod(batch) == 1:
        return False
    if m <= _FEW_ROWS:
        return True
    is_mostly_padding = n <= WIDTH and not _SMALL_BYTES <= packed_bytes < _HUGE_BYTES
    return m <= _SOME_ROWS and (is_float32 or is_mostly_padding)


def multiply_thin(
    trace: Trace,
    recipe: Recipe,
    epilogue: Epilogue,
    by_row: Mapping[str, View],
    b: View | Codes,
    numbers: Mapping[str, float],
) -> None:
    """`by_row` has `a`, its scales if it is codes, and the epilogue's arrays."""
    arrays = dict(by_row)
    if recipe.inputs.quantized:
        if recipe.inputs.dtype.is_float:
            rows = to_codes(trace, arrays["a"], "row")
            arrays |= {"a": rows.codes, "a_scales": rows.scales}
        columns = b if isinstance(b, Codes) else to_codes(trace, b, "column")
        arrays["b_scales"], _ = columns.by_block(trace, -2, "b")
        b = columns.codes
    assert isinstance(b, View)

    out, (k, n) = arrays["out"], b.shape[-2:]
    a_type = i8 if recipe.inputs.quantized else recipe.inputs.dtype
    chunks = ceil_div(k, CHUNK) if sums_in_lanes(k, n) else 1
    is_result = epilogue == Epilogue(sums_type(a_type)) and chunks == 1
    if is_result:
        sums = out[..., None, :, :]
    else:
        sums = trace.temporary((*out.shape[:-2], chunks, *out.shape[-2:]), sums_type(a_type))
    _sum(trace, recipe, a_type, arrays.pop("a"), b, sums)
    if not is_result:
        finish = Finish(trace.isa, sums_type(a_type), recipe.inputs.quantized, epilogue)
        trace.launch(finish, sums=sums, **arrays, **numbers)


def _sum(trace: Trace, recipe: Recipe, a_type: DType, a: View, b: View, sums: View) -> None:
    b_type, order = recipe.weights.dtype, recipe.flushing_dot
    if sums_in_lanes(*b.shape[-2:]):
        trace.launch(Dots(trace.isa, a_type, b_type), a=a, b=b, sums=sums)
        return
    sums = sums[..., 0, :, :]
    if b.shape[-1] == 1 and not a.has_dense_rows:  # the vectors then run down the columns of A
        trace.launch(InOrder(trace.isa, b_type, a_type, order), a=b.mT, b=a.mT, sums=sums.mT)
    else:
        trace.launch(InOrder(trace.isa, a_type, b_type, order), a=a, b=b, sums=sums)
