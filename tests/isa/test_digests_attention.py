"""The bits of attention and rotary positions, as the reference gives them on x86. Every CPU must match them."""

import hashlib

import numpy as np
import pytest

import tilewright as tw


def noise(name, *shape):
    """Floats up to 2, from a source that no NumPy release can change."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape))), "<i2").reshape(shape)
    return np.ldexp(words.astype(np.float32), -14)


Q = noise("q", 150, 4, 40)
K, V = noise("k and v", 2, 150, 2, 40)
PACKED = {"bias": noise("bias", 4, 140, 140), "lengths": [9, 140, 1]}


def cached(nn):
    if nn is tw.reference:
        return nn.attention(Q, nn.as_cached(K), nn.as_cached(V), causal=True, window=135)
    cache, results = nn.Cache(1, 2, 40), []
    for new in (slice(0, 149), slice(149, 150)):
        with nn.extending([cache], [new.stop - new.start]) as step:
            results.append(nn.cached_attention(Q[new], K[new], V[new], step, 0, window=135))
    return np.concatenate(results)


CASES = {
    "float": (lambda nn: nn.attention(Q, K, V, **PACKED), "f5b3339567e96f8f"),
    "int16": (lambda nn: nn.attention(Q, K, V, **PACKED, inputs="int16"), "0605f98e1839aeb7"),
    "cached": (cached, "9cd72d8e3addd038"),
    "rotary": (
        lambda nn: nn.rotary(Q, nn.rotary_angles(np.arange(150) ** 2, noise("frequencies", 20))),
        "ba889991007b1f45",
    ),
}


def digest(y):
    return hashlib.sha256(y.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize("case", CASES)
def test_attention_has_the_same_bits_everywhere(case, name):
    compute, want = CASES[case]
    tw.set_num_threads(3)
    with tw.use_isa(name):
        assert digest(compute(tw.nn)) == want


@pytest.mark.parametrize("case", CASES)
def test_the_reference_gives_those_bits(case):
    compute, want = CASES[case]
    assert digest(compute(tw.reference)) == want
