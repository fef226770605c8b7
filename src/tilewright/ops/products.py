"""`matmul` and `gemm`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dtypes import BYTES, FLOATS, Array, DType, f64, i8, i32, i64
from tilewright.kernels.gemm import Recipe
from tilewright.kernels.gemm.recipe import longest_k
from tilewright.ops import tensors
from tilewright.ops.arrays import as_array, as_output, as_result, batches, element_type, writable_in_place
from tilewright.ops.control import current_isa
from tilewright.ops.launch import epilogue_for, gemm_kernel, lay_out, recipe_for
from tilewright.ops.options import NAMED_ACTIVATIONS, Activate, float_result, parse_activation, real_number
from tilewright.ops.packed import Packed
from tilewright.ops.quantized import QUANTIZABLE, Quantized, full_rank_scales, quantize, scales_across


def matmul(a: Any, b: Any, *, out: Any = None, out_dtype: Any = None) -> Any:
    """`a @ b`, by `np.matmul`'s shape rules.

    int8 and uint8 give exact int32, or int64 if asked. Floats are summed in float32. Either operand may be a
    `Quantized` and `b` a `Packed`; floats that meet a quantized operand are quantized on the fly.
    """
    if type(b) is Packed and out_dtype is None and (y := b._into(a, out)) is not None:
        return y
    return _multiply(_operands(a, b), None, 1.0, 1.0, NAMED_ACTIVATIONS[None], out, out_dtype)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: str | tuple[float, float] | None = None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """`activation(alpha * (a @ b) + beta * c)` in floats, for the operands of `matmul` bar plain integers.

    `c` broadcasts to the result, and is not read if `beta` is 0. `activation` is "relu", "gelu", "silu" or a
    `(low, high)` clamp. To transpose, pass `a.T`, `b.T` or `out=y.T`.
    """
    if type(b) is Packed and out_dtype is None and (y := b._layer(a, c, alpha, beta, activation, out)) is not None:
        return y
    left, right = operands = _operands(a, b)
    if left.is_plain_integer:
        raise TypeError(
            f"gemm gives floats, and a and b are plain {left.dtype} and {right.dtype}; "
            "use matmul, or give them scales with Quantized"
        )
    alpha, beta = real_number(alpha, "alpha"), real_number(beta, "beta")
    return _multiply(operands, c, alpha, beta, parse_activation(activation), out, out_dtype)


@dataclass(slots=True)
class _Side:
    """One operand, as it was given and as we read it."""

    given: object
    value: Any  # an array, a Quantized or a Packed
    dtype: DType
    is_quantized: bool

    @classmethod
    def of(cls, x: object, name: str) -> "_Side":
        if isinstance(x, Packed):
            return cls(x, x, x._dtype, x._scales is not None)
        if isinstance(x, Quantized):
            return cls(x, x, i8, True)
        array = as_array(x, name)
        return cls(x, array, element_type(array.dtype, name, (*FLOATS, *BYTES, f64)), False)

    @property
    def is_plain_integer(self) -> bool:
        return not (self.is_quantized or self.dtype.is_float)

    def __str__(self) -> str:
        return "quantized" if self.is_quantized else str(self.dtype)


def _operands(a: object, b: object) -> tuple[_Side, _Side]:
    if isinstance(a, Packed):
        raise TypeError("a is a Packed, which can only be the right operand; use its unpack(), or compute b.T @ a.T")
    left, right = _Side.of(a, "a"), _Side.of(b, "b")
    if left.is_plain_integer != right.is_plain_integer:
        raise TypeError(f"a is {left} and b is {right}; plain int8 and uint8 meet only each other")
    if f64 in (left.dtype, right.dtype) and not (left.is_quantized or right.is_quantized):
        raise TypeError(f"a is {left} and b is {right}; float64 meets only a quantized operand, so use float32")
    return left, right


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not a or not b:
        raise ValueError(f"a has shape {a} and b has shape {b}; each needs at least one axis")
    if a[-1] != (k := b[-2:][0]):
        raise ValueError(f"a has shape {a} and b has shape {b}; K must agree, and is {a[-1]} against {k}")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2]) if len(b) > 2 else a[:-2]
    except ValueError:
        raise ValueError(f"a has shape {a} and b has shape {b}; their batch axes must broadcast") from None
    return (*batch, *a[-2:-1], *b[1:][-1:])


def _result_type(left: _Side, right: _Side, out: Array | None, out_dtype: Any) -> DType:
    allowed = (i32, i64) if left.is_plain_integer else FLOATS
    asked = [] if out is None else [element_type(out.dtype, "out", allowed)]
    if out_dtype is not None:
        name = str(out_dtype).removeprefix("torch.") if type(out_dtype).__module__ == "torch" else out_dtype
        named = [dtype.numpy for dtype in FLOATS if isinstance(name, str) and name == dtype.name]
        asked.append(element_type(named[0] if named else np.dtype(name), "out_dtype", allowed))
    if len(set(asked)) > 1:
        raise TypeError(f"out is {asked[0]} and out_dtype is {asked[1]}; they must agree")
    if asked:
        return asked[0]
    return i32 if left.is_plain_integer else float_result(left.dtype, right.dtype)


def _recipe(left: _Side, right: _Side, result: DType) -> Recipe:
    isa, k = current_isa(), left.value.shape[-1]
    if isinstance(right.value, Packed) and left.dtype.is_float:
        return right.value._recipe(left.dtype)
    if left.is_quantized or right.is_quantized:
        return recipe_for(isa, left.dtype, i8, "row", long=k > longest_k(i8, i8))
    if result is i32 and k > (longest := longest_k(left.dtype, right.dtype)):
        raise ValueError(
            f"K is {k}, and a sum of more than {longest} products of {left} and {right} may overflow int32; "
            "pass out_dtype=np.int64"
        )
    return recipe_for(isa, left.dtype, right.dtype, long=result is i64)


def _packed_bytes(right: _Side, recipe: Recipe) -> Array:
    b = right.value
    if isinstance(b, Packed):
        if right.is_quantized or not recipe.inputs:
            return b._bytes_for(recipe)
        b = b.unpack()  # floats that meet a Quantized
    if len(b.shape) == 1:
        b = Quantized(b.codes[:, None], full_rank_scales(b)[:, None]) if right.is_quantized else b[:, None]
    if not recipe.inputs:
        return lay_out(recipe.isa, recipe.layout, b, None)
    b = b if right.is_quantized else quantize(b, "column")
    return lay_out(recipe.isa, recipe.layout, b.codes, scales_across(b, -2, "b"))


def _addend(c: object, shape: tuple[int, ...]) -> tuple[Array, DType]:
    array = np.asarray(c, np.float64) if type(c) is int else as_array(c, "c")
    dtype = element_type(array.dtype, "c", QUANTIZABLE)
    try:
        return array if array.shape == shape else np.broadcast_to(array, shape), dtype
    except ValueError:
        raise ValueError(f"c has shape {array.shape}; it must broadcast to the result's shape {shape}") from None


def _is_same_view(x: Array, y: Array) -> bool:
    steps = zip(x.shape, x.strides, y.strides, strict=True)
    return x.dtype == y.dtype and x.ctypes.data == y.ctypes.data and all(n == 1 or s == t for n, s, t in steps)


def _multiply(
    operands: tuple[_Side, _Side],
    c: object,
    alpha: float,
    beta: float,
    activate: Activate,
    out: Any,
    out_dtype: Any,
) -> Any:
    left, right = operands
    shape = _result_shape(left.value.shape, right.value.shape)
    destination = None if out is None else as_output(out, shape)
    result = _result_type(left, right, destination, out_dtype)
    recipe = _recipe(left, right, result)
    addend, c_type = (None, None) if c is None else _addend(c, shape)
    if beta == 0:
        addend = c_type = None
    a = left.value.codes if left.is_quantized else left.value
    a_scales = scales_across(left.value, -1, "a") if left.is_quantized else None
    packed = _packed_bytes(right, recipe)

    inputs = [x for x in (a, a_scales, addend) if x is not None]
    if destination is not None and addend is not None and _is_same_view(destination, addend):
        inputs.pop()  # each element of c is read just before its place is written
    y = destination
    if y is None or not writable_in_place(y, *inputs):
        y = np.empty(shape, result.numpy)

    def as_matrices(x: Array) -> Array:
        """Put back the axes that a vector operand drops."""
        x = x[..., None] if len(right.value.shape) == 1 else x
        return x[..., None, :] if a.ndim == 1 else x

    kernel = gemm_kernel(recipe, epilogue_for(result, c_type, activate.kind))
    given = (left.given, right.given, c)
    team = tensors.openmp_team() if any(map(tensors.is_tensor, given)) else 0
    # `a` stands in for the arrays that this kernel does not read.
    views = as_matrices(y), a, packed, a if addend is None else as_matrices(addend), a if a_scales is None else a_scales
    for y_part, a_part, b_part, c_part, scales in batches(*views) if y.size else ():
        kernel(a_part, b_part, y_part, c_part, scales, alpha, beta, activate.low, activate.high, team)
    if destination is None:
        return as_result(y, *given)
    if y is not destination:
        destination[...] = y
    return out
