"""What `matmul`, `gemm` and `@` take, give and refuse."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tilewright as tw

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((5, 12), np.float32), RNG.standard_normal((12, 7), np.float32)
Q = tw.quantize(W, "column")
P = tw.pack(Q)
BYTES = np.ones((12, 12), np.int8)


@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=4, min_side=0, max_side=5),
    st.booleans(),
)
def test_shapes_follow_numpy(shapes, fortran):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape).astype(np.int8, order="CF"[fortran]) for shape in shapes.input_shapes)
    got, want = tw.matmul(a, b), np.matmul(a, b, dtype=np.int32)
    assert type(got) is type(want)
    np.testing.assert_array_equal(got, want, strict=True)


def test_either_operand_may_be_quantized_ahead_or_on_the_fly():
    rows = tw.quantize(X, "row")
    results = [
        X @ P,
        X @ Q,
        rows @ Q,
        rows @ P,
        rows @ W,
        rows @ tw.pack(W),
        rows @ tw.pack(Q, inputs="float"),
    ]
    results += [X.tolist() @ P, tw.gemm(X, P), (Q.T @ X.T).T]
    assert all(y.tobytes() == results[0].tobytes() for y in results[:-1])
    np.testing.assert_allclose(results[-1], results[0], rtol=1e-6)
    assert abs(results[0] - X @ W).max() < 0.1


@pytest.mark.parametrize("copies", [1, 10], ids=["thin", "packed"])
def test_each_quantized_matrix_of_a_batch_has_its_own_scales(copies):
    x, w = np.tile(X, (copies, copies)), np.tile(W, (copies, copies))
    rows, weights = tw.quantize(np.stack([x, 2 * x]), "row"), tw.quantize(np.stack([w, -w]), "column")
    first = x @ tw.quantize(w, "column")
    np.testing.assert_array_equal(rows @ weights, [first, -2 * first])


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (X.astype(np.float16), P, "float16"),
        (X.astype(ml_dtypes.bfloat16), Q, "bfloat16"),
        (X.astype(np.float64), P, "float32"),
        (tw.quantize(X, "tensor"), W.astype(np.float16), "float16"),
        (X.astype(np.float16), W.astype(ml_dtypes.bfloat16), "float32"),
        (X.astype(np.float16), tw.pack(W), "float32"),
        (X, tw.pack(W.astype(np.float16)), "float32"),
    ],
)
def test_result_type(a, b, result):
    for y in (tw.matmul(a, b), tw.gemm(a, b)):
        assert y.dtype.name == result
        assert abs(y.astype(np.float32) - X @ W).max() < 0.2


def test_arrays_in_any_state_are_read_and_left_unchanged(tmp_path):
    np.save(tmp_path / "x.npy", X)
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (np.load(tmp_path / "x.npy", mmap_mode="r"), misaligned, X.astype(">f4"), X.astype(">f8")):
        y = x @ P
        assert type(y) is np.ndarray
        assert y.tobytes() == (X @ P).tobytes()
        assert np.array_equal(x, X)
    assert np.array_equal(np.broadcast_to(X[0], (4, 12)) @ P, (X @ P)[[0] * 4])
    assert np.array_equal(tw.matmul(X, P, out=np.empty((5, 7), ">f4")), X @ P)


@pytest.mark.parametrize("shape", [(), (1,), (7,), (5, 1), (1, 7), (5, 7), (2, 1, 1), (2, 5, 7)])
def test_every_broadcast_of_c(shape):
    x, c = np.stack([X, -X]), np.asarray(RNG.standard_normal(shape), np.float32)
    for w in (P, Q):
        assert np.array_equal(tw.gemm(x, w, c, alpha=0.5, beta=3.0), (x @ P) * 0.5 + 3 * c)


def test_c_may_be_a_plain_number():
    assert np.array_equal(tw.gemm(X, P, 2), tw.gemm(X, P, np.float32(2)))


READ_ONLY = np.broadcast_to(np.zeros((5, 7), np.float32), (5, 7))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "K must agree, and is 11 against 12", lambda out: tw.gemm(X[:, 1:], P, out=out)),
        (ValueError, "K must agree", lambda out: X[:, 1:] @ P),
        (ValueError, "at least one axis", lambda out: np.array(1, np.float32) @ P),
        (ValueError, "batch axes", lambda out: tw.matmul(np.stack([X] * 2), np.stack([W] * 3))),
        (ValueError, r"out has shape \(4, 7\)", lambda out: tw.gemm(X, P, out=out[1:])),
        (ValueError, r"out has shape \(1, 5, 7\)", lambda out: tw.gemm(X, P, out=out[None])),
        (ValueError, "read-only", lambda out: tw.gemm(X, P, out=READ_ONLY)),
        (
            ValueError,
            "broadcast view",
            lambda out: tw.gemm(X, P, out=np.lib.stride_tricks.as_strided(out, strides=(0, 4))),
        ),
        (ValueError, r"c has shape \(5,\)", lambda out: tw.gemm(X, P, X[:, 0], out=out)),
        (ValueError, "c has shape", lambda out: tw.gemm(X, P, np.ones((1, 5, 7), np.float32), out=out)),
        (ValueError, "activation is 'elu'", lambda out: tw.gemm(X, P, activation="elu", out=out)),
        (ValueError, "low <= high", lambda out: tw.gemm(X, P, activation=(1, 0), out=out)),
        (ValueError, "low <= high", lambda out: tw.gemm(X, P, activation=(np.nan, 0), out=out)),
        (ValueError, 'per="column"', lambda out: tw.gemm(X, tw.quantize(W, "row"), out=out)),
        (ValueError, 'per="row"', lambda out: tw.gemm(tw.quantize(X, "column"), P, out=out)),
        (TypeError, "activation has type ufunc", lambda out: tw.gemm(X, P, activation=np.tanh, out=out)),
        (TypeError, "alpha has type str", lambda out: tw.gemm(X, P, alpha="2", out=out)),
        (TypeError, "beta has type complex", lambda out: tw.gemm(X, P, beta=np.complex64(1), out=out)),
        (TypeError, "a is complex64", lambda out: tw.gemm(X.astype(np.complex64), P, out=out)),
        (TypeError, "a has type NoneType", lambda out: tw.gemm(None, P, out=out)),
        (TypeError, "c is int64", lambda out: tw.gemm(X, P, np.arange(7), out=out)),
        (TypeError, "out has type list", lambda out: tw.gemm(X, P, out=[])),
        (TypeError, "out is float64", lambda out: tw.gemm(X, P, out=np.empty((5, 7)))),
        (TypeError, "must agree", lambda out: tw.gemm(X, P, out=out, out_dtype=np.float16)),
        (TypeError, "int32 or int64", lambda out: tw.matmul(BYTES, BYTES, out_dtype=np.float32)),
        (TypeError, "meet only each other", lambda out: BYTES @ P),
        (TypeError, "meet only each other", lambda out: X @ tw.pack(BYTES)),
        (TypeError, "use matmul", lambda out: tw.gemm(BYTES, BYTES)),
        (TypeError, "float64 meets only", lambda out: tw.matmul(X.astype(np.float64), W)),
        (TypeError, "only be the right operand", lambda out: P @ X),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(error, message, call):
    out = np.full((5, 7), 3, np.float32)
    with pytest.raises(error, match=message):
        call(out)
    assert (out == 3).all()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("threads", [2, 64])
def test_scratch_does_not_grow_with_the_rows(python, order, threads):
    script = f"""
        import tracemalloc
        x, w = np.ones((20_000, 2048), np.float16, "{order}"), tw.pack(tw.quantize(np.ones((2048, 16)), "column"))
        out = np.empty((len(x), 16), np.float16)
        x[:1] @ w
        tracemalloc.start()
        tw.matmul(x, w, out=out)
        print(tracemalloc.get_traced_memory()[1])
        assert (out == 2048).all()
    """
    assert 1 << 16 < int(python(script, TILEWRIGHT_NUM_THREADS=threads).stdout) < 32 << 20


def test_a_failed_allocation_is_a_memory_error(python):
    result = python("""
        import resource
        w = tw.pack(tw.Quantized(np.broadcast_to(np.int8(1), (1 << 22, 1)), 1.0), inputs="float")
        long, out = np.broadcast_to(np.float32(1), (6, 1 << 22)), np.full((6, 1), 7, np.float32)
        long[:0] @ w
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (16 << 20), -1))
        try:
            tw.matmul(long, w, out=out)
        except MemoryError:
            print("refused", out.max(), out.min())
    """)
    assert result.stdout == "refused 7.0 7.0\n"
