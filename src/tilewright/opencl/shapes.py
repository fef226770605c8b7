"""The shape rules of a product: `np.matmul`'s, with planes and cycled batches added."""

import math
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Shapes(NamedTuple):
    """A product as `batches` of (m, k) by (k, n). The m rows of A and of the result may lie in planes."""

    result: Shape
    batches: Shape
    m: int
    n: int
    k: int
    cycled: bool
    # The axes that each array lacks to be (..., planes, rows, columns), as arguments for `View.with_axes`.
    a_lacks: tuple[int, ...]
    b_lacks: tuple[int, ...]
    result_lacks: tuple[int, ...]


def resolve(a: Shape, b: Shape, out: Shape | None, cycle_b: bool) -> Shapes:
    if not a or not b:
        raise ValueError(f"a and b must have at least one axis, not the shapes {a} and {b}")
    k, columns = (b[0], ()) if len(b) == 1 else (b[-2], b[-1:])
    if a[-1] != k:
        raise ValueError(f"a has shape {a} and b has shape {b}; K must agree, and is {a[-1]} against {k}")
    rows = a[-2:-1]
    if cycle_b:
        if len(a) not in (3, 4) or len(b) != 3 or (a[0] and not b[0]):
            raise ValueError(
                "cycle_b needs a of (batch, M, K) or (batch, D, H, K), and b of (depth, K, N) with a "
                f"depth of 1 or more, not {a} and {b}"
            )
        batches, rows = a[:1], a[1:-1]
    else:
        try:
            batches = np.broadcast_shapes(a[:-2], b[:-2])
        except ValueError:
            raise ValueError(
                f"the batches of a {a} and b {b} do not broadcast: for batch z to meet b[z % len(b)], pass cycle_b=True"
            ) from None
        # Matrices of A that share their B are planes of one taller matrix, which fills more blocks.
        if len(a) > 2 and b[-3:-2] in ((), (1,)) and (out is None or len(out) <= len(batches + rows + columns)):
            batches, rows = batches[:-1], a[-3:-1]

    m, natural = math.prod(rows), batches + rows + columns
    result = natural if out is None else out
    out_rows = result[len(batches) : len(result) - len(columns)]
    regrouped = {len(rows), len(out_rows)} == {1, 2} and math.prod(out_rows) == m
    if result != natural and not (regrouped and result == batches + out_rows + columns):
        raise ValueError(f"out must have the shape {natural}, or that with its rows in planes, not {out}")
    no_columns = (-1,) * (not columns)
    b_has_planes = len(b) > 2 and len(rows) == 2 and not cycle_b
    return Shapes(
        result,
        batches,
        m,
        math.prod(columns),
        k,
        cycle_b,
        a_lacks=(-2, -3)[len(rows) :],
        b_lacks=no_columns + (-3,) * (not b_has_planes),
        result_lacks=no_columns + (-2, -3)[len(out_rows) :],
    )
