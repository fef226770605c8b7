"""Rows on each side of every decision that a saturating dot makes, against the weights that saturate it."""

import numpy as np
import pytest

import tilewright as tw

EXTREME_WEIGHTS = np.tile(np.array([127, -128, 127, 0], np.int8), (512, 5))


@pytest.mark.parametrize("others", [0, -128], ids=["among zeros", "lifted"])
def test_every_pair_of_bytes(isa, others):
    pairs = np.stack(np.meshgrid(*[np.arange(-128, 128)] * 2), -1).reshape(-1, 2)
    a = np.full((len(pairs), 66), others, np.int8)
    places = np.arange(len(pairs)) % 33 * 2
    for half in (0, 1):
        a[np.arange(len(pairs)), places + half] = pairs[:, half]
    b = EXTREME_WEIGHTS[:66]
    assert np.array_equal(tw.matmul(a, b), tw.reference.integer_matmul(a, b))


@pytest.mark.parametrize("rows", [1, 4, 7])
def test_any_number_of_excesses(isa, rows):
    rng = np.random.default_rng(rows)
    for count in (1, 31, 32, 33, 127, 128):  # a band of one row turns to the fallback after 32
        for crowded in (slice(0, 1), slice(None)):
            a = rng.integers(-60, 61, (rows, 128, 4)).astype(np.int8)
            a[crowded, rng.permutation(128)[:count]] = rng.choice([127, -128], (count, 1))
            a = a.reshape(rows, 512)
            assert np.array_equal(tw.matmul(a, EXTREME_WEIGHTS), tw.reference.integer_matmul(a, EXTREME_WEIGHTS))
