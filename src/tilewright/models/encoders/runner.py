"""`Runner`: a network's programs, from a batch to its tokens' states or to one row for each sequence."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.models.encoders.batches import Batch
from tilewright.models.encoders.network import Network


class Runner:
    """`overflow` is the message for a result that is not a number."""

    def __init__(self, network: Network, overflow: str) -> None:
        self._network = network
        self._overflow = overflow
        self._states = tw.program(network.forward)
        self._firsts = tw.program(partial(network.forward, first_only=True))

    def states(self, batch: Batch) -> Array:
        return self._run(self._states, batch)

    def pooled(self, batch: Batch, poolings: Sequence[Any], skipped: int = 0, trailing_id: int | None = None) -> Array:
        """The poolings side by side. They pass over `skipped` tokens at each start, and `trailing_id` at each end."""
        if list(poolings) == ["first"] and not skipped:
            return self._run(self._firsts, batch)
        states = self.states(batch)
        if not skipped and trailing_id is None:
            return np.concatenate([tw.nn.pool(states, batch.lengths, how) for how in poolings], axis=1)
        before = np.minimum(skipped, batch.lengths - 1).clip(0)
        after = np.array([0 if trailing_id is None else _trailing(ids, trailing_id) for ids in batch.split(batch.ids)])
        spans = np.column_stack([before, batch.lengths - before - after, after]).ravel()
        return np.concatenate([tw.nn.pool(states, spans, how)[1::3] for how in poolings], axis=1)

    def _run(self, program: Callable[..., Array], batch: Batch) -> Array:
        positions = self._network.position_ids(batch.ids, batch.lengths)
        states = program(batch.ids, positions, batch.types, batch.lengths)
        if any(map(math.isnan, states[:, 0].tolist())):  # a norm spreads a NaN over its whole row
            raise OverflowError(self._overflow)
        return states


def _trailing(ids: Array, token: int) -> int:
    """How often a token stands at the end. The first of all is never counted."""
    others = np.flatnonzero(ids != token)
    return max(len(ids) - 1 - int(others.max(initial=0)), 0)
