"""NumPy's element-wise functions on terms. NumPy itself chooses the types, and raises what it would on arrays."""

import math
from typing import Any

import numpy as np

from tilewright.calls import Real, View
from tilewright.calls.arrays import element_of
from tilewright.calls.symbols import Symbol
from tilewright.dtypes import DType, boolean, f16, f32, i64, u64
from tilewright.kernels.expressions.operations import COMPARISONS
from tilewright.ops import terms
from tilewright.ops.options import parse_activation
from tilewright.ops.terms import Term, astype, constant, node

_LOGICAL = {
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
    "logical_not": "invert",
}
_ON_BOOLEANS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_TESTS = {"isnan": False, "isinf": False, "isfinite": True}  # with their answers for integers
_TYPED_LIKE = {"erf": "tanh", "truncate_divide": "floor_divide"}  # NumPy lacks these
_MOST_FACTORS = 4  # up to here, a power is as accurate as a product, and far faster

NAMES = frozenset(
    (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power"),
        *("negative", "positive", "absolute", "sign", "square", "reciprocal", "sqrt"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
        *("exp", "log", "tanh", "sin", "cos", "maximum", "minimum", "clip", "where"),
        *COMPARISONS,
        *_LOGICAL,
        *_ROUNDINGS,
        *_TESTS,
        *_TYPED_LIKE,
    )
)


def apply(name: str, *operands: Any) -> Term:
    """The function of this name, on terms, views and numbers. Python's numbers take the type of what they meet."""
    given = [terms.of(x) if isinstance(x, View) else x for x in operands]
    if name == "clip":
        return _clip(*given)
    *types, result = (element_of(dtype, f"an operand of {name}") for dtype in _types(name, given))
    if name in COMPARISONS:
        return _compare(name, given, types)
    if name == "power" and (product := _power_by_constant(given, result)):
        return product
    return _node(name, result, *(_typed(x, dtype) for x, dtype in zip(given, types, strict=True)))


def result_type(name: str, *operands: Any) -> np.dtype[Any]:
    """That of `apply`, where NumPy's types may stand for the arrays."""
    if name == "clip":
        return np.asarray(np.clip(*map(_sample, operands))).dtype
    return _types(name, operands)[-1]


def activate(x: Term | View, activation: object) -> Term:
    """One of `gemm`'s activations, in float32."""
    kind, low, high = parse_activation(activation)
    x = astype(x, f32)
    if kind == "clamp":
        return node(kind, f32, x, constant(low, f32), constant(high, f32))
    return node(kind, f32, x) if kind else x


def _sample(x: Any) -> Any:
    """What NumPy needs to choose a type: an empty array, or a number of Python's."""
    if isinstance(x, Symbol | Real):
        return 0 if isinstance(x, Symbol) else 0.0
    if isinstance(x, Term):
        return np.empty(0, x.dtype.numpy)
    if isinstance(x, np.dtype | np.generic | View | bool):
        return np.empty(0, getattr(x, "dtype", x if isinstance(x, np.dtype) else bool))
    if x is not None and not isinstance(x, int | float):
        raise TypeError(f"an operand has type {type(x).__name__}; it must be an array or a real number")
    return x


def _types(name: str, operands: Any) -> tuple[np.dtype[Any], ...]:
    """Those in which the operands meet, and that of the result."""
    samples = list(map(_sample, operands))
    if name == "where":
        common = np.result_type(*samples[1:])
        return boolean.numpy, common, common, common
    if not any(isinstance(x, np.ndarray) for x in samples):
        samples = list(map(np.asarray, samples))
    kinds = (x.dtype if isinstance(x, np.ndarray) else int if isinstance(x, int) else float for x in samples)
    types: tuple[np.dtype[Any], ...] = getattr(np, _TYPED_LIKE.get(name, name)).resolve_dtypes((*kinds, None))
    return types


def _typed(x: Any, dtype: DType) -> Term:
    return astype(x, dtype) if isinstance(x, Term) else constant(x, dtype)


def _node(name: str, result: DType, *operands: Term) -> Term:
    x = operands[0]
    if name in _LOGICAL:
        return node(_LOGICAL[name], boolean, *(astype(operand, boolean) for operand in operands))
    name = _ON_BOOLEANS.get(name, name) if x.dtype is boolean else name
    is_whole_already = name in _ROUNDINGS and not result.is_float
    if name == "positive" or is_whole_already:
        return x
    if name == "square":
        return node("multiply", result, x, x)
    if name == "reciprocal":
        return node("divide" if result.is_float else "truncate_divide", result, constant(1, result), x)
    if name in _TESTS and not x.dtype.is_float:
        return node("equal" if _TESTS[name] else "not_equal", boolean, x, x)
    if name in ("maximum", "minimum") and result is f16:  # of two zeros, NumPy gives the first for this type alone
        operands = operands[::-1]
    return node(name, result, *operands)


def _compare(name: str, given: list[Any], types: list[DType]) -> Term:
    """Integers are compared by their true values, even where no one type holds both."""
    if any(_is_beyond(x, dtype) for x, dtype in zip(given, types, strict=True)):
        given = [x if isinstance(x, Term | np.generic) else math.inf if x > 0 else -math.inf for x in given]
        types = [f32, f32]
    x, y = (_typed(operand, dtype) for operand, dtype in zip(given, types, strict=True))
    if x.dtype is y.dtype:
        return node(name, boolean, x, y)
    signed = x if x.dtype is i64 else y
    if_negative = COMPARISONS[name](*(-1 if side is signed else 0 for side in (x, y)))
    otherwise = node(name, boolean, astype(x, u64), astype(y, u64))
    return apply("where", apply("less", signed, 0), if_negative, otherwise)


def _is_beyond(x: Any, dtype: DType) -> bool:
    return isinstance(x, int | Symbol) and not dtype.is_float and not terms.fits(x, dtype)


def _power_by_constant(given: list[Any], result: DType) -> Term | None:
    """A square root, or a few products. As in NumPy, the exponents 2, 0.5 and -1 are exact."""
    base, exponent = given
    if isinstance(exponent, Term | Real):
        return None
    if not result.is_float and exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    if isinstance(exponent, Symbol):
        return None
    x = _typed(base, result)
    if exponent in (0.5, -1):
        return _node("sqrt" if exponent > 0 else "reciprocal", result, x)
    if exponent not in range(1, _MOST_FACTORS + 1):
        return None
    product = factor = astype(x, f32) if result.is_float and result.bits == 16 else x
    for _ in range(int(exponent) - 1):
        product = node("multiply", factor.dtype, product, factor)
    return astype(product, result)


def _clip(x: Any, low: Any, high: Any) -> Term:
    """A bound may be None, and one that is past the end of an integer type does nothing."""
    dtype = element_of(result_type("clip", x, low, high), "the result of clip")
    if isinstance(low, int | Symbol) and _is_beyond(low, dtype) and low < 0:
        low = None
    if isinstance(high, int | Symbol) and _is_beyond(high, dtype) and high > 0:
        high = None
    clipped = _typed(x, dtype)
    if all(isinstance(bound, int | float | np.generic) and bound == bound for bound in (low, high)):
        return node("clamp", dtype, clipped, constant(low, dtype), constant(high, dtype))
    for name, bound in (("maximum", low), ("minimum", high)):
        if bound is not None:
            clipped = _node(name, dtype, clipped, _typed(bound, dtype))
    return clipped
