"""`c` and `out` each choose between the whole tiles and the patches, so every pairing is a case."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference

M, N, K = 24, 130, 40  # whole tiles of every instruction set, and a ragged edge
VIEWS = {
    "dense": lambda x: x.copy(),
    "padded": lambda x: np.pad(x, [(0, 0), (0, 3)])[:, :N],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "transposed": np.asfortranarray,
    "gaps": lambda x: x.repeat(2, 1)[:, ::2],
}


@pytest.mark.parametrize("rows", [4, 6, 8, M])
def test_every_pairing_of_strides(isa, rows):
    rng = np.random.default_rng(0)
    x, c = rng.standard_normal((rows, K), np.float32), rng.standard_normal((rows, N), np.float32)
    q = tw.quantize(rng.standard_normal((K, N)), "column")
    product = reference.quantized_matmul(*reference.quantize(x, "row"), q.codes, q.scales)
    for addend in (*(view(c) for view in VIEWS.values()), c[:, :1], c[0]):
        for name, view in VIEWS.items():
            got = tw.gemm(x, tw.pack(q), addend, out=view(np.zeros_like(c)))
            assert np.array_equal(got, product + addend), (name, addend.strides)
