"""The row-wise operations as users call them. `tests/kernels/test_registry.py` holds them against the reference."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import nn, reference
from tilewright.testing import guarded

ROW_OPERATIONS = ["layer_norm", "rms_norm", "normalize", "softmax"]
POOLINGS = ["first", "last", "max", "mean", "mean_sqrt_len", "weighted_mean"]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "normalize"])
def test_a_row_whose_squares_overflow_is_normalized_like_any_other(name):
    row = noise(300)
    x = np.float32([[1], [2.0**61], [2.0**90], [2.0**118]]) * row
    y = getattr(nn, name)(x)
    np.testing.assert_allclose(y, np.broadcast_to(getattr(reference, name)(row, eps=0), x.shape), rtol=1e-5)
    assert_same(y, getattr(reference, name)(x))


@pytest.mark.parametrize("name", ROW_OPERATIONS)
def test_a_row_has_the_same_bits_whatever_its_neighbours_and_threads(name):
    operation = getattr(nn, name)
    x = noise(700, 300)
    x[1] *= 1000
    x[2, 5] = np.nan
    x[3, -1] = np.inf
    tw.set_num_threads(3)
    y = operation(x)
    assert np.isnan(y[2]).all()
    assert np.isnan(y[3, -1])
    for row in (0, 4, 699):
        assert_same(operation(x[row]), y[row])
    assert_same(y[4:], getattr(reference, name)(x[4:]))


@pytest.mark.parametrize("name", ROW_OPERATIONS)
def test_any_axes_and_strides(name):
    x = noise(3, 5, 6, 40)
    views = [x, x[:, :, 2:5], x[::-1, ::2, 1:], x.T, x[0, 0, 0], np.broadcast_to(x[0, 0], (2, 6, 40)), x.astype(">f4")]
    for view in [*views, x[:0], x[:, :0], x[..., :0]]:
        assert_same(getattr(nn, name)(view), getattr(reference, name)(view))


@pytest.mark.parametrize("name", ROW_OPERATIONS)
def test_out_may_be_or_overlap_the_input(name):
    for source, target in [(np.s_[:], np.s_[:]), (np.s_[:-1], np.s_[1:]), (np.s_[:, :-3], np.s_[:, 3:])]:
        x = noise(9, 70)
        want = getattr(reference, name)(x[source])
        out = x[target]
        assert getattr(nn, name)(x[source], out=out) is out
        assert_same(out, want)


def test_out_may_hold_the_weight():
    x, out = noise(4, 50), noise(4, 50, seed=1)
    want = reference.layer_norm(x, out[0], out[1])
    assert_same(nn.layer_norm(x, out[0], out[1], out=out), want)


@pytest.mark.parametrize(("x_type", "out_type"), [(np.float16, None), (bfloat16, None), (np.float16, np.float32)])
def test_16_bit_floats_are_computed_in_float32_and_rounded_once(x_type, out_type):
    x = guarded((noise(3, 4099) * 300).astype(x_type))  # float16 could hold neither the squares nor the sums
    weight = noise(4099).astype(x_type)
    for name, more in [("layer_norm", [weight, weight]), ("softmax", []), ("gated", [x / x_type(300)])]:
        out = out_type and guarded(np.empty(x.shape, out_type))
        want = getattr(reference, name)(x, *more).astype(out_type or x_type)
        assert_same(getattr(nn, name)(x, *more, out=out), want)
    ones = np.ones((4096, 3), x_type)
    assert_same(nn.pool(ones, [4096], "mean_sqrt_len"), np.full((1, 3), 64, x_type))


def test_zero_tiny_and_constant_rows():
    x = np.float32([[0], [1e-40], [0.1], [1e6 + 0.1], [-3e38]]).repeat(77, 1)
    bias = noise(77)
    assert_array_equal(nn.layer_norm(x, None, bias), np.tile(bias, (5, 1)))
    for y in (nn.rms_norm(x[:2]), nn.normalize(x[:2])):
        assert (y[0] == 0).all()
        assert ((y[1] > 0) & (y[1] < 1e-20)).all()
    assert_array_equal(nn.softmax(x), np.full_like(x, 1 / 77))


def test_a_small_spread_round_a_large_mean_does_not_cancel():
    x = np.tile(np.float32([9999, 10001]), 384)
    assert_array_equal(nn.layer_norm(x, eps=0), np.tile([-1, 1], 384))


def test_softmax_of_masks_and_extremes():
    inf, nan = np.inf, np.nan
    x = np.float32([[0, -inf, 0], [3e38, -3e38, 3e38], [-1000, -2000, -1000], [-inf] * 3, [0, inf, 0]])
    assert_array_equal(nn.softmax(x), [*[[0.5, 0, 0.5]] * 3, [nan] * 3, [nan] * 3])


def test_no_nan_is_lost_at_any_place():
    x = noise(70, 70)
    np.fill_diagonal(x, np.nan)
    for name in ROW_OPERATIONS:
        assert np.isnan(getattr(nn, name)(x)).all()
    assert np.isnan(nn.pool(x, [70], "max")).all()


@pytest.mark.parametrize("shape", [(), (0,), (5000,), (300, 1), (4, 0), (3, 4, 5)])
def test_activations_take_any_shape(shape):
    x = noise(*shape)
    for view in (x, x.T, x[..., ::2] if x.ndim else x):
        assert_same(nn.activate(view, "relu"), reference.activate(view, "relu"))
        assert_same(nn.gated(view, view), reference.gated(view, view))
    assert_same(nn.activate(x, None), x)


def test_activate_gives_the_bits_of_gemms_activation():
    x, w = noise(5, 40), tw.pack(tw.quantize(noise(40, 70), "column"))
    assert_same(nn.activate(x @ w, "gelu"), tw.gemm(x, w, activation="gelu"))


def test_gated_halves_of_one_matrix_in_place():
    both = noise(40, 200)
    gate, up = both[:, :100], both[:, 100:]
    want = reference.gated(gate, up)
    assert_same(nn.gated(gate, up, out=up), want)


@pytest.mark.parametrize("how", POOLINGS)
def test_pooling_by_hand(how):
    x = np.float32([[1], [8], [4], [3], [-5]]).repeat(300, 1)
    first = {"first": 1, "last": 3, "max": 8, "mean": 4, "mean_sqrt_len": 8, "weighted_mean": 4.1}[how]
    assert_same(nn.pool(x, [0, 4, 0, 1, 0], how), np.float32([[0], [first], [0], [-5], [0]]).repeat(300, 1))
    assert nn.pool(x[:0], [], how).shape == (0, 300)


def test_embedding_is_indexing():
    table = noise(200, 37)
    ids = np.random.default_rng(0).integers(0, 200, (4, 6))
    for chosen in (ids, ids.T, ids[:, ::2], ids.astype(np.uint8), ids[:0], ids.tolist(), 199, []):
        assert_same(nn.embedding(chosen, table), table[np.array(chosen, int)])
    out = np.empty((6, 4, 37), np.float32).swapaxes(0, 1)
    assert_same(nn.embedding(ids, table, out=out), table[ids])
    halves = table.astype(np.float16)
    assert_same(nn.embedding(ids, halves), halves[ids])
    assert_same(nn.embedding(ids, halves, out_dtype=np.float32), halves[ids].astype(np.float32))
    want = table[::-1].copy()
    assert_same(nn.embedding(np.arange(200)[::-1], table, out=table), want)


def test_a_program_gives_the_same_bits_for_any_lengths():
    table, gain = noise(50, 96), noise(48)

    def forward(ids, lengths):
        x = nn.embedding(ids, table)
        heads = nn.rms_norm(x.reshape(-1, 4, 24)[:, 1:3]).reshape(-1, 48)
        x = nn.layer_norm(nn.gated(x[:, :48], x[:, 48:]) + heads, gain, gain)
        return nn.softmax(x), nn.normalize(nn.activate(nn.pool(x, lengths), "relu"))

    program = tw.program(forward)
    for lengths in ([3, 4], [1], [], [900, 0, 77]):
        arguments = np.arange(sum(lengths)) % 50, np.array(lengths, int)
        for got, want in zip(program(*arguments), forward(*arguments), strict=True):
            assert_same(got, want)
    with pytest.raises(ValueError, match="an id is 50, and the table has 50 rows"):
        program(np.array([1, 50]), np.array([2]))


X = noise(4, 8)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "x is float64", lambda out: nn.softmax(X.astype(float), out=out)),
        (TypeError, "weight is int64", lambda out: nn.rms_norm(X, np.arange(8), out=out)),
        (ValueError, "at least one axis", lambda out: nn.normalize(X[0, 0], out=out)),
        (ValueError, r"bias has shape \(1,\)", lambda out: nn.layer_norm(X, X[0], X[0, :1], out=out)),
        (ValueError, r"weight has shape \(4, 8\)", lambda out: nn.rms_norm(X, X, out=out)),
        (ValueError, "eps is -1.0", lambda out: nn.rms_norm(X, eps=-1, out=out)),
        (ValueError, "eps is nan", lambda out: nn.layer_norm(X, eps=np.nan, out=out)),
        (TypeError, "eps has type NoneType", lambda out: nn.rms_norm(X, eps=None, out=out)),
        (ValueError, "out has shape", lambda out: nn.softmax(X[1:], out=out)),
        (ValueError, "activation is 'elu'", lambda out: nn.activate(X, "elu", out=out)),
        (ValueError, "must be the same", lambda out: nn.gated(X, X[0], out=out)),
        (ValueError, "how is 'cls'; it must be 'first', ", lambda out: nn.pool(X, [1] * 4, "cls", out=out)),
        (ValueError, "add up to 3", lambda out: nn.pool(X, [1, 1, 1, 0], out=out)),
        (ValueError, r"lengths\[0\] is -1", lambda out: nn.pool(X, [-1, 2, 2, 1], out=out)),
        (TypeError, "lengths is float64", lambda out: nn.pool(X, [1.0] * 4, out=out)),
        (ValueError, r"\(tokens, width\)", lambda out: nn.pool(X[None], [1] * 4, out=out)),
        (ValueError, "an id is 4", lambda out: nn.embedding([0, 1, 2, 4], X, out=out)),
        (ValueError, "an id is -1", lambda out: nn.embedding([0, 1, 2, -1], X, out=out)),
        (ValueError, "an id is 4294967296", lambda out: nn.embedding([0, 1, 2, 1 << 32], X, out=out)),
        (ValueError, "has 0 rows", lambda out: nn.embedding([0] * 4, X[:0], out=out)),
        (TypeError, "ids is bool", lambda out: nn.embedding([True] * 4, X, out=out)),
        (ValueError, r"\(rows, width\)", lambda out: nn.embedding([0] * 4, X[0], out=out)),
        (TypeError, "must agree", lambda out: nn.embedding([0] * 4, X, out=out, out_dtype="bfloat16")),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(error, message, call):
    out = np.full((4, 8), 7, np.float32)
    with pytest.raises(error, match=message):
        call(out)
    assert (out == 7).all()
