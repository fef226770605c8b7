"""A call like an earlier one runs no checks in Python. Nothing else may change."""

import itertools

import numpy as np
import pytest

import tilewright as tw

RNG = np.random.default_rng(0)
K, N = 70, 67
X, BIAS = RNG.standard_normal((2, 13, K), np.float32), RNG.standard_normal(N, np.float32)
Q = tw.quantize(RNG.standard_normal((K, N), np.float32), "column")
VIEWS = [X[0], X[0, 0], X, X[::-1, ::-2], X[:, :1], X.swapaxes(0, 1), X[None], X[0].astype(">f4"), X[0].copy("F")]


@pytest.fixture
def w():
    """Weights that calls have been prepared for."""
    w = tw.pack(Q)
    tw.gemm(X[0], w, BIAS, out=X[0] @ w)
    return w


def test_any_view_has_the_bits_of_the_long_way(w):
    for x, order in itertools.product(VIEWS, "CF"):
        plain, biased = tw.matmul(x, Q), tw.gemm(x, Q, BIAS, alpha=0.5)
        out = np.empty(plain.shape, np.float32, order)
        assert np.array_equal(x @ w, plain)
        assert np.array_equal(tw.matmul(x, w, out=out), plain)
        assert np.array_equal(tw.gemm(x, w, BIAS, alpha=0.5, out=out), biased)


def test_every_mix_of_empty_axes():
    for batch, m, k, n in itertools.product((0, 1, 3), repeat=4):
        w = tw.pack(tw.quantize(np.ones((k, n), np.float32), "column"))
        x, out = np.ones((3, 3, 3), np.float32)[:batch, :m, :k], np.full((3, 3, 3), 7, np.float32)[:batch, :m, :n]
        for y in (x @ w, tw.matmul(x, w, out=out)):
            assert y.shape == (batch, m, n)
            assert np.allclose(y, k)


def test_bad_calls_are_still_refused(w):
    out = np.zeros((13, N), np.float32)
    locked = out.view()
    locked.flags.writeable = False
    calls = {
        "K must agree": lambda: X[0, :, 1:] @ w,
        "at least one axis": lambda: X[0, 0, 0, ...] @ w,
        "out has shape": lambda: tw.matmul(X[0], w, out=out[1:]),
        "the result has shape": lambda: tw.matmul(X[0], w, out=out[None]),
        "read-only": lambda: tw.matmul(X[0], w, out=locked),
        "broadcast view": lambda: tw.matmul(X[0], w, out=np.lib.stride_tricks.as_strided(out, strides=(0, 4))),
        "c has shape": lambda: tw.gemm(X[0], w, BIAS[1:], out=out),
        "must broadcast": lambda: tw.gemm(X[0], w, BIAS[None, None], out=out),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert not out.any()


def test_a_call_with_options_does_not_change_the_plain_product():
    w, x = tw.pack(Q), X[0]
    tw.matmul(x, w, out=np.empty((13, N), np.float16))
    tw.gemm(x, w, activation="relu")
    np.testing.assert_array_equal(x @ w, tw.matmul(x, Q), strict=True)
