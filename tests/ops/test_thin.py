"""Products that are not packed: few columns, few rows, and batches of tiny matrices."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright import reference

RNG = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return RNG.standard_normal(shape, np.float32).astype(dtype)


def views(x):
    return x, np.asfortranarray(x), x.repeat(2, -1)[..., ::2]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", tw.isas()[::2])
def test_the_order_of_a_sum_depends_only_on_the_types_k_and_n(name, dtype):
    for k, n in [(9001, 1), (4100, 3), (70, 4), (31, 1), (333, 7), (777, 299)]:
        a, b = floats(70, k, dtype=dtype), floats(k, n, dtype=dtype)
        with tw.use_isa(name):
            want = tw.matmul(a, tw.pack(b), out_dtype=np.float32)
            for rows, threads in [(1, 1), (3, 2), (20, 5), (70, 2)]:
                tw.set_num_threads(threads)
                for left in views(a[:rows]):
                    for right in (*views(b), np.stack([b, b])):
                        got = tw.matmul(left, right, out_dtype=np.float32)
                        assert (got == want[:rows]).all(), (k, n, rows, left.strides, right.strides)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 140_000), (2, 3, 9000), (1, 300, 500), (4, 1025, 70)])
def test_quantized_products_keep_their_bits(m, n, k):
    x, w, c, residual = floats(m, k), floats(k, n), floats(n), floats(m, n)
    rows, columns = tw.quantize(x, "row"), tw.quantize(w, "column")
    product = reference.quantized_matmul(rows.codes, rows.scales, columns.codes, columns.scales)
    want = reference.epilogue(product, c, alpha=0.3, activation="gelu", residual=residual)
    for a, b in ((x, columns), (rows, columns), (rows, w)):
        assert np.array_equal(tw.gemm(a, b, c, alpha=0.3, activation="gelu", residual=residual), want)


def test_a_long_integer_dot_is_exact():
    v = np.full(3_000_000, 255, np.uint8)
    assert tw.matmul(v, v, out_dtype=np.int64) == 255 * 255 * len(v)


def test_an_update_in_place():
    a, b, c = floats(50, 3, 3), floats(50, 3, 3), floats(50, 3, 3)
    want = tw.matmul(a, b) + c
    assert np.array_equal(tw.gemm(a, b, c, out=c), want)
    assert np.array_equal(tw.matmul(a, b), tw.matmul(a, b, out=a))


@pytest.mark.parametrize(
    "operands",
    [
        "v, v",
        "v.astype('f2'), v.astype('f2')",
        "v.astype('i1').reshape(40, 1, -1), v.astype('i1').reshape(40, -1, 1)",
        "v, tw.pack(v[:, None])",
        "v[:4000], v.reshape(4000, -1)",
        "v.reshape(-1, 2, 2), v.reshape(-1, 2, 2)",
        "v[: 1 << 17].reshape(-1, 2, 256), np.broadcast_to(v[: 1 << 16].reshape(256, 256), (256, 256, 256))",
    ],
)
def test_nothing_large_is_allocated(python, operands):
    script = f"""
        import tracemalloc
        v = np.ones(4_000_000, np.float32)
        tracemalloc.start()
        a, b = {operands}
        assert tracemalloc.get_traced_memory()[1] < 2 * v.nbytes
        tracemalloc.stop()
        out = np.empty_like(np.zeros(a.shape, 'f4') @ np.zeros(b.shape, 'f4'), 'i4' if a.dtype == 'i1' else a.dtype)
        tracemalloc.start()
        tw.matmul(a, b, out=out)
        print(tracemalloc.get_traced_memory()[1] >> 20, np.asarray(out, 'f8').min() >= a.shape[-1])
    """
    megabytes, is_right = python(script).stdout.split()
    assert int(megabytes) < 16
    assert is_right == "True"
