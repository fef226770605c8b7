"""Sums and the other reductions of programs: NumPy's types and shapes, and one order for every layout."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.testing import lowerings
from tilewright.testing.case import Case

RNG = np.random.default_rng(0)


def reduce(name, x, axes=None, keepdims=False, dtype=None):
    return lowerings.reduce(name, x, axes, keepdims, dtype)


def assert_same(got, want):
    assert Case("", got, want).fault() is None


@pytest.mark.parametrize("axes", [None, (), 0, -1, (2, 0), (1, 2)])
@pytest.mark.parametrize(("name", "dtype"), [("sum", "int8"), ("mean", "float32"), ("any", "bool"), ("min", "bool")])
def test_types_and_shapes_are_numpys(name, dtype, axes):
    x = (RNG.integers(0, 100, (3, 4, 5)) * (RNG.random((3, 4, 5)) < 0.4)).astype(dtype)  # whose sums are exact
    for keepdims in (False, True):
        assert_same(reduce(name, x, axes, keepdims), getattr(np, name)(x, axes, keepdims=keepdims))


def test_a_product_and_a_type_that_is_asked_for():
    x = RNG.integers(-128, 128, (5, 40), np.int8)
    assert_same(reduce("prod", x, 1), x.prod(1))
    assert_same(reduce("sum", x, 1, dtype=np.int8), x.sum(1, np.int8))


@pytest.mark.parametrize(("name", "want"), [("sum", 0), ("prod", 1), ("mean", np.nan), ("any", False), ("all", True)])
def test_of_no_values(name, want):
    x = np.empty((3, 0), np.float32)
    np.testing.assert_array_equal(reduce(name, x, 1), [want] * 3, strict=False)
    assert reduce(name, x, 0).shape == (0,)
    assert lowerings.cumsum(x, 1, None).shape == (3, 0)


@pytest.mark.parametrize("length", [7, 300, 5000])
def test_a_line_has_the_same_bits_in_any_layout_batch_and_number_of_threads(length):
    x = RNG.standard_normal((60, length), np.float32)
    sums, running = reference.reduce("sum", x, 1), reference.cumsum(x, 1)
    for threads in (1, 3):
        tw.set_num_threads(threads)
        for lines in (x, np.asfortranarray(x), x[:1], np.asfortranarray(x[:3]), x.repeat(2, 1)[:, ::2]):
            assert_same(reduce("sum", lines, 1), sums[: len(lines)])
            assert_same(lowerings.cumsum(lines, 1, None), running[: len(lines)])
    assert_same(reduce("sum", np.asfortranarray(x)), reduce("sum", x))


@pytest.mark.parametrize("axis", [0, 1])
def test_negative_zeros_keep_their_sign_whichever_way_they_lie(axis):
    assert np.signbit(reduce("sum", np.full((70, 70), -0.0, np.float32), axis)).all()


def test_long_sums_of_one_sign_stay_accurate():
    x = np.broadcast_to(np.float32(0.1), 2048 * 2048 + 1)  # whose segments' totals are cut up again
    assert reduce("sum", x) == pytest.approx(0.1 * len(x), rel=1.5e-6)
    x = x[:1_100_000]
    np.testing.assert_allclose(lowerings.cumsum(x, None, None), np.cumsum(x, dtype=np.float64), rtol=1e-7)


def test_bad_axes():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(np.exceptions.AxisError):
        reduce("sum", x, 2)
    with pytest.raises(ValueError, match="repeated axis"):
        reduce("mean", x, (0, -2))
    with pytest.raises(TypeError, match="None or an integer"):
        lowerings.cumsum(x, (0, 1), None)


def test_the_extremes_of_booleans():
    x = np.array([False, True, False, True])
    assert_same(np.array(tw.minmax(x)), np.array([False, True]))
    assert_same(tw.topk(x, 3)[0], np.array([True, True, False]))
    assert tw.argmax(x) == 1
