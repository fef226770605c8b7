"""Cases for the map kernel. Each entry is one expression with many operations, so that it is quick to compile."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tilewright import reference
from tilewright.calls import ARRAY, OUTPUT, Trace, View, operation
from tilewright.dtypes import BY_NAME, Array, DType, f16, f32, f64, i16
from tilewright.isa import Isa
from tilewright.kernels.elementwise import Map
from tilewright.kernels.expressions import Expression, Node
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry

_SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, 1e-40, 1e-310, 0.5, -1.5, 1, -1, 2, 3, -3, 3e6, -3e38, 1.7e308]

# Each step takes the result so far, and the second array if it has two operands.
_CHAINS = {
    (f32, "formulas"): ("sin", "power", "log", "erf"),
    (f64, "formulas"): ("cos", "power", "log", "tanh"),
    (f16, "exact"): ("floor", "multiply", "divide"),
    (i16, "exact"): ("invert", "floor_divide", "right_shift"),
}


def operand_count(name: str) -> int:
    return int(getattr(np, name).nin) if hasattr(np, name) else 1 if name == "erf" else 2


def entries(isa: Isa) -> Iterator[KernelInfo]:
    for (dtype, variant), (first, *steps) in _CHAINS.items():
        nodes = [Node("array", dtype), Node(first, dtype, (0,)), Node("array", dtype)]
        so_far, second = 1, 2
        for name in steps:
            nodes.append(Node(name, dtype, (so_far, second)[: operand_count(name)]))
            so_far = len(nodes) - 1
        kernel = Map(isa, Expression(tuple(nodes)))
        yield entry("map", [dtype], (kernel.lanes,), [kernel], partial(_cases, kernel.expression), variant)


@operation(x=ARRAY, y=ARRAY, out=OUTPUT)
def _map(trace: Trace, expression: Expression, x: View, y: View, out: View) -> View:
    trace.map(expression, out, dict(zip(expression.arrays, (x, y), strict=True)), {})
    return out


def _cases(expression: Expression, kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    """Rows around a vector, rows that are joined and that are not, and one that is cut. Operands may be broadcast."""
    dtype = BY_NAME[kernel.types[0]]
    shapes = [(int(rng.integers(1, 4)), width) for width in around(kernel.tile[0])]
    for shape in [*shapes, (700, 3), (40, 70), (3, 300), (2, 3, 5, 7), (9000,)]:
        want = x = with_special_values(rng, shape, dtype)
        y = with_special_values(rng, tuple(rng.choice([1, extent, extent]) for extent in shape), dtype)
        for node in expression.nodes:
            if node.operands:
                want = reference.apply(node.operation, *(want, y)[: len(node.operands)])
        got = _map(expression, placed(rng, x), placed(rng, y), placed(rng, np.full_like(want, 7)))
        yield Case(f"shapes {x.shape} and {y.shape}", got, want)


def with_special_values(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """A quarter of them are special."""
    x = np.array(random_values(rng, shape, dtype))
    return np.where(rng.random(shape) < 0.25, rng.choice(special_values(dtype), shape), x)


@np.errstate(over="ignore")
def special_values(dtype: DType) -> Array:
    """Zeros, small whole numbers, limits and the like."""
    if dtype.is_float:
        return np.array([*_SPECIAL_FLOATS, -0.0]).astype(dtype.numpy)
    limits = np.array([np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max], dtype.numpy)
    return np.concatenate([limits, np.array([0, 1, -1, 2, -3, 7, dtype.bits]).astype(dtype.numpy)])
