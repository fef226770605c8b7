"""The bits of operations on windows, as x86 gives them. Every CPU and system must match them."""

import hashlib

import numpy as np
import pytest

import tilewright as tw
from tilewright import reference


def noise(name, *shape):
    """Floats of many sizes up to 16, from a source that no NumPy release can change."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape))), "<i2").reshape(shape)
    return np.ldexp(words.astype(np.float32), -11 - words % 8)


X, WEIGHT = noise("x", 2, 9, 10, 64), noise("weight", 64, 64, 3, 3)
CODES, WEIGHT_CODES = X.view(np.uint8)[..., 1::4], WEIGHT.view(np.int8)[..., 1::4]
GEOMETRY = [(1, 1, 1, 1)] * 2


def conv(x, weight):
    filter = tw.nn.pack_filter(weight, groups=x.shape[-1] // weight.shape[1], bits=8)
    return tw.nn.conv(x, filter, padding=1)


# Ours, the reference's if it fixes every bit, and the digest.
CASES = {
    "rotated": (lambda: conv(X, WEIGHT), lambda: reference.quantized_conv(X, WEIGHT, GEOMETRY), "676a46cbecc51fe9"),
    "zero point": (
        lambda: conv(X[..., :3], WEIGHT[:, :3]),
        lambda: reference.quantized_conv(X[..., :3], WEIGHT[:, :3], GEOMETRY),
        "1ab5db9240ea90e5",
    ),
    "depthwise": (
        lambda: conv(X, WEIGHT[:, :1]),
        lambda: reference.quantized_conv(X, WEIGHT[:, :1], GEOMETRY),
        "2f6c9b3d333ece71",
    ),
    "transposed": (
        lambda: tw.nn.conv_transpose(X, tw.nn.pack_filter(WEIGHT, bits=8, transposed=True), padding=1),
        lambda: reference.conv_transpose(X, WEIGHT, GEOMETRY, 1, reference.quantized_conv),
        "7db7a53c88c87068",
    ),
    "calibrated": (
        lambda: tw.nn.integer_conv(
            CODES, WEIGHT_CODES, padding=1, x_zero=99, scale=2**-11, out_zero=7, out_dtype=np.int8
        ),
        lambda: reference.requantize(
            reference.integer_conv(CODES - np.int32(99), WEIGHT_CODES, GEOMETRY), 2**-11, 7, np.int8
        ),
        "b1e02d63b81c174b",
    ),
    "mean": (
        lambda: tw.nn.avg_pool(X, 3, stride=1, padding=1),
        lambda: reference.avg_pool(X, (3, 3), GEOMETRY),
        "0c92bad7a1299790",
    ),
    "cubic": (lambda: tw.nn.resize(X, (13, 7), mode="cubic", antialias=True), None, "4ac5212e45378fbb"),
}


def digest(y):
    return hashlib.sha256(y.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize("case", CASES)
def test_windows_have_the_same_bits_everywhere(case, name):
    compute, _, want = CASES[case]
    tw.set_num_threads(3)
    with tw.use_isa(name):
        assert digest(compute()) == want


@pytest.mark.parametrize("case", [name for name, case in CASES.items() if case[1]])
def test_the_reference_has_them_too(case):
    _, compute, want = CASES[case]
    assert digest(compute()) == want
