"""The bits of each weight format, as the reference gives them on x86. Every CPU and system must match them."""

import hashlib

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference

FORMATS = {
    "rotated": ({"rotate": True}, "638e8fb62bd1e465"),
    "offsets": ({"offsets": True}, "97caceef0d195071"),
    "block256": ({"block": 256, "offsets": True}, "a157028a06218acb"),
    "int4": ({"bits": 4, "block": 32}, "aa7674be974a4ded"),
    "everything": ({"bits": 4, "block": 16, "offsets": True, "rotate": True}, "9f5bdfca758d71f8"),
    "stepped": ({"bits": 4, "stepped": True, "rotate": True}, "1e12e512b5b5075d"),
}


def noise(name, *shape):
    """Bell-shaped floats, from a source that no NumPy release or math library can change."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(8 * int(np.prod(shape))), "<i2")
    return words.reshape(*shape, 4).sum(-1).astype(np.float32) / np.float32(65536)


X, WEIGHTS, INPUT_SCALES = noise("x", 19, 555), noise("w", 203, 555), noise("scales", 555) + 2
IDS = np.array([202, 0, 64])


def digest(*arrays):
    return hashlib.sha256(b"".join(x.tobytes() for x in arrays if x is not None)).hexdigest()[:16]


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize("format", FORMATS)
def test_formats_have_the_same_bits_everywhere(format, name):
    options, want = FORMATS[format]
    tw.set_num_threads(3)
    with tw.use_isa(name):
        q = tw.quantize(WEIGHTS, "row", **options)
        w = tw.pack(q.T, input_scales=INPUT_SCALES if q.rotated else None)
        assert digest(q.codes, q.scales, q.offsets, X @ w, X[0] @ w, tw.nn.embedding(IDS, w)) == want


def reference_digest(bits=8, block=None, offsets=False, rotate=False, stepped=False):
    values = reference.rotate(WEIGHTS) if rotate else WEIGHTS
    parts = reference.quantize_blocks(values, block or 555, bits=bits, offsets=offsets)
    if stepped:
        parts = (*reference.quantize_stepped(values)[:2], None)
    coding = {"block": block, "rotated": rotate, "input_scales": INPUT_SCALES if rotate else None}
    y = reference.weights_matmul(X, *(None if part is None else part.T for part in parts), **coding)
    return digest(*parts, y, y[0], reference.look_up(IDS, *parts, **coding))


@pytest.mark.parametrize("format", FORMATS)
def test_the_reference_has_them_too(format):
    options, want = FORMATS[format]
    assert reference_digest(**options) == want
