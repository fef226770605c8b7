"""The bits of int8 products, as an AVX2 machine gives them. Every other CPU and system must match them.

Other tests compare with the reference on the machine in hand, which would miss a NumPy that differs too.
"""

import hashlib

import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")
import numpy as np
import pytest

import tilewright as tw

DIGESTS = {
    ("row", None, "float32"): "709e48351f4e4e0c",
    ("row", "gelu", "float32"): "fdd654c984bb3f51",
    ("row", "silu", "float32"): "a38011c9cd1bac8b",
    ("row", "relu", "float16"): "87cd4ff3d9dadf98",
    ("group", "gelu", "bfloat16"): "8674d4ebecb5e292",
    ("group", "silu", "float32"): "610a264a56965dce",
}


def noise(name, *shape):
    """Bell-shaped floats, from a source that no NumPy release or math library can change."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(8 * int(np.prod(shape))), "<i2")
    return words.reshape(*shape, 4).sum(-1).astype(np.float32) / np.float32(65536)


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize(("inputs", "activation", "out_type"), DIGESTS)
def test_quantized_products_have_the_same_bits_everywhere(inputs, activation, out_type, name):
    tw.set_num_threads(3)
    with tw.use_isa(name):
        w = tw.pack(tw.quantize(noise("w", 555, 203), "column"), inputs=inputs)
        options = {"alpha": 0.7, "beta": 1.3, "activation": activation, "out_dtype": out_type}
        y = tw.gemm(noise("x", 37, 555), w, noise("bias", 203), **options)
    assert hashlib.sha256(y.tobytes()).hexdigest()[:16] == DIGESTS[inputs, activation, out_type]
