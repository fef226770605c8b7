"""What every architecture of decoder offers, and the parts that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import tilewright as tw
from tilewright.conversion import Norm
from tilewright.models.weights import Weights

Attend: TypeAlias = Callable[..., Any]  # of (q, k, v, layer, scale=None, window=None)

_HEAD = "lm_head"


class Network(ABC):
    """A function from token ids to logits. A token's logits score every token as the one that comes next.

    Its methods are recorded by `tw.program`, so they may use nothing but tilewright's operations.
    """

    width: int
    vocabulary: int
    max_length: int
    cache_shape: tuple[int, int, int]  # the layers, the heads of keys, and their size
    cache_type: Any
    norm: Norm  # the last one
    head: Any
    is_causal = True

    @abstractmethod
    def states(self, ids: Any, positions: Any, attend: Attend, rows: Any = None) -> Any:
        """The last norm's output, for every token or for those at the indices `rows`."""

    def predict(self, states: Any) -> Any:
        return tw.gemm(states, self.head)

    def new_cache(self) -> tw.nn.Cache:
        return tw.nn.Cache(*self.cache_shape, self.cache_type)

    def logits(self, ids: Any, step: Any, rows: Any) -> Any:
        """Adds `ids` to the caches of `step`, and gives the logits of those at the indices `rows`."""

        def attend(q: Any, k: Any, v: Any, layer: int, **options: Any) -> Any:
            return tw.nn.cached_attention(q, k, v, step, layer, **options)

        return self.predict(self.states(ids, step.positions, attend, rows))


def layers_of(weights: Weights, count: int, tensor: str) -> Iterator[Weights]:
    """The weights of each layer. A config that claims too many layers is refused before any is read."""
    last = weights.under(str(count - 1))
    if not last.has(tensor):
        raise ValueError(
            f"{weights.name}: the config calls for {count} layers, and {last.prefix + tensor!r} is missing"
        )
    return (weights.under(str(index)) for index in range(count))


def table_and_head(weights: Weights, table: str, vocabulary: int, norm: Norm, *, tied: bool) -> tuple[Any, Any]:
    """The tokens' embeddings, and the matrix that makes logits of `norm`'s output. If tied, they are one object.

    A checkpoint may hold a tied matrix under either name, or under both. If the two then differ, transformers
    ignores the tie, and so do we.
    """
    width = len(norm.weight)
    if not weights.with_head and weights.has(f"{table}.weight"):
        return weights.table(table, vocabulary, width), None
    present = [name for name in (table, _HEAD) if weights.has(f"{name}.weight")]
    if tied and present and (len(present) == 1 or weights.same(f"{table}.weight", f"{_HEAD}.weight")):
        head = weights.head(present[0], vocabulary, width, after=norm)
        return head, head
    return weights.table(table, vocabulary, width), weights.head(_HEAD, vocabulary, width, after=norm)


def split_heads(qkv: Any, heads: int, key_heads: int) -> tuple[Any, Any, Any]:
    """The queries, keys and values that one product gave side by side, each as (tokens, heads, size)."""
    all_heads = heads + 2 * key_heads
    x = qkv.reshape(-1, all_heads, qkv.shape[1] // all_heads)
    return x[:, :heads], x[:, heads : heads + key_heads], x[:, heads + key_heads :]


def join_heads(x: Any) -> Any:
    return x.reshape(-1, x.shape[1] * x.shape[2])
