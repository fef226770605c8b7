"""int8 products have the same bits on every instruction set and thread count."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference
from tilewright.calls.control import forcing
from tilewright.testing.case import Case

SHAPES = [
    (1, 3000, 700),
    (300, 40, 260),
    (70, 530, 1100),
    (600, 100, 5000),
]  # wide, tall, and several blocks of each


@pytest.mark.parametrize("inputs", ["row", "group"])
@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_across_sets_and_threads(every_isa, inputs, m, n, k):
    rng = np.random.default_rng(m)
    x, q = rng.standard_normal((m, k), np.float32), tw.quantize(rng.standard_normal((k, n)), "column")
    want = reference.grouped_matmul(x, q.codes, q.scales)
    if inputs == "row":
        want = reference.quantized_matmul(*reference.quantize(x, "row"), q.codes, q.scales)
    w = tw.pack(q, inputs=inputs)
    for isa in every_isa:
        for threads in (1, 2, 7):
            tw.set_num_threads(threads)
            with forcing(isa):
                assert (x @ w).tobytes() == want.tobytes(), (isa.name, threads)


def test_float_sums_across_threads():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 301, 301), np.float32)
    results = set()
    for threads in (1, 2, 7):
        tw.set_num_threads(threads)
        results.add(tw.matmul(a, b).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("activation", "c_type", "out_type"),
    [
        ("gelu", "float32", "float32"),
        ("gelu_rough", "float32", "float16"),
        ("gelu_tanh", "float32", "float32"),
        ("silu", "float32", "float32"),
        ("relu", "float16", "bfloat16"),
        ((-1, 6), "float64", "float16"),
    ],
)
def test_activations_over_all_floats(vector_isa, activation, c_type, out_type):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 1 << 32, 20_000, np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        c = np.concatenate(
            [anything, rng.normal(0, 4, 20_000), np.linspace(-90, -86, 999), [np.inf, -np.inf, -0.0]]
        ).astype(c_type)
    zeros = tw.Quantized(np.zeros((1, len(c)), np.int8), 1.0)
    got = tw.gemm(np.zeros(1, np.float32), zeros, c, alpha=-1, activation=activation, out_dtype=out_type)
    want = reference.epilogue(np.zeros(len(c)), c, alpha=-1, activation=activation, out_dtype=out_type)
    assert Case("", got, want).fault() is None
