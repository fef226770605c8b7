"""Sequences of ids, packed end to end into batches. Nothing is ever padded."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array

T = TypeVar("T")

# For each thread. With fewer, fetching the weights takes a larger share. With more, a layer's arrays outgrow L2.
_BATCH_TOKENS = 256


class Tokens(NamedTuple):
    """One sequence."""

    ids: Array
    types: Array | None = None  # which text of a pair each token is from


class Batch(NamedTuple):
    ids: Array
    types: Array
    lengths: Array

    def split(self, rows: Array) -> list[Array]:
        """A row for each token, as a view for each sequence."""
        return [rows[start:stop] for start, stop in pairwise(accumulate(self.lengths.tolist(), initial=0))]


def batches(sequences: Iterable[Tokens]) -> Iterator[Batch]:
    most = _BATCH_TOKENS * tw.get_num_threads()
    return map(_pack, grouped(sequences, lambda sequence: len(sequence.ids), most, most))


def grouped(items: Iterable[T], size_of: Callable[[T], int], most_size: int, most_items: int) -> Iterator[list[T]]:
    """The items in their order, in the longest groups within both limits. One that is too large is a group alone."""
    group: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if group and (total + size > most_size or len(group) == most_items):
            yield group
            group = []
            total = 0
        group.append(item)
        total += size
    if group:
        yield group


def places(lengths: Array) -> Array:
    """Each token's index in its own sequence."""
    return np.concatenate([np.arange(length) for length in lengths.tolist()])


def _pack(members: list[Tokens]) -> Batch:
    """All in int64, so that one kernel looks every table up."""
    types = [np.zeros(len(ids), np.int64) if types is None else types for ids, types in members]
    return Batch(
        ids=np.concatenate([ids for ids, _ in members], dtype=np.int64),
        types=np.concatenate(types, dtype=np.int64),
        lengths=np.array([len(ids) for ids, _ in members]),
    )
