"""Tokens are drawn as often as transformers' filters say."""

import numpy as np
import pytest

from tilewright.models.options import Options
from tilewright.models.sampling import Sampler

DRAWS = 2000


def sampler(temperature=1.0, top_k=None, top_p=None, min_p=None):
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p, "seed": 0}
    return Sampler(Options.checked(options, {}))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(1.0, None, None, None), (0.5, None, 0.8, None), (2.0, 5, None, None), (1.5, 8, 0.7, 0.6), (1.0, 999, 1, 0.2)],
)
def test_frequencies(temperature, top_k, top_p, min_p):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    logits = np.random.default_rng(0).normal(0, 1, 700).astype(np.float32)
    logits[[0, 255, 256, 511, 600, 699]] = [7, 7.5, 8, 6.5, 6, 7.2]

    scores = transformers.TemperatureLogitsWarper(temperature)(None, torch.from_numpy(logits)[None])
    scores = transformers.TopKLogitsWarper(top_k or 700)(None, scores)
    scores = transformers.TopPLogitsWarper(top_p or 1)(None, scores)
    scores = transformers.MinPLogitsWarper(min_p or 0)(None, scores)
    expected = scores[0].softmax(0).numpy() * DRAWS

    choose = sampler(temperature, top_k, top_p, min_p).choose
    counts = np.bincount([choose(logits) for _ in range(DRAWS)], minlength=700)
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) < 4 * np.sqrt(expected) + 3).all()


@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 1e-300}, {"top_k": 1}, {"top_p": 1e-9}])
def test_the_limits_are_greedy(options):
    choose = sampler(**options).choose
    assert {choose(np.float32([1, -np.inf, 1.01, 0.9])) for _ in range(30)} == {2}


@pytest.mark.parametrize("options", [{"top_k": 2}, {"top_p": 0.5}])
def test_of_equal_tokens_the_earlier_are_kept(options):
    choose = sampler(**options).choose
    assert {choose(np.zeros(4, np.float32)) for _ in range(30)} == {0, 1}


def test_a_huge_temperature_draws_evenly():
    choose = sampler(temperature=1e300).choose
    assert {choose(np.float32([0, 50, -50])) for _ in range(30)} == {0, 1, 2}


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_nan_is_an_error(temperature):
    with pytest.raises(ValueError, match="a logit of nan"):
        sampler(temperature).choose(np.float32([1, np.nan, 2]))
