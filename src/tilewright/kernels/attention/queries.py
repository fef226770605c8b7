"""The queries of a task, and the keys that each may see."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.dtypes import f32
from tilewright.ir import Pointer, Value, clamp, minimum
from tilewright.isa import Isa
from tilewright.kernels.attention.pages import PAGE, Rows, StoreRows, padded
from tilewright.kernels.attention.partials import LOG2_E, partial_elements

UNLIMITED = 1 << 60  # as a position, it sees every key; twice it, as a window, hides none


@dataclass(frozen=True)
class Queries:
    """The queries of consecutive tokens that share a head of keys. Row `token * group + head` is one of them."""

    rows: Pointer  # each of padded float32, scaled
    partials: Pointer  # one for each row
    tokens: Value
    group: Value
    size: Value
    value_size: Value
    position: Value  # of the first token, counted from the page's first key
    window: Value

    def row(self, index: Value) -> Pointer:
        return self.rows + index * padded(self.size)

    def partial(self, index: Value) -> Pointer:
        return self.partials + index * partial_elements(self.value_size)

    def load(self, isa: Isa, q: Pointer, token_stride: Value, head_stride: Value, scale: Value) -> None:
        """Fill the rows with floats."""
        fn = q.fn
        with fn.loop(self.group) as head:
            target = Rows(self.row(head), self._token_bytes)
            source = Rows(q.skip(head * head_stride), token_stride)
            StoreRows(isa, q.dtype, f32).call(fn, *target, *source, self.tokens, self.size, scale * LOG2_E)

    @property
    def _token_bytes(self) -> Value:
        return self.group * padded(self.size) * f32.size

    def from_key(self, key: Value) -> Queries:
        """The same queries, for the page that begins at this key."""
        return replace(self, position=self.position - key)

    def band(self, first: Value, tokens: Value) -> Queries:
        return replace(
            self,
            rows=self.row(first * self.group),
            partials=self.partial(first * self.group),
            tokens=minimum(tokens, self.tokens - first),
            position=self.position + first,
        )

    def visible(self, token: Value | int, keys: Value) -> tuple[Value, Value]:
        """The start and stop of what a token sees among the first `keys` keys."""
        stop = clamp(self.position + token + 1, 0, keys)
        return clamp(self.position + token + 1 - self.window, 0, stop), stop

    def reach(self, keys: Value, alignment: int = PAGE) -> tuple[Value, Value]:
        """The start, rounded down, and the stop of what any token sees among the first `keys` keys."""
        return self.visible(0, keys)[0] & -alignment, self.visible(self.tokens - 1, keys)[1]
