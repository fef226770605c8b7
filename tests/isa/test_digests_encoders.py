"""A whole model's bits, which every CPU must give. This needs only NumPy, so that it runs on emulated Arm too."""

import hashlib

import numpy as np
import pytest

import tilewright as tw

DIGESTS = {8: "9005e4e364acea05", 4: "d1ac844c5e9130c4"}
SEQUENCES = [np.arange(length) * 7 % 12 for length in (1, 40, 17, 0, 5)]


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize("bits", DIGESTS)
def test_conversion_and_hidden_states_have_the_same_bits_everywhere(tiny_bert, bits, name):
    (tiny_bert / "vocab.txt").unlink()
    tw.set_num_threads(3)
    with tw.use_isa(name):
        states = tw.models.load(tiny_bert, bits=bits).hidden_states(SEQUENCES)
    assert hashlib.sha256(np.concatenate(states).tobytes()).hexdigest()[:16] == DIGESTS[bits]
