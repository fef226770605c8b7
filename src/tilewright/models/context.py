"""A sequence of tokens and its key-value cache, and the running of a network over several at once.

A token's keys have the same bits however they came to be computed. So a cache is never the record of a sequence, only
a saving of work: whatever it lacks is computed again. That is why a failed call leaves nothing to undo.
"""

import copy
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

import tilewright as tw
from tilewright.dtypes import Array
from tilewright.forks import LockPerProcess
from tilewright.models.decoders.network import Network
from tilewright.models.ids import as_ids
from tilewright.models.options import whole_number

# The most tokens in one run of the network. It bounds the memory that a long prompt needs, and is enough for the
# products to run at full speed.
CHUNK = 256


def shared_length(left: list[int], right: list[int], limit: int) -> int:
    """How many tokens both begin with, up to `limit`."""
    limit = min(limit, len(left), len(right))
    if left[:limit] == right[:limit]:
        return limit
    return bisect_left(range(limit), True, key=lambda index: left[: index + 1] != right[: index + 1])


class Prefix:
    """The tokens that the network has read so far, as their cache."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.cache = network.new_cache()
        self.ids: list[int] = []  # the cache holds as many of these as it is long

    def rewind_for(self, ids: list[int], limit: int) -> None:
        """Keeps what the cache shares with the start of `ids`, up to `limit` tokens."""
        shared = shared_length(self.ids, ids, min(len(self.cache), limit))
        try:
            self.cache.truncate(shared)
        except ValueError:  # an `extending` block is open for good: a fork or a Ctrl-C cut it short
            self.cache = self._network.new_cache()
        self.ids = ids.copy()

    def copy(self) -> "Prefix":
        self.rewind_for(self.ids, len(self.ids))  # which replaces a cache that was left open
        twin = copy.copy(self)  # `ids` is replaced, and never changed
        twin.cache = copy.copy(self.cache)
        return twin


class Request(NamedTuple):
    """Asks for the logits of the last `wanted` of `ids`."""

    prefix: Prefix
    ids: list[int]
    wanted: int = 1


class _Span(NamedTuple):
    """The part of a request's tokens that goes into one chunk."""

    request: Request
    start: int
    stop: int


class Runner:
    """Runs a network, with one native call for each chunk of the tokens."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._program = tw.program(network.logits)

    def new_prefix(self) -> Prefix:
        return Prefix(self.network)

    def logits(self, requests: Sequence[Request]) -> Array:
        """The rows that each request wants, one after another."""
        for prefix, ids, wanted in requests:
            prefix.rewind_for(ids, limit=len(ids) - wanted)
        chunks = _chunks(requests)
        if len(chunks) == 1:
            return self._run(chunks[0])
        logits = np.empty((sum(request.wanted for request in requests), self.network.vocabulary), np.float32)
        filled = 0
        for chunk in chunks:
            rows = self._run(chunk)
            logits[filled : filled + len(rows)] = rows
            filled += len(rows)
        return logits

    def _run(self, chunk: list[_Span]) -> Array:
        ids: list[int] = []
        rows: list[int] = []
        caches, counts = [], []
        for request, start, stop in chunk:
            ids += request.ids[start:stop]
            first_wanted = max(start, len(request.ids) - request.wanted)
            rows += range(len(ids) - (stop - first_wanted), len(ids))
            caches.append(request.prefix.cache)
            counts.append(stop - start)
        with tw.nn.extending(caches, counts) as step:
            logits: Array = self._program(np.array(ids, np.int32), step, np.array(rows, np.int32))
        return logits


def _chunks(requests: Sequence[Request]) -> list[list[_Span]]:
    chunks: list[list[_Span]] = [[]]
    room = CHUNK
    for request in requests:
        start = len(request.prefix.cache)
        while start < len(request.ids):
            if not room:
                chunks.append([])
                room = CHUNK
            stop = min(start + room, len(request.ids))
            chunks[-1].append(_Span(request, start, stop))
            room -= stop - start
            start = stop
    return chunks


class Context:
    """A sequence of tokens that a decoder has read. `Decoder.context` makes one.

    A call that fails, or is interrupted, leaves it as it was.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._prefix = runner.new_prefix()
        self._lock = LockPerProcess()  # of the prefix
        self._ids: list[int] = []

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<Context of {len(self)} tokens>"

    def __copy__(self) -> "Context":
        """A branch, which goes its own way from here."""
        twin = Context(self._runner)
        with self._lock():
            twin._prefix, twin._ids = self._prefix.copy(), self._ids
        return twin

    def __deepcopy__(self, memo: object) -> "Context":
        return copy.copy(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a context belongs to one decoder in one process, so it cannot be pickled; keep its text")

    @property
    def nbytes(self) -> int:
        """The memory that its cache takes."""
        return self._prefix.cache.nbytes

    def feed(self, ids: Any, *, all_logits: bool = False) -> Array:
        """Appends tokens, and gives the float32 logits of the last, or with `all_logits` a row for each."""
        network = self._runner.network
        new_ids = _id_list(ids, network.vocabulary)
        if not new_ids:
            raise ValueError("there are no ids to feed")
        if len(self._ids) + len(new_ids) > network.max_length:
            raise ValueError(
                f"{len(new_ids)} more tokens would make {len(self) + len(new_ids)}, "
                f"and the model's context holds {network.max_length}"
            )
        extended = self._ids + new_ids
        with self._lock():
            logits = self._runner.logits([Request(self._prefix, extended, len(new_ids) if all_logits else 1)])
        self._ids = extended
        return logits if all_logits else logits[0]

    def truncate(self, n: int) -> None:
        """Keeps only the first `n` tokens."""
        n = whole_number("n", n, least=0)
        if n > len(self):
            raise ValueError(f"cannot keep {n} tokens of a context that has {len(self)}")
        with self._lock():
            self._prefix.rewind_for(self._ids, limit=n)
        self._ids = self._ids[:n]

    def _branch(self) -> Prefix:
        with self._lock():
            return self._prefix.copy()

    def _become(self, ids: list[int], prefix: Prefix | None) -> None:
        with self._lock():
            self._prefix, self._ids = prefix or self._prefix, ids


def _id_list(ids: Any, vocabulary: int) -> list[int]:
    """One token at a time is the usual case, and NumPy's checks would add 1% to it."""
    if type(ids) is list and len(ids) == 1 and type(ids[0]) is int and 0 <= ids[0] < vocabulary:
        return ids
    checked: list[int] = as_ids(ids, vocabulary).tolist()
    return checked
