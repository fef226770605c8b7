"""A product whose rows come from a norm has the bits of the two calls."""

import numpy as np

import tilewright as tw
from tilewright.calls import ARRAY, OPERAND, operation
from tilewright.nn.norms import layer_normed
from tilewright.ops.evaluation import evaluate
from tilewright.ops.products import matmul_term


@operation(x=ARRAY, weight=ARRAY, bias=ARRAY, b=OPERAND)
def fused(trace, x, weight, bias, b):
    term = matmul_term(trace, layer_normed(trace, x, weight, bias, 1e-5), b)
    return evaluate(trace, term, trace.result(None, term.shape, term.dtype))


def test_a_norm_as_the_source_of_rows_changes_no_bit():
    rng = np.random.default_rng(0)
    for shape in [(130,), (1, 130), (2, 37, 130), (300, 64), (5, 5000)]:
        x, (weight, bias) = rng.standard_normal(shape, np.float32), rng.standard_normal((2, shape[-1]), np.float32)
        q = tw.quantize(rng.standard_normal((shape[-1], 70), np.float32), "column", rotate=True)
        for rows, b in ((x, tw.pack(q)), (x[..., ::-1], tw.pack(q)), (x, q)):
            want = tw.nn.layer_norm(rows, weight, bias) @ b
            np.testing.assert_array_equal(fused(rows, weight, bias, b), want)
