"""Products of integers that have zero points, as calibrated models have them. `integer_gemm` is the public one.

    sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za)

Packing notes the sums of `b`, and those of `a` are a product with ones. All three terms may wrap around in int32.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tilewright.calls import ARRAY, OPERAND, OUTPUT, Kind, Shape, Source, Trace, View, optional
from tilewright.calls.arrays import as_array, element_type
from tilewright.calls.views import require_broadcast
from tilewright.dtypes import BYTES, FLOATS, Array, DType, f32, i32, i64, u8
from tilewright.formats import Format, longest_k
from tilewright.ir import ceil_div
from tilewright.kernels.gemm import Epilogue, Layout
from tilewright.ops import terms
from tilewright.ops.elementwise import activate, apply
from tilewright.ops.evaluation import evaluate, term_operation
from tilewright.ops.factors import Factor, Prepacked
from tilewright.ops.multiply import multiply
from tilewright.ops.options import asked_type
from tilewright.ops.products import ADDEND, addend, result_shape
from tilewright.ops.recipes import plain_recipe
from tilewright.ops.terms import Term, astype, constant
from tilewright.ops.weights import lay_out

__all__ = ["integer_gemm"]


def integer_gemm(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    a_zero: Any = None,
    b_zero: Any = None,
    scale: Any = None,
    activation: str | tuple[float, float] | None = None,
    out_zero: Any = None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """`(a - a_zero) @ (b - b_zero) + bias`, exactly, in int32, for int8 or uint8 matrices. `b` may be a `Packed`.

    With a `scale` the result is `activation(sums * scale)` in floats. If its type is int8 or uint8, that is then
    rounded with ties to even, `out_zero` is added, and it saturates.
    """
    return _integer_gemm(a, b, bias, a_zero, b_zero, scale, activation, out_zero, out_dtype, out)


def _as_zero_point(x: Any, name: str) -> Array | int:
    return x if type(x) is int and abs(x) < 1 << 62 else as_array(x, name)


def _bind_zero_point(source: Source) -> View | int:
    return source.integer() if type(source.value) is int else source.array()


ZERO_POINT = Kind(_as_zero_point, _bind_zero_point, is_optional=True, gives_tensors=True)


def zero_point(trace: Trace, given: View | int | None, name: str, dtype: DType, shape: Shape) -> View | None:
    """As an array of its operand's type, which broadcasts to that shape."""
    if given is None or (not isinstance(given, View) and given == 0):
        return None
    zero = _checked_zero(given, name, dtype, shape)
    return given if isinstance(given, View) else evaluate(trace, zero)


def _checked_zero(given: View | int, name: str, dtype: DType, shape: Shape) -> Term:
    if not isinstance(given, View):
        if not terms.fits(given, dtype):
            raise ValueError(f"{name} is {given}; it must fit in {dtype}")
        return constant(given, dtype)
    element_type(given.dtype, name, [dtype])
    require_broadcast(name, given.shape, shape)
    return terms.of(given)


def require_exact(k: int) -> None:
    if k > (longest := longest_k(u8, u8)):
        raise ValueError(f"K is {k}, and with zero points a sum of more than {longest} products may overflow int32")


def column_sums(trace: Trace, layout: Layout, packed: View, k: int, n: int) -> View:
    """Of each packed matrix of plain integers, from its panels' headers."""
    *batch, _ = packed.shape
    panels = ceil_div(n, layout.columns)
    strides = (*packed.strides[:-1], layout.panel_bytes(k), i64.size)
    headers = View(packed.memory, i64.numpy, (*batch, panels, layout.columns), strides, packed.offset)
    return trace.dense_copy(headers, i32).reshape((*batch, panels * layout.columns))[..., :n]


def centered(
    trace: Trace, sums: Term, zero: Term | View | None, totals: Callable[[], View], bias: View | None = None
) -> Term:
    """`sums - zero * totals + bias`. What is the same in every row is worked out once."""
    start: Term | View | None = bias
    if zero is not None:
        surplus = apply("multiply", astype(zero, i32), totals())
        start = apply("negative", surplus) if bias is None else apply("subtract", bias, surplus)
        if len(start.shape) < 2 or start.shape[-2] == 1:
            start = evaluate(trace, start)
    return sums if start is None else apply("add", sums, start)


def integer_bias(bias: View | None, shape: Shape) -> View | None:
    if bias is not None:
        element_type(bias.dtype, "bias", [i32])
        require_broadcast("bias", bias.shape, shape)
    return bias


def requantized(
    trace: Trace, sums: Term, scale: View | None, activation: Any, out_zero: Any, out: View | None, out_dtype: Any
) -> Term:
    """From exact sums to the result. `out` only chooses the type."""
    dtype = asked_type(out and out.dtype, out_dtype, [i32] if scale is None else (*FLOATS, *BYTES))
    if out_zero is not None and dtype not in BYTES:
        raise ValueError("out_zero needs a scale, and a result of int8 or uint8: pass out_dtype")
    if scale is None:
        if activation is not None:
            raise ValueError("an activation needs a scale; without one, the result is the exact sums")
        return sums
    y = apply("multiply", astype(sums, f32), _by_column(trace, addend(scale, "scale", sums.shape), sums))
    y = activate(y, activation)
    if dtype not in BYTES:
        return astype(y, dtype or f32)
    zero = _checked_zero(out_zero or 0, "out_zero", dtype, sums.shape)
    return terms.node("nearest_code", dtype, y, _by_column(trace, zero, sums))


def nearest_code_term(trace: Trace, x: Term | View, zero: View | int, dtype: DType) -> Term:
    return terms.node("nearest_code", dtype, astype(x, f32), _checked_zero(zero, "the zero point", dtype, x.shape))


def _by_column(trace: Trace, factor: Term, sums: Term) -> Term:
    """An array of one number becomes a row of them, which a tile reads in place."""
    is_array = any(x.operation == "array" for x in terms.in_order(factor))
    if not is_array or prod(factor.shape) != 1:
        return factor
    return terms.of(evaluate(trace, factor, trace.temporary((*factor.shape[:-1], sums.shape[-1]), factor.dtype)))


@dataclass(frozen=True)
class _LaidOut(Prepacked):
    packed: View

    def laid_out(self, trace: Trace, layout: Layout) -> View:
        return self.packed


def integer_gemm_term(
    trace: Trace,
    a: View,
    b: Factor,
    bias: View | None,
    a_zero: Any,
    b_zero: Any,
    scale: View | None,
    activation: Any,
    out_zero: Any,
    out_dtype: Any = None,
    out: View | None = None,
) -> Term:
    if not isinstance(b, View | Prepacked) or (isinstance(b, Prepacked) and b.format.quantized):
        raise TypeError("b must be int8 or uint8, plain or packed, with no scales of its own")
    a_type = element_type(a.dtype, "a", BYTES)
    b_type = element_type(b.dtype if isinstance(b, View) else b.format.dtype.numpy, "b", BYTES)
    shape = result_shape(a.shape, b.shape)
    if len(b.shape) < 2:
        raise ValueError(f"b has shape {b.shape}; it must have at least two axes")
    k, n = b.shape[-2:]
    require_exact(k)
    a_zero = zero_point(trace, a_zero, "a_zero", a_type, (*a.shape[:-1], 1))
    b_zero = zero_point(trace, b_zero, "b_zero", b_type, (*b.shape[:-2], 1, n))
    recipe = plain_recipe(trace.isa, a_type, b_type)

    def times(b: View | Prepacked, bias: View | None = None) -> Term:
        packed = lay_out(trace, recipe.layout, b) if isinstance(b, View) else b.laid_out(trace, recipe.layout)
        right = _LaidOut(Format(b_type), b.shape, None, packed)

        def launch(epilogue: Epilogue, arrays: Mapping[str, View], numbers: Mapping[str, Any]) -> None:
            multiply(trace, recipe, epilogue, a, right, arrays, numbers)

        def totals() -> View:
            sums = column_sums(trace, recipe.layout, packed, *b.shape[-2:])
            return sums[..., None, :] if a.ndim > 1 else sums

        return centered(trace, terms.sums(i32, result_shape(a.shape, b.shape), launch), a_zero, totals, bias)

    sums = times(b, integer_bias(bias, shape))
    if b_zero is not None:
        ones = trace.constant(np.ones((), b_type.numpy)).broadcast_to((k, 1))
        b_zero = b_zero if a.ndim > 1 else b_zero.with_axes(2)[..., 0, :]
        sums = centered(trace, sums, b_zero, lambda: evaluate(trace, times(ones)))
    return requantized(trace, sums, scale, activation, out_zero, out, out_dtype)


_integer_gemm = term_operation(
    integer_gemm_term,
    a=ARRAY,
    b=OPERAND,
    bias=optional(ARRAY),
    a_zero=ZERO_POINT,
    b_zero=ZERO_POINT,
    scale=ADDEND,
    out_zero=ZERO_POINT,
    out=OUTPUT,
)
