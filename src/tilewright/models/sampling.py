"""Choosing the next token from its logits, so that a seed gives the same text on every CPU.

The only exponentials are `tw.nn.softmax`'s. Its probabilities then become integers, whose sums have no order.
"""

import math
import random
from typing import NamedTuple

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.models.options import Options

_CERTAINTY = np.float32(2**30)  # the weight of a probability of 1, which leaves int32 room for rounding in the sum
_FLOAT32 = np.finfo(np.float32)
_RUN = 256  # weights that a draw passes over in one step


class Logprob(NamedTuple):
    """A token, the logarithm of its probability, and those of the likeliest tokens in its place, by id."""

    id: int
    logprob: float
    top: dict[int, float]


Logprob.__module__ = "tilewright.models"  # the name that pickles hold


def logprob_of(token: int, logits: Array, count: int) -> Logprob:
    """One logarithm is taken, in float64, so rounding it hides what differs between math libraries."""
    best = int(logits.argmax())
    offset = np.float32(math.log(tw.nn.softmax(logits)[best]))
    top = tw.topk(logits, min(count, len(logits)))[1].tolist() if count else []
    chosen, *others = (logits[[token, *top]] - logits[best] + offset).tolist()
    return Logprob(token, chosen, dict(zip(top, others, strict=True)))


class Sampler:
    """The temperature applies first, then `top_k`, `top_p` and `min_p`, as in transformers."""

    def __init__(self, options: Options) -> None:
        self._options = options
        # Python promises the same `random()` from a seed in every release. NumPy's `Generator` does not.
        self._random = random.Random(options.seed)

    def choose(self, logits: Array) -> int:
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            if logits[best] < 0:
                raise ValueError("no token may come next: logit_bias, the schema and the model together ban them all")
            raise ValueError(f"the model gave a logit of {logits[best]}: its weights are damaged, or overflow")
        if self._options.temperature == 0:
            return best
        top_k = self._options.top_k
        if top_k is None or top_k >= len(logits):
            return self._sample(logits, logits[best])
        top_logits, top_tokens = tw.topk(logits, top_k)
        return int(top_tokens[self._sample(top_logits, logits[best])])

    def _sample(self, logits: Array, largest: np.float32) -> int:
        weights = _weights(logits, largest, self._options.temperature)
        kept = None if self._options.top_p == 1 else _nucleus(weights, self._options.top_p)
        if self._options.min_p:
            weights *= weights >= math.ceil(self._options.min_p * int(weights.max()))
        if kept is None:
            return _draw(weights, self._random.random())
        return int(kept[_draw(weights[kept], self._random.random())])


def _weights(logits: Array, largest: np.float32, temperature: float) -> Array:
    divisor = np.float32(min(max(temperature, float(_FLOAT32.tiny)), float(_FLOAT32.max)))
    with np.errstate(over="ignore", under="ignore"):  # to -inf or 0, which are right
        probabilities = tw.nn.softmax((logits - largest) / divisor)
        weights: Array = (probabilities * _CERTAINTY).astype(np.int32)
    return weights


def _nucleus(weights: Array, share: float) -> Array:
    """The indices of the fewest weights that make up `share` of the total. Of equals, the earlier are taken."""
    total = int(weights.sum(dtype=np.int32))
    needed = math.ceil(share * total)
    # All the weights below this together are less than what is left out, so they need no sorting.
    negligible = (total - needed) // len(weights)
    candidates = np.flatnonzero(weights >= negligible)
    falling = np.sort(weights[candidates])[::-1]
    count = np.searchsorted(falling.cumsum(), needed) + 1
    least = falling[count - 1]
    above = candidates[weights[candidates] > least]
    equal = candidates[weights[candidates] == least]
    return np.concatenate([above, equal[: count - len(above)]])


def _draw(weights: Array, fraction: float) -> int:
    """The index of the weight that holds `fraction` of the total, if they are laid end to end.

    It finds the run of weights first, as a running sum over a whole vocabulary is slow.
    """
    ends = np.add.reduceat(weights, np.arange(0, len(weights), _RUN), dtype=np.int32).cumsum()
    ticket = int(fraction * int(ends[-1]))
    run = int(np.searchsorted(ends, ticket, side="right"))
    ticket -= int(ends[run - 1]) if run else 0
    within = weights[run * _RUN : (run + 1) * _RUN].cumsum()
    return run * _RUN + int(np.searchsorted(within, ticket, side="right"))
