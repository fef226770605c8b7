"""What every architecture of decoder offers, and the parts that they share."""

from collections.abc import Iterator
from typing import Any, Protocol

import tilewright as tw
from tilewright.models.layers import Norm
from tilewright.models.weights import Weights

_HEAD = "lm_head"


class Network(Protocol):
    """A function from token ids to logits. A token's logits score every token as the one that comes next."""

    vocabulary: int
    max_length: int

    def new_cache(self) -> tw.nn.Cache: ...

    def logits(self, ids: Any, step: Any, rows: Any) -> Any:
        """Adds `ids` to the caches of `step`, and gives the logits of those at the indices `rows`.

        It is recorded by `tw.program`, so it may use nothing but tilewright's operations.
        """


def layers_of(weights: Weights, count: int, tensor: str) -> Iterator[Weights]:
    """The weights of each layer. A config that claims too many layers is refused before any is read."""
    last = weights.under(str(count - 1))
    if not last.has(tensor):
        raise ValueError(
            f"{weights.name}: the config calls for {count} layers, and {last.prefix + tensor!r} is missing"
        )
    return (weights.under(str(index)) for index in range(count))


def table_and_head(weights: Weights, table: str, vocabulary: int, norm: Norm, *, tied: bool) -> tuple[Any, tw.Packed]:
    """The tokens' embeddings, and the matrix that makes logits of `norm`'s output. If tied, they are one object.

    A checkpoint may hold a tied matrix under either name, or under both. If the two then differ, transformers
    ignores the tie, and so do we.
    """
    width = len(norm.weight)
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
