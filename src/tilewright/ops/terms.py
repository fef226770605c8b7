"""A *term* is an array that is not yet computed. Lowerings build terms, and `evaluation.py` launches them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright.calls import Real, Shape, View, broadcast_shapes
from tilewright.calls.arrays import element_of
from tilewright.calls.symbols import Symbol
from tilewright.dtypes import DType, bf16, boolean, f16, f32, f64, i64, u64
from tilewright.ir.constants import limits
from tilewright.kernels.gemm import Epilogue

# Lists a product's launches, given its epilogue with its arrays and numbers. The array "out" is the result.
Producer: TypeAlias = Callable[[Epilogue, Mapping[str, View], Mapping[str, Any]], None]


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """A node of an expression, with a shape. A leaf's `source` is its view, its number or its producer."""

    operation: str
    dtype: DType
    shape: Shape
    operands: tuple["Term", ...] = ()
    source: Any = None


def of(x: Term | View) -> Term:
    return x if isinstance(x, Term) else Term("array", element_of(x.dtype, "an operand"), x.shape, source=x)


def sums(dtype: DType, shape: Shape, producer: Producer) -> Term:
    """The sums of a product, whose epilogue is whatever is done to this term."""
    return Term("sums", dtype, shape, source=producer)


def node(operation: str, dtype: DType, *operands: Term) -> Term:
    """One of `kernels/expressions/operations.py`, on operands that have the types which it takes."""
    return Term(operation, dtype, broadcast_shapes(*(x.shape for x in operands)), operands)


def astype(x: Term | View, dtype: DType) -> Term:
    x = of(x)
    return x if x.dtype is dtype else node("astype", dtype, x)


def constant(number: Any, dtype: DType) -> Term:
    """A number, which may be symbolic, converted as NumPy converts one of Python's: an integer must fit."""
    if isinstance(number, Real):
        return _number(number, f32) if dtype is f32 else astype(_number(number, f64), dtype)
    if isinstance(number, Symbol):
        if dtype.is_float:
            return astype(astype(_number(number, i64), f64), dtype)
        if dtype is not boolean and not fits(number, dtype):
            raise OverflowError(f"Python integer {number} out of bounds for {dtype}")
        return _number(number, dtype)
    with np.errstate(over="ignore"):
        value = np.asarray(number, dtype.numpy)
    if dtype in (f16, bf16):
        return astype(_number(float(value), f32), dtype)
    return _number((value.view(np.int64) if dtype is u64 else value).item(), dtype)


def fits(number: Any, dtype: DType) -> bool:
    """Whether an integer type holds the integer."""
    least, greatest = limits(dtype)
    if isinstance(number, Symbol) and dtype.bits == 64:
        return dtype is i64 or number >= 0
    return bool(least <= number <= greatest)


def _number(number: Any, dtype: DType) -> Term:
    return Term("number", dtype, (), source=number)


def in_order(root: Term) -> Iterator[Term]:
    """Each distinct term once, after its operands. A chain may be longer than Python's stack is deep."""
    seen = {root}
    stack = [(root, iter(root.operands))]
    while stack:
        term, operands = stack[-1]
        operand = next((x for x in operands if x not in seen), None)
        if operand is None:
            stack.pop()
            yield term
        else:
            seen.add(operand)
            stack.append((operand, iter(operand.operands)))
