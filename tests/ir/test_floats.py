from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

from tilewright import ir
from tilewright.calls import run_once
from tilewright.dtypes import f32
from tilewright.isa import runnable
from tilewright.reference import floats
from tilewright.runtime import In, Job, Kernel, Out
from tilewright.testing.case import Case

SPECIAL = np.float32([0.0, -0.0, 1.0, -1.0, 1e-45, 1e-38, 3e38, -3e38, np.inf, -np.inf, np.nan])


@dataclass(frozen=True)
class Apply(Kernel):
    operation: str

    @property
    def signature(self):
        return In("x", f32, "3 n", dense=True), Out("y", f32, "results")

    def plan(self, fn, args, machine):
        return Job(tasks=1, nanoseconds=0)

    def task(self, fn, args, job, index, scratch):
        x, y = args.x, args.y
        sums, products = ir.OrderedSum(fn), ir.OrderedSum(fn)
        for i, count in fn.sweep(args.n, ir.SUM_LANES):
            a, b, c = (x.at(row, i).load(ir.SUM_LANES, count) for row in range(3))
            if self.operation == "sum":
                sums.add(a + 1.0, count)
                products.add_products(a, b, count)
            else:
                (y.data + i).store(
                    ir.fma(a, b, c) if self.operation == "fma" else getattr(ir, self.operation)(a), count
                )
        if self.operation == "sum":
            y.data[0], y.data[1] = sums.total(), products.total()


def run(isa, operation, x):
    y = np.empty(2 if operation == "sum" else x.shape[-1], np.float32)
    run_once(Apply(isa, operation), x=np.broadcast_to(x, (3, x.shape[-1])), y=y)
    return y


def near_ties():
    """Sums that float64 rounds onto a tie of float32, from either side, and among subnormals too."""
    steps = np.float32(2.0**-23) * np.arange(1, 200, dtype=np.float32)
    x, y, addend = 1 + steps, (1 - steps) * np.float32(2.0**-24), 1 + steps
    normal = np.stack([x, y, addend])
    subnormal = np.stack([x * np.float32(2.0**-63), y * np.float32(2.0**-63), addend * np.float32(2.0**-126) / 2])
    both = np.hstack([normal, subnormal])
    return np.hstack([both * np.float32([[sign], [1], [other]]) for sign in (1, -1) for other in (1, -1)])


def test_the_reference_fma_rounds_the_exact_result_once():
    operands = near_ties()
    results = floats.fma(*operands)
    rounded_twice = (operands[0].astype(np.float64) * operands[1] + operands[2]).astype(np.float32)
    assert (results != rounded_twice).sum() > 100
    for (x, y, addend), result in zip(operands.T.tolist(), results, strict=True):
        exact = Fraction(x) * Fraction(y) + Fraction(addend)
        for neighbour in np.nextafter(result, np.float32([-np.inf, np.inf])).tolist():
            assert abs(Fraction(float(result)) - exact) < abs(Fraction(neighbour) - exact)


def test_the_reference_exp_is_accurate():
    x = np.linspace(-86.9, 88.72, 200_001, dtype=np.float32)
    assert np.abs(floats.exp(x) / np.exp(x.astype(np.float64)) - 1).max() < 2e-7
    edges = floats.exp([0, -87, -1e30, -np.inf, 88.73, np.inf, np.nan])
    np.testing.assert_array_equal(edges, [1, 0, 0, 0, np.inf, np.inf, np.nan])


@pytest.mark.parametrize("isa", runnable(), ids=lambda isa: isa.name)
def test_generated_code_has_the_bits_of_the_reference(isa):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 1 << 32, (3, 20_000), np.uint32).view(np.float32)
    usual = rng.uniform(-95, 95, (3, 20_000)).astype(np.float32)
    special = np.reshape(np.meshgrid(SPECIAL, SPECIAL, SPECIAL), (3, -1))
    x = np.hstack([anything, usual, special, near_ties()])
    assert Case("fma", run(isa, "fma", x), floats.fma(*x)).fault() is None
    assert Case("exp", run(isa, "exp", x), floats.exp(x[0])).fault() is None
    with np.errstate(invalid="ignore"):
        assert Case("sqrt", run(isa, "sqrt", x), np.sqrt(x[0])).fault() is None
    for length in (0, 1, 31, 32, 33, 1000):
        a, b, _ = rows = usual[:, :length]
        assert run(isa, "sum", rows).tolist() == [floats.ordered_sum(a + 1), floats.ordered_sum(a, b)]
