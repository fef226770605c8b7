"""Rotary positions, against float64 and against transformers' Llama."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

FREQUENCIES = (10_000.0 ** -(np.arange(10) / 10)).astype(np.float32)


def heads(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 20), np.float32)


def test_angles_keep_float32s_precision_at_any_position():
    positions = np.r_[-5:2000, 131_000:131_100, 2**24 - 3 : 2**24]
    angles = (positions.astype(np.float32)[:, None] * FREQUENCIES).astype(np.float64)
    want = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert_allclose(tw.nn.rotary_angles(positions, FREQUENCIES), want, rtol=0, atol=4e-8)


def test_it_is_transformers():
    torch = pytest.importorskip("torch")
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    embedding = llama.LlamaRotaryEmbedding(llama.LlamaConfig(hidden_size=60, num_attention_heads=3))
    x = torch.from_numpy(heads(2, 50, 3))
    positions = torch.stack([torch.arange(50), torch.arange(5000, 5050)])
    want, _ = llama.apply_rotary_pos_emb(x, x, *embedding(x, positions), unsqueeze_dim=2)
    angles = tw.nn.rotary_angles(positions.flatten(), embedding.inv_freq).reshape(2, 50, 2, 10)
    assert_allclose(tw.nn.rotary(x, angles), want, atol=1e-6)


def test_a_batch_may_share_its_angles_and_position_zero_changes_nothing():
    x = heads(2, 4, 3)
    angles = tw.nn.rotary_angles(range(4), FREQUENCIES.tolist())
    got = tw.nn.rotary(x, angles)
    assert_array_equal(got, [tw.nn.rotary(item, angles) for item in x])
    assert_array_equal(got[:, 0], x[:, 0])


def test_a_program_takes_any_number_of_tokens():
    def turn(x, positions):
        return tw.nn.rotary(x[:, 1:], tw.nn.rotary_angles(positions, FREQUENCIES))

    program = tw.program(turn)
    for tokens in (3, 1, 0, 500):
        assert_array_equal(program(heads(tokens, 3), np.arange(tokens)), turn(heads(tokens, 3), range(tokens)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tw.nn.rotary_angles([0.5], FREQUENCIES), TypeError, "positions is float64"),
        (lambda: tw.nn.rotary_angles(3, FREQUENCIES), ValueError, "positions has shape"),
        (lambda: tw.nn.rotary_angles([3], FREQUENCIES[None]), ValueError, "frequencies has shape"),
        (lambda: tw.nn.rotary(heads(4, 3)[..., 1:], heads(4, 2)), ValueError, "with an even size"),
        (lambda: tw.nn.rotary(heads(4, 3), heads(4, 2)), ValueError, r"it must have \(4, 2, 10\)"),
        (lambda: tw.nn.rotary(heads(4, 3), heads(1, 2)[..., :10]), ValueError, r"it must have \(4, 2, 10\)"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
