"""`quantize`, `Quantized`, `pack` and `Packed`."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tilewright as tw
from tilewright.calls.control import forcing

W = np.random.default_rng(0).standard_normal((37, 70), np.float32)


@given(
    arrays.arrays(
        st.sampled_from([np.float16, np.float32, np.float64]),
        arrays.array_shapes(min_dims=2, max_dims=5, min_side=0),
    ),
    st.sampled_from(["row", "column", "tensor"]),
    st.data(),
)
def test_quantize_matches_the_reference(x, per, data):
    x = x.transpose(data.draw(st.permutations(range(x.ndim))))
    got, (codes, scales) = tw.quantize(x, per), tw.reference.quantize(x, per)
    np.testing.assert_array_equal(got.codes, codes, strict=True)
    np.testing.assert_array_equal(got.scales, scales, strict=True)


def test_quantize_vectors_scalars_and_large_matrices():
    assert tw.quantize([1.0, -2.0], "row").codes.tolist() == [64, -127]
    assert tw.quantize(-3.0, "tensor").codes == -127
    large = np.tile(W, (30, 30)) * np.linspace(1, 2, 1110, dtype=np.float32)[:, None]
    for per in ("row", "column", "tensor"):
        assert np.array_equal(tw.quantize(large, per).codes, tw.reference.quantize(large, per)[0])


def test_quantized_views_and_sizes():
    q = tw.quantize(W, "column")
    assert (q.shape, q.T.shape, q.nbytes) == ((37, 70), (70, 37), 37 * 70 + 4 * 70)
    assert np.shares_memory(q.T.codes, q.codes)
    assert (abs(q.dequantize() - W) <= q.scales * 0.5001).all()
    assert np.array_equal(tw.Quantized(q.codes, q.scales[0]).T.dequantize(), q.dequantize().T)


def test_scales_that_repeat_along_k_are_taken():
    q = tw.quantize(W, "column")
    assert np.array_equal(W.T @ tw.Quantized(q.codes, q.scales.repeat(37, 0)), W.T @ q)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, ml_dtypes.bfloat16, np.float32])
def test_unpack_gives_the_same_bits(isa, dtype):
    b = np.random.default_rng(0).integers(0, 256, (37, 70 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    for matrix in (b, b.T, b[:1, :1], b[:0]):
        back = tw.pack(matrix).unpack()
        assert (back.dtype, back.shape, back.tobytes()) == (matrix.dtype, matrix.shape, matrix.tobytes())


def test_packed_keeps_its_own_copy():
    q = tw.quantize(W, "column")
    w = tw.pack(q)
    want = W.T @ w
    for stale in (q, w.unpack()):
        stale.codes[...], stale.scales[...] = 0, 0
    assert np.array_equal(W.T @ w.unpack(), want)


def test_16_bit_weights_stay_16_bit():
    assert tw.pack(np.ones((256, 256), np.float16)).nbytes == 2 * 256 * 256


@pytest.mark.parametrize("inputs", ["row", "group", "float"])
def test_pickles_and_copies(inputs):
    w = tw.pack(tw.quantize(W, "tensor"), inputs=inputs)
    want = W.T @ w
    with tw.use_isa("portable"):
        pickled = pickle.dumps(tw.pack(w, inputs=inputs))
    assert pickled == pickle.dumps(w)
    for again in (pickle.loads(pickled), copy.deepcopy(w)):
        assert (again.shape, again.inputs) == (w.shape, inputs)
        assert np.array_equal(W.T @ again, want)


def test_another_set_packs_again_once(every_isa):
    w = tw.pack(tw.quantize(W, "column"))
    want, sizes = W.T @ w, [w.nbytes]
    for _ in range(2):
        for isa in every_isa:
            with forcing(isa):
                assert np.array_equal(W.T @ w, want)
        sizes.append(w.nbytes)
    assert sizes[0] < sizes[1] == sizes[2]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "per is 'rows'", lambda: tw.quantize(W, "rows")),
        (ValueError, "at least 2 axes", lambda: tw.quantize(W[0], "column")),
        (TypeError, "x is int64", lambda: tw.quantize([1, 2], "row")),
        (TypeError, "not an array", lambda: tw.quantize(tw.quantize(W, "row"), "row")),
        (TypeError, "codes is uint8", lambda: tw.Quantized(np.ones(3, np.uint8), 1.0)),
        (TypeError, "scales is float64", lambda: tw.Quantized(np.ones(3, np.int8), np.ones(3))),
        (ValueError, "do not broadcast", lambda: tw.Quantized(np.ones(3, np.int8), [1.0, 2.0])),
        (ValueError, r"one \(K, N\) matrix", lambda: tw.pack(W[0])),
        (ValueError, "vary along K", lambda: tw.pack(tw.quantize(W, "row"))),
        (ValueError, "inputs is 'auto'", lambda: tw.pack(W, inputs="auto")),
        (ValueError, "quantize it first", lambda: tw.pack(W, inputs="group")),
        (TypeError, "b is float64", lambda: tw.pack(W.astype(np.float64))),
    ],
)
def test_bad_input_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
