"""The main job, `x @ w` with constant weights, as a contest between libraries."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Literal

import numpy as np

from tilewright.bench import machine
from tilewright.bench.contests import Contender, contest, prepare_all, relative_error
from tilewright.bench.peers import Linear, numpy_float32
from tilewright.bench.results import Row
from tilewright.bench.settings import Settings, Shape
from tilewright.bench.timing import Pace
from tilewright.dtypes import Array


def operands(shape: Shape, weights: Literal["Gaussian", "uniform"] = "Gaussian") -> tuple[Array, Array]:
    """Gaussian float32 inputs (m, k), and float32 weights (k, n)."""
    random = np.random.default_rng(shape)
    x = random.standard_normal((shape.m, shape.k), np.float32)
    if weights == "uniform":
        return x, random.random((shape.k, shape.n), np.float32) * 2 - 1
    return x, random.standard_normal((shape.k, shape.n), np.float32)


@cache
def saturates(linear: Linear) -> bool:
    """Whether this library's sums saturate on this machine.

    Ones quantize to the largest codes, losing under 1%, and a saturating instruction then loses half the sum.
    """
    for rows in (1, 64):  # a single row often has a kernel of its own
        x, w = np.ones((rows, 256), np.float32), np.ones((256, 64), np.float32)
        calls, _ = prepare_all(_contenders({"true": numpy_float32, "probed": linear}, x, w, threads=1))
        if "probed" in calls and relative_error(calls["probed"](), calls["true"]()) > 0.05:
            return True
    return False


def linear_row(
    shape: Shape,
    linears: Mapping[str, Linear],
    settings: Settings,
    threads: int,
    *,
    with_peak: bool = True,
    pace: Pace | None = None,
) -> Row:
    """Speeds and errors on Gaussian weights."""
    x, w = operands(shape)
    expected = x @ w
    row = contest(
        str(shape),
        shape.operations,
        _contenders(linears, x, w, threads),
        settings,
        threads=threads,
        judge=lambda answer: {"Gaussian": relative_error(answer, expected)},
        peak_loops=machine.peak_loops() if with_peak else None,
        pace=pace,
    )
    for name, result in row.results.items():
        if saturates(linears[name]):
            result.unscored = "its sums saturate on this CPU"
    return row


def add_uniform_errors(row: Row, shape: Shape, linears: Mapping[str, Linear], threads: int) -> Row:
    """Uniform weights have many large codes, so they show the saturation that Gaussian ones hide."""
    x, w = operands(shape, "uniform")
    expected = x @ w
    calls, _ = prepare_all(_contenders({name: linears[name] for name in row.results}, x, w, threads))
    for name, call in calls.items():
        row.results[name].errors["uniform"] = relative_error(call(), expected)
    return row


def _contenders(linears: Mapping[str, Linear], x: Array, w: Array, threads: int) -> list[Contender]:
    return [Contender(name, partial(linear, x, w, threads)) for name, linear in linears.items()]
