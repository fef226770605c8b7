"""Attention's loops over pages and blocks, for any method and any source of keys."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from tilewright.dtypes import DType
from tilewright.ir import Pointer, Value, clamp, maximum, minimum, round_up
from tilewright.isa import Isa
from tilewright.kernels.attention.pages import PAGE
from tilewright.kernels.copy import Matrix

UNLIMITED = 1 << 60  # a window that hides no key


@dataclass(frozen=True)
class Mask:
    """Of some consecutive tokens, number `t` sees the keys from `start + t` to `stop + t`, where there are any."""

    tokens: Value
    keys: Value
    start: Value
    stop: Value

    def seen_by(self, token: Value | int) -> tuple[Value, Value]:
        return self._clamped(self.start + token), self._clamped(self.stop + token)

    def _clamped(self, key: Value) -> Value:
        return clamp(key, 0, self.keys)

    def reach(self, alignment: int) -> tuple[Value, Value]:
        """The start, rounded down, and the stop of what any token sees."""
        return self._clamped(self.start) & -alignment, self._clamped(self.stop + self.tokens - 1)

    @property
    def hides_any(self) -> Value:
        return (self.start + self.tokens > 1) | (self.stop < self.keys)

    @property
    def pages(self) -> tuple[Value, Value]:
        """Where the first and the last page in reach begin. Tokens that see nothing get one, which gives zeros."""
        start, stop = self.reach(PAGE)
        last = maximum(stop - 1, 0) & -PAGE
        return minimum(start, last), last

    def from_corner(self, token: Value | int, key: Value | int, **extents: Value) -> Self:
        return replace(self, start=self.start + token - key, stop=self.stop + token - key, **extents)


@dataclass(frozen=True)
class Bias:
    terms: Matrix  # (tokens, keys), for the first head
    head_stride: Value


@dataclass(frozen=True)
class Queries:
    """Consecutive tokens of one sequence, in the heads of one task. `q` and `out` are (tokens, heads) of dense rows."""

    q: Matrix
    scale: Value
    mask: Mask
    bias: Bias | None = None
    out: Matrix | None = None  # without it, the partials are left undivided


@dataclass(frozen=True, kw_only=True)
class Block(Queries):
    """Some of a span's queries, with their mask and their bias against one page."""

    first: Value  # its first token, counted from the span's
    reach: tuple[Value, Value]  # the start and stop of the page's keys that it works on
    is_first_page: Value  # of those that it sees
    is_last_page: Value


class Method(ABC):
    """The steps of attention in one arithmetic, and their scratch memory.

    It serves a span of up to `tokens` tokens in `group` heads, which share their keys.
    A block's steps come in the order below, against the page that was loaded last.
    """

    name: ClassVar[str]
    BLOCK: ClassVar[int]  # queries at a time
    TAKES_GROUPS: ClassVar[bool]  # or else `group` is 1
    KEY_ALIGNMENT: ClassVar[int]  # of the start of a block's reach

    def __init__(self, isa: Isa, scratch: Pointer, tokens: Value, group: Value, size: Value, value_size: Value) -> None:
        self.fn = scratch.fn
        self.isa = isa
        self.group = group
        self.size = size
        self.value_size = value_size
        self.scratch_bytes = self.fn.index(0)
        self._scratch = scratch
        self._reserve_all(tokens)

    def _reserve(self, dtype: DType, count: Value | int) -> Pointer:
        place = self._scratch.skip(self.scratch_bytes).view(dtype)
        self.scratch_bytes += round_up(self.fn.index(count) * dtype.size, 64)
        return place

    def _reserve_rows(self, dtype: DType, count: Value | int, width: Value | int) -> Matrix:
        return Matrix.dense(self._reserve(dtype, count * width), width * dtype.size)

    @abstractmethod
    def _reserve_all(self, tokens: Value) -> None: ...

    @staticmethod
    @abstractmethod
    def nanoseconds(pairs: Value, queries: Value, size: Value) -> Value:
        """Roughly what `queries` take that meet `pairs` keys between them."""

    @abstractmethod
    def load_page(self, k: Matrix, v: Matrix, count: Value, following: tuple[Matrix, Matrix]) -> None:
        """The `following` keys and values are likely to be the next."""

    @abstractmethod
    def load_queries(self, block: Block) -> None: ...

    @abstractmethod
    def score(self, block: Block) -> None: ...

    @abstractmethod
    def weigh(self, block: Block) -> None:
        """Mask the scores, find their tops, and make them into weights."""

    @abstractmethod
    def sum_values(self, block: Block) -> None: ...

    @abstractmethod
    def merge(self, block: Block) -> None:
        """Add this page's partials to the earlier pages'. After the last page, they become the block's results."""


def attend(method: Method, span: Queries, load_page: Callable[[Value, Value], None]) -> None:
    """`load_page(key, count)` readies the method for so many keys, from the start of a page on."""
    fn, mask = method.fn, span.mask
    block_tokens = maximum(method.BLOCK // method.group, 1)
    first_page, last_page = mask.pages
    _, stop = mask.reach(PAGE)
    with fn.loop(first_page, last_page + 1, PAGE) as key:
        keys = minimum(stop - key, PAGE)
        load_page(key, keys)
        with fn.loop(0, mask.tokens, block_tokens) as first:
            own = mask.from_corner(first, 0, tokens=minimum(mask.tokens - first, block_tokens))
            own_first, own_last = own.pages
            with fn.when((own_first <= key) & (key <= own_last)):
                in_page = own.from_corner(0, key, keys=keys)
                block = Block(
                    q=span.q.from_corner(first, 0),
                    scale=span.scale,
                    mask=in_page,
                    reach=in_page.reach(method.KEY_ALIGNMENT),
                    bias=span.bias and replace(span.bias, terms=span.bias.terms.from_corner(first, key)),
                    out=span.out and span.out.from_corner(first, 0),
                    first=first,
                    is_first_page=key == own_first,
                    is_last_page=key == own_last,
                )
                with fn.when(block.is_first_page):
                    method.load_queries(block)
                method.score(block)
                method.weigh(block)
                method.sum_values(block)
                method.merge(block)
