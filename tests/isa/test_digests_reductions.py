"""The bits of the reductions, as the reference gives them on x86. Every other CPU and system must match them."""

import hashlib

import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")
import numpy as np
import pytest

import tilewright as tw

DIGESTS = {
    "float32": "56a05de8dd6b5644",
    "bfloat16": "3850098d4c0d6726",
    "uint64": "cc9ffc57c245634c",
}


def digest(module, dtype):
    """Of random bits, among which floats have NaNs of every payload. Those of `minmax` are made alike."""
    size = np.dtype(dtype).itemsize
    x = np.frombuffer(hashlib.shake_128(b"x").digest(70 * 203 * size), dtype).reshape(70, 203)
    results = []
    for axis in (0, 1):
        with np.errstate(invalid="ignore"):
            results += [np.where(end != end, np.ones_like(end), end) for end in module.minmax(x, axis)]
        results += [module.argmax(x, axis), *module.topk(x, 5, axis), *module.topk(x, x.shape[axis], axis)]
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()[:16]


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize("dtype", DIGESTS)
def test_reductions_have_the_same_bits_everywhere(dtype, name):
    with tw.use_isa(name):
        assert digest(tw, dtype) == DIGESTS[dtype]
