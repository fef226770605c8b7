"""The bfloat16 instructions flush subnormals and have orders of their own. Neither may show in a result."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw
from tilewright.calls.control import forcing
from tilewright.isa import runs_here, twin, x86


@pytest.fixture(params=[x86.AMX, x86.AVX512BF16], ids=lambda isa: isa.name)
def depth(request):
    """Of the instruction that is in force."""
    with forcing(request.param if runs_here(request.param) else twin(request.param)):
        yield 32 if request.param.matrix_dots else 2


def in_order(a, b, depth):
    """A product of two bfloat16 is exact in float64, and these sums are too before they are rounded."""
    terms = a.astype(np.float64).T[:, :, None] * b.astype(np.float64)[:, None, :]

    def chain(total, terms):
        for term in terms:
            total = (total + term).astype(np.float32)
        return total

    zero = total = np.zeros(terms.shape[1:], np.float32)
    for run in np.split(terms, range(depth, len(terms), depth)):
        total = chain(total, run[::-1]) if depth == 2 else total + (chain(zero, run[0::2]) + chain(zero, run[1::2]))
    return total


def product(a, b):
    return tw.matmul(a, b, out=np.empty((len(a), b.shape[1]), np.float32))


def test_subnormal_rows_are_kept(isa):
    tiny, large = np.full((7, 32), 1e-39, bfloat16), np.full((32, 70), 1e38, bfloat16)
    for a, b in ((tiny, large), (tiny[:1], large), (large.T, tiny.T)):
        for right in (b, tw.pack(b)):
            np.testing.assert_allclose(product(a, right), 3.2, rtol=0.02)


@pytest.mark.parametrize("k", [5, 32, 75])
def test_bits_are_the_instructions_whatever_else_is_in_the_batch(depth, k):
    rng = np.random.default_rng(k)
    a, b = rng.standard_normal((70, k)), rng.standard_normal((k, 600))
    a[40] *= 2.0**-128  # subnormal inputs
    a[41] *= 2.0**-100  # and, with these columns, subnormal sums
    b[:, 100:110] *= 2.0**-26
    a, b = a.astype(bfloat16), b.astype(bfloat16)
    want, packed = in_order(a, b, depth), tw.pack(b)
    assert want[40].any() and (abs(want[41, 100:110]) < 2.0**-126).any()
    for rows in (slice(None), slice(40), slice(1), slice(40, 41), slice(41, 43)):
        for right in (b, packed):
            np.testing.assert_array_equal(product(a[rows], right), want[rows])
    batch = tw.matmul(a[:, None], np.stack([b[:, 96:112]] * 70), out=np.empty((70, 1, 16), np.float32))
    np.testing.assert_array_equal(batch[:, 0], want[:, 96:112])


@pytest.mark.parametrize("exponent", range(-116, -109))
def test_the_least_sum_that_the_instruction_is_given_survives(depth, exponent):
    """130 ** 2 - 129 * 131 is the last bit of a product. No factor is a power of two, which would count as less."""
    a = np.tile(np.array([130, -129]) * 2.0**-67, (8, 1)).astype(bfloat16)
    b = np.tile(np.array([[130], [131]]) * 2.0 ** (exponent + 53), 16).astype(bfloat16)
    np.testing.assert_array_equal(product(a, tw.pack(b)), np.float32(2.0 ** (exponent - 14)))
