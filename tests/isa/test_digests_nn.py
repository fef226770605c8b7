"""The bits of a transformer's operations, as the reference gives them on x86. Every CPU and system must match them."""

import hashlib

import numpy as np
import pytest

import tilewright as tw


def noise(name, *shape, varied=True):
    """Floats of many sizes up to 16, or else even ones up to 2, from a source that no NumPy release can change."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape))), "<i2").reshape(shape)
    return np.ldexp(words.astype(np.float32), -11 - words % 8 if varied else -14)


X = noise("x", 37, 555)
WEIGHT, BIAS = noise("parameters", 2, 555)
LENGTHS = np.array([30, 0, 7])
Q = noise("q", 150, 4, 40, varied=False)
K, V = noise("k and v", 2, 150, 2, 40, varied=False)
PACKED = {"bias": noise("bias", 4, 140, 140, varied=False), "lengths": [9, 140, 1]}


def cached(nn):
    if nn is tw.reference:
        return nn.attention(Q, nn.as_cached(K), nn.as_cached(V), causal=True, window=135)
    cache, results = nn.Cache(1, 2, 40), []
    for new in (slice(0, 149), slice(149, 150)):
        with nn.extending([cache], [new.stop - new.start]) as step:
            results.append(nn.cached_attention(Q[new], K[new], V[new], step, 0, window=135))
    return np.concatenate(results)


CASES = {
    "layer_norm": (lambda nn: nn.layer_norm(X, WEIGHT, BIAS), "03741c57475a0838"),
    "rms_norm": (lambda nn: nn.rms_norm(X, WEIGHT), "f2382d183a984de9"),
    "normalize": (lambda nn: nn.normalize(X), "d343494714aec0fe"),
    "softmax": (lambda nn: nn.softmax(X * 8), "b430d4cbfc3e321e"),
    "gated": (lambda nn: nn.gated(X, X[::-1]), "b09a03d6348db19e"),
    "gelu_tanh": (lambda nn: nn.activate(X, "gelu_tanh"), "5b81dcd83cc5f6ea"),
    "sigmoid": (lambda nn: nn.activate(X * 8, "sigmoid"), "aa669ee58240acd4"),
    "tanh": (lambda nn: nn.activate(X, "tanh"), "ab72239afea34729"),
    "mean": (lambda nn: nn.pool(X, LENGTHS, "mean"), "c56519c8fa65420a"),
    "weighted_mean": (lambda nn: nn.pool(X, LENGTHS, "weighted_mean"), "89130b07e1c1f6b9"),
    "attention": (lambda nn: nn.attention(Q, K, V, **PACKED), "f5b3339567e96f8f"),
    "int16_attention": (lambda nn: nn.attention(Q, K, V, **PACKED, inputs="int16"), "0605f98e1839aeb7"),
    "cached_attention": (cached, "9cd72d8e3addd038"),
    "rotary": (
        lambda nn: nn.rotary(Q, nn.rotary_angles(np.arange(150) ** 2, noise("frequencies", 20, varied=False))),
        "ba889991007b1f45",
    ),
}


def digest(y):
    return hashlib.sha256(y.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize("case", CASES)
def test_they_have_the_same_bits_everywhere(case, name):
    compute, want = CASES[case]
    tw.set_num_threads(3)
    with tw.use_isa(name):
        assert digest(compute(tw.nn)) == want


@pytest.mark.parametrize("case", CASES)
def test_the_reference_has_them_too(case):
    compute, want = CASES[case]
    assert digest(compute(tw.reference)) == want
