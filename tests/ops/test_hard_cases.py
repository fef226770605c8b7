"""Faults that users of other libraries have met, on every instruction set."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.filterwarnings("error")]
RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((7, 200), np.float32), RNG.standard_normal((200, 21), np.float32)


def packed(weights, inputs="row"):
    return tw.pack(tw.quantize(weights, "column"), inputs=inputs)


@pytest.mark.parametrize("m", [1, 4])
def test_sums_do_not_saturate(m):
    for a, b, total in [(127, 127, 1032256), (127, -128, -1040384), (-128, -128, 1048576)]:
        y = tw.matmul(np.full((m, 64), a, np.int8), np.full((64, 16), b, np.int8))
        assert y.dtype == np.int32
        assert (y == total).all()
    assert tw.matmul(np.uint8([250, 250]), np.int8([120, 120])) == 60000


@pytest.mark.parametrize(
    ("a", "b", "longest"),
    [
        (np.int8(-128), np.int8(-128), 131071),
        (np.uint8(255), np.int8(-128), 65793),
        (np.uint8(255), np.uint8(255), 33025),
    ],
)
def test_long_integer_sums(a, b, longest):
    def product(k, **options):
        return tw.matmul(np.full((1, k), a), np.full((k, 1), b), **options).item()

    assert product(longest) == longest * int(a) * int(b)
    with pytest.raises(ValueError, match=r"out_dtype=np\.int64"):
        product(longest + 1)
    assert product(longest + 1, out_dtype=np.int64) == (longest + 1) * int(a) * int(b)


def test_long_quantized_sums():
    x, w = np.ones((2, 140_000), np.float32), np.ones((140_000, 3), np.float32)
    x[1] = np.random.default_rng(1).standard_normal(140_000)
    y = x @ packed(w)
    assert y[0] == pytest.approx(140_000, rel=1e-6)
    assert np.array_equal(
        y,
        tw.reference.quantized_matmul(*tw.reference.quantize(x, "row"), *tw.reference.quantize(w, "column")),
    )


@pytest.mark.parametrize("inputs", ["row", "group", "float"])
def test_a_row_does_not_depend_on_its_batch_mates(inputs):
    w = packed(W, inputs)
    assert (X[:1] @ w).tobytes() == (np.vstack([X[:1], X * 1000]) @ w)[:1].tobytes()


@pytest.mark.parametrize("inputs", ["row", "group", "float"])
def test_empty_operands(inputs):
    out = np.full((3, 5), 7, np.float32)
    tw.matmul(np.ones((3, 0), np.float32), packed(np.ones((0, 5)), inputs), out=out)
    assert not out.any()
    assert (np.ones((0, 4), np.float32) @ packed(np.ones((4, 5)), inputs)).shape == (0, 5)
    assert (np.ones((3, 4), np.float32) @ packed(np.ones((4, 0)), inputs)).shape == (3, 0)
    assert not tw.matmul(np.ones((3, 0), np.uint8), np.ones((0, 5), np.int8), out=np.full((3, 5), 7, np.int32)).any()


@pytest.mark.parametrize("inputs", ["row", "group"])
def test_zero_rows_and_columns_give_the_bias(inputs):
    x, w, bias = X.copy(), W.copy(), np.arange(21, dtype=np.float32)
    x[2], w[:, 5] = 0, 0
    y = tw.gemm(x, packed(w, inputs), bias)
    assert (y[2] == bias).all()
    assert (y[:, 5] == 5).all()
    assert np.isfinite(y).all()


def test_tiny_rows_count_as_zero():
    x = np.float32([[1e-40], [1e-38], [2.0**-120]]).repeat(64, 1)
    y = x @ packed(np.ones((64, 3)))
    assert not y[:2].any()
    assert y[2] == pytest.approx(2.0**-114, rel=1e-5, abs=0)


@pytest.mark.parametrize("inputs", ["row", "group"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_row_is_nan_and_harms_no_other(inputs, value):
    x, w = X.copy(), packed(W, inputs)
    x[3, 197] = value
    y = x @ w
    assert np.isnan(y[3]).all()
    assert np.array_equal(np.delete(y, 3, 0), np.delete(X @ w, 3, 0))


@pytest.mark.parametrize("beta", [0, 0.0, 1e-60])
def test_c_is_not_read_if_beta_is_zero(beta):
    c, out = np.full((2, 5, 9), np.nan, np.float32)
    tw.gemm(np.ones((5, 7), np.float32), tw.pack(np.ones((7, 9), np.float32)), c, beta=beta, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_summed_in_float32(dtype):
    y = tw.matmul(np.ones((2, 4096), dtype), np.ones((4096, 2), dtype))
    assert y.dtype == dtype
    assert (y == 4096).all()


def test_out_may_overlap_any_input():
    square, w = np.ascontiguousarray(np.tile(X, (40, 1))), packed(np.tile(W, 10)[:, :200])
    want = square @ w
    x = square.copy()
    assert tw.matmul(x, w, out=x) is x
    assert np.array_equal(x, want)
    shifted = np.vstack([square, square[:1]])
    assert np.array_equal(tw.matmul(shifted[:-1], w, out=shifted[1:]), want)
    for view in (lambda c: c, lambda c: c[::-1], lambda c: c[0]):
        c = square.copy()
        assert np.array_equal(tw.gemm(square, w, view(c), out=c), want + view(square))


def test_an_outlier_silences_its_row_unless_inputs_stay_float():
    x, w = np.float32([[1000] + [1] * 255]), np.float32([[0]] + [[1]] * 255)
    assert (x @ packed(w)).item() == 0
    assert (x @ packed(w, "group")).item() == pytest.approx(128)
    assert (x @ packed(w, "float")).item() == pytest.approx(255)
