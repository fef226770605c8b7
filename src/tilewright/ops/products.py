"""`matmul` and `gemm`: their arguments' checks, and the type and shape of their result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.calls import OPERAND, OUTPUT, REAL, Kind, Shape, Source, Trace, View, broadcast_shapes
from tilewright.calls.arrays import as_array, element_type
from tilewright.calls.views import require_broadcast
from tilewright.dtypes import BYTES, FLOATS, Array, DType, f32, f64, i8, i32, i64
from tilewright.formats import INT8, Format, longest_k
from tilewright.kernels.gemm import Epilogue, Recipe
from tilewright.ops import terms
from tilewright.ops.elementwise import activate, apply
from tilewright.ops.evaluation import term_operation
from tilewright.ops.factors import QUANTIZABLE, Codes, Factor, Normed, Prepacked
from tilewright.ops.multiply import multiply
from tilewright.ops.options import asked_type, common_float
from tilewright.ops.recipes import plain_recipe, quantized_recipe
from tilewright.ops.terms import Term, astype, constant

__all__ = ["gemm", "matmul"]

_ROUNDS_TO_ZERO = 2.0**-150  # in float32


def matmul(a: Any, b: Any, *, out: Any = None, out_dtype: Any = None) -> Any:
    """`a @ b`, by `np.matmul`'s shape rules.

    int8 and uint8 give exact int32, or int64 if asked. Floats are summed in float32. Either operand may be a
    `Quantized` and `b` a `Packed`; floats that meet a quantized operand are quantized on the fly.
    """
    return _matmul(a, b, out_dtype, out)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: str | tuple[float, float] | None = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """`activation(alpha * (a @ b) + beta * c) + residual` in floats, for `matmul`'s operands bar plain integers.

    `c` and `residual` broadcast to the result, and `c` is not read if `beta` is 0. `activation` is a name such as
    "relu", "gelu" or "silu", or a `(low, high)` clamp. To transpose, pass `a.T`, `b.T` or `out=y.T`.
    """
    return _gemm(a, b, c, alpha, beta, activation, residual, out_dtype, out)


def _as_addend(x: Any, name: str) -> Array | float:
    return float(x) if type(x) in (int, float) else as_array(x, name)


_ROWS = replace(OPERAND, takes_rows=True)
ADDEND = Kind(_as_addend, Source.array_or_float, is_optional=True, gives_tensors=True)


def matmul_term(trace: Trace, a: Factor, b: Factor, out_dtype: Any = None, out: View | None = None) -> Term:
    """`matmul`, not yet launched, so that what follows can join its epilogue. `out` only chooses the type."""
    sums, dtype = _sums(trace, *_sides(a, b), out, out_dtype)
    return astype(sums, dtype)


def gemm_term(
    trace: Trace,
    a: Factor,
    b: Factor,
    c: View | None,
    alpha: float,
    beta: float,
    activation: Any,
    residual: View | None,
    out_dtype: Any = None,
    out: View | None = None,
) -> Term:
    """As `matmul_term`, for `gemm`: float32 nodes, and one last narrowing."""
    left, right = _sides(a, b)
    if left.is_plain_integer:
        raise TypeError(
            f"gemm gives floats, and a and b are plain {left.dtype} and {right.dtype}; "
            "use matmul, or give them scales with Quantized"
        )
    y, dtype = _sums(trace, left, right, out, out_dtype)
    added = None if c is None else addend(c, "c", y.shape)
    if added and abs(beta) <= _ROUNDS_TO_ZERO:
        added = None
    if alpha != 1.0 or (added and beta != 1.0):  # both or neither, so that fewer kernels are compiled
        y = apply("multiply", y, constant(alpha, f32))
        added = added and apply("multiply", constant(beta, f32), added)
    y = activate(apply("add", y, added) if added else y, activation)
    if residual is not None:
        y = apply("add", y, addend(residual, "residual", y.shape))
    return astype(y, dtype)


_matmul = term_operation(matmul_term, a=_ROWS, b=OPERAND, out=OUTPUT)
_gemm = term_operation(gemm_term, a=_ROWS, b=OPERAND, c=ADDEND, alpha=REAL, beta=REAL, residual=ADDEND, out=OUTPUT)


@dataclass(frozen=True)
class _Side:
    factor: Factor
    dtype: DType
    is_quantized: bool

    @classmethod
    def of(cls, x: object, name: str) -> "_Side":
        if isinstance(x, Prepacked):
            return cls(x, x.format.dtype, x.format.quantized)
        if isinstance(x, Codes):
            return cls(x, i8, True)
        if isinstance(x, Normed):
            return cls(x, x.norm.out, False)
        if not isinstance(x, View):
            raise TypeError(f"{name} must be an array of numbers, a Quantized or a Packed")
        return cls(x, element_type(x.dtype, name, (*FLOATS, *BYTES, f64)), False)

    @property
    def is_plain_integer(self) -> bool:
        return not (self.is_quantized or self.dtype.is_float)

    def __str__(self) -> str:
        return "quantized" if self.is_quantized else str(self.dtype)


def _sides(a: Factor, b: Factor) -> tuple[_Side, _Side]:
    if isinstance(a, Prepacked):
        raise TypeError("a is a Packed, which can only be the right operand; use its unpack(), or compute b.T @ a.T")
    left, right = _Side.of(a, "a"), _Side.of(b, "b")
    if left.is_plain_integer != right.is_plain_integer:
        raise TypeError(f"a is {left} and b is {right}; plain int8 and uint8 meet only each other")
    if f64 in (left.dtype, right.dtype) and not (left.is_quantized or right.is_quantized):
        raise TypeError(f"a is {left} and b is {right}; float64 meets only a quantized operand, so use float32")
    return left, right


def _sums(trace: Trace, left: _Side, right: _Side, out: View | None, out_dtype: Any) -> tuple[Term, DType]:
    """With the type that they are to end in."""
    shape = result_shape(left.factor.shape, right.factor.shape)
    dtype = _result_type(left, right, out, out_dtype)
    recipe = _recipe(trace, left, right, dtype)

    def launch(epilogue: Epilogue, arrays: Mapping[str, View], numbers: Mapping[str, float]) -> None:
        multiply(trace, recipe, epilogue, left.factor, right.factor, arrays, numbers)

    return terms.sums(f32 if dtype.is_float else dtype, shape, launch), dtype


def result_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError(f"a has shape {a} and b has shape {b}; each needs at least one axis")
    if a[-1] != (k := b[-2:][0]):
        raise ValueError(f"a has shape {a} and b has shape {b}; K must agree, and is {a[-1]} against {k}")
    try:
        batch = broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"a has shape {a} and b has shape {b}; their batch axes must broadcast") from None
    return (*batch, *a[-2:-1], *b[1:][-1:])


def _result_type(left: _Side, right: _Side, out: View | None, out_dtype: Any) -> DType:
    if left.is_plain_integer:
        return asked_type(out and out.dtype, out_dtype, (i32, i64)) or i32
    return asked_type(out and out.dtype, out_dtype, FLOATS) or common_float(left.dtype, right.dtype)


def addend(x: View, name: str, shape: Shape) -> Term:
    if not isinstance(x, View):
        raise TypeError(f"{name} must be an array of numbers")
    element_type(x.dtype, name, QUANTIZABLE)
    require_broadcast(name, x.shape, shape)
    return astype(x, f32)


def _recipe(trace: Trace, left: _Side, right: _Side, result: DType) -> Recipe:
    k = left.factor.shape[-1]
    if left.is_quantized or right.is_quantized:
        weights = _quantized_weights(left.factor, right.factor)
        if isinstance(left.factor, Codes):
            _require_alike(left.factor, weights)
        return quantized_recipe(trace.isa, left.dtype, weights, k)
    if result is i32 and k > (longest := longest_k(left.dtype, right.dtype)):
        raise ValueError(
            f"K is {k}, and a sum of more than {longest} products of {left} and {right} may overflow int32; "
            "pass out_dtype=np.int64"
        )
    return plain_recipe(trace.isa, left.dtype, right.dtype, i64 if result is i64 else i32)


def _quantized_weights(a: Factor, b: Factor) -> Format:
    """What `b` is when it meets `a`. Floats are quantized on the way: in the blocks of `a`, unless they are packed."""
    if isinstance(b, Codes):
        b.format.require_along(-min(len(b.shape), 2), "b")
        return (b.format.in_bytes if b.steps else b.format).along(-2)  # only packing for good repays the steps
    if isinstance(b, Prepacked):
        return b.format if b.format.quantized else INT8
    assert isinstance(a, Codes)
    return a.format.in_bytes.along(-2)


def _require_alike(a: Codes, b: Format) -> None:
    """Codes can no longer be cut, rotated or scaled to suit the weights."""
    a.format.require_along(-1, "a")
    if a.format.block != b.block:
        ours, theirs = (f"blocks of {n}" if n else "no blocks" for n in (a.format.block, b.block))
        raise ValueError(f"a has {ours} and b has {theirs}; quantize them alike, or pass a as floats")
    if bool(a.format.rotated) != bool(b.rotated):
        raise ValueError(f"only {'b' if b.rotated else 'a'} is rotated; quantize them alike, or pass a as floats")
    if b.input_scales:
        raise ValueError("b has input_scales, which cannot be applied to the codes of a; pass a as floats")
    if a.offsets:
        raise ValueError("a has offsets, which only the right operand may have; compute (b.T @ a.T).T")
