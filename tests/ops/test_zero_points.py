import numpy as np
import pytest

import tilewright as tw
from tilewright import reference


def bytes_of(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(("a_type", "b_type"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"), [((7, 100), (100, 70)), ((100,), (100, 3)), ((2, 1, 9, 33), (3, 33, 17)), ((3, 0), (0, 2))]
)
def test_zero_points_by_row_and_by_column_are_exact(a_type, b_type, a_shape, b_shape):
    rng = np.random.default_rng(0)
    a, b = bytes_of(rng, a_shape, a_type), bytes_of(rng, b_shape, b_type)
    bias = rng.integers(-999, 999, b_shape[-1], np.int32)
    by_row, by_column = bytes_of(rng, (*a_shape[:-1], 1), a_type), bytes_of(rng, b_shape[-1], b_type)
    for a_zero, b_zero in ((by_row, by_column), (100, 0), (0, 127)):
        want = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero) + bias
        for right in (b, tw.pack(b)) if b.ndim == 2 else (b,):
            np.testing.assert_array_equal(tw.integer_gemm(a, right, bias, a_zero=a_zero, b_zero=b_zero), want)


def test_the_largest_sums_neither_saturate_nor_overflow(isa):
    a, b = np.full((5, 33025), 255, np.uint8), np.full((33025, 2), -128, np.int8)
    assert (tw.integer_gemm(a, b, b_zero=127) == -33025 * 255 * 255).all()


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -3), (np.uint8, np.uint8(129))])
def test_ties_go_to_even_before_the_zero_point_and_results_saturate(dtype, zero):
    sums = np.arange(-700, 700, dtype=np.int32)
    a, b = np.zeros((7, 1), np.uint8), np.zeros((1, len(sums)), np.int8)
    got = tw.integer_gemm(a, b, sums, scale=0.5, out_zero=zero, out_dtype=dtype)
    assert (got[0, 700:706].astype(int) - zero).tolist() == [0, 0, 1, 2, 2, 2]
    np.testing.assert_array_equal(got[6], reference.requantize(sums, 0.5, zero, dtype))
    np.testing.assert_array_equal(tw.integer_gemm(a, b, sums, scale=0.5, activation="relu")[0], sums.clip(0) / 2)

    far = np.float32([2.0**22, 2.0**23 + 1, 2.0**24, 2.0**31, 3e38, np.inf])
    ones, scale = np.ones(13, np.int32), np.concatenate([far, -far, np.float32([np.nan])])
    got = tw.integer_gemm(a, b[:, :13], ones, scale=scale, out_zero=zero, out_dtype=dtype)
    assert got[6].tolist() == [np.iinfo(dtype).max] * 6 + [np.iinfo(dtype).min] * 7


@pytest.mark.parametrize(
    ("k", "given", "error", "message"),
    [
        (33026, {}, ValueError, "K is 33026"),
        (4, {"a_zero": 256}, ValueError, "a_zero is 256"),
        (4, {"a_zero": np.int8(1)}, TypeError, "a_zero"),
        (4, {"b_zero": np.zeros(4, np.int8)}, ValueError, r"b_zero has shape \(4,\)"),
        (4, {"bias": np.zeros(3, np.float32)}, TypeError, "bias"),
        (4, {"out_dtype": np.int8}, TypeError, "out_dtype"),
        (4, {"out_zero": 1, "scale": 1.0}, ValueError, "out_zero needs"),
        (4, {"activation": "relu"}, ValueError, "needs a scale"),
    ],
)
def test_bad_arguments_are_named(k, given, error, message):
    with pytest.raises(error, match=message):
        tw.integer_gemm(np.zeros((2, k), np.uint8), np.zeros((k, 3), np.int8), **given)
