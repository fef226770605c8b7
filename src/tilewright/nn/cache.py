"""The keys and values of a sequence's earlier tokens, and the way that new ones join them."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from tilewright.calls import Bindable, Composite, Source, View
from tilewright.calls.arrays import element_type
from tilewright.calls.checks import as_integer
from tilewright.dtypes import Array, f16, f32
from tilewright.forks import LockPerProcess
from tilewright.ir import ceil_div, round_up
from tilewright.kernels.attention.cached import INCOMPLETE, STORED, Header, Segment, Span
from tilewright.kernels.attention.pages import LANES, PAGE, page_elements
from tilewright.ops.slabs import streamed_zeros

_IS_OPEN = Header._fields.index("is_open")
_MOST_NEW_TOKENS = 1 << 24  # pages come one by one, so a count that is a mistake would be slow to run out of memory


class _Pages:
    """The pages of every layer and head, for 128 positions. They never move."""

    def __init__(self, layers: int, heads: int, size: int, dtype: np.dtype[Any]) -> None:
        page_bytes = layers * heads * page_elements(size, size) * dtype.itemsize
        exponents = layers * heads * 2 * PAGE if dtype == np.float16 else 0
        memory = streamed_zeros(page_bytes + exponents)
        self.data = memory[:page_bytes].view(dtype)
        self.exponents = memory[page_bytes:].view(np.int8)
        self.addresses = (self.data.ctypes.data, self.exponents.ctypes.data)


class Cache:
    """One sequence's keys and values, for `layers` layers of `heads` heads of `size` values each.

    It starts empty, and takes memory for 128 tokens at a time. `extending` adds tokens, and `len` counts them.
    `dtype` is float16 or float32. Both have float32's range: a key or value that needs it gets an exponent of its own.
    """

    def __init__(self, layers: int, heads: int, size: int, dtype: DTypeLike = np.float16) -> None:
        self._shape = (as_integer(layers, "layers", 1), as_integer(heads, "heads", 1), as_integer(size, "size", 1))
        self._element = np.empty(0, element_type(np.dtype(dtype), "dtype", (f16, f32)).numpy)
        self._gaps: dict[int, int] = {}  # for each layer that a step left out, the first token that it lacks
        self._length = 0
        self._pages: list[_Pages] = []
        self._shared = 0  # how many of the first pages another cache may have too
        self._lock = LockPerProcess()
        self._header: array[int] | None = None  # the latest step's, which has the cache to itself while it is open

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<Cache{self._shape} of {self._length} tokens>"

    @property
    def nbytes(self) -> int:
        return sum(pages.data.nbytes + pages.exponents.nbytes for pages in self._pages)

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        length = as_integer(length, "length", least=0)
        with self._lock():
            self._require_idle()
            if length > self._length:
                raise ValueError(f"a cache of {self._length} tokens cannot be truncated to {length}")
            self._set_length(length)

    def __copy__(self) -> Cache:
        """The two share their pages. Whichever is to write to a shared page copies it first."""
        twin = Cache(*self._shape, self._element.dtype)
        with self._lock():
            self._require_idle()
            twin._shared = self._shared = len(self._pages)
            twin._pages, twin._length, twin._gaps = self._pages.copy(), self._length, self._gaps.copy()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        with self._lock():
            self._require_idle()
            return {
                "shape": self._shape,
                "dtype": self._element.dtype.name,
                "length": self._length,
                "gaps": self._gaps,
                "pages": [pages.data for pages in self._pages],
                "exponents": [pages.exponents for pages in self._pages],
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases stored only the shape, the length and the pages."""
        layers, heads, size = state["shape"]
        Cache.__init__(self, layers, heads, size, state.get("dtype", np.float16))
        self._make_room(state["length"])
        for pages, data in zip(self._pages, state["pages"], strict=True):
            pages.data[...] = data
        for pages, exponents in zip(self._pages, state.get("exponents", ()), strict=False):
            pages.exponents[...] = exponents
        self._gaps.update(state.get("gaps", {}))
        self._length = state["length"]

    def _require_idle(self) -> None:
        if self._header and self._header[_IS_OPEN]:
            raise ValueError("the cache is being extended: it is given twice, or an `extending` block has it")

    def _make_room(self, length: int) -> None:
        if length > self._length and (last := self._length // PAGE) < self._shared:
            self._pages[last:] = [self._copy_of(pages) for pages in self._pages[last : last + 1]]
            self._shared = last
        while len(self._pages) * PAGE < length:
            self._pages.append(_Pages(*self._shape, self._element.dtype))

    def _copy_of(self, pages: _Pages) -> _Pages:
        twin = _Pages(*self._shape, self._element.dtype)
        twin.data[...], twin.exponents[...] = pages.data, pages.exponents
        return twin

    def _set_length(self, length: int) -> None:
        self._length = length
        self._gaps = {layer: token for layer, token in self._gaps.items() if token < length}
        del self._pages[ceil_div(length, PAGE) :]


def bytes_of_a_page(cache: Cache) -> int:
    """What it takes for each `PAGE` tokens."""
    empty = Cache(*cache._shape, cache._element.dtype)
    empty._make_room(1)
    return empty.nbytes


@dataclass(frozen=True)
class StepTables(Composite):
    """A step, as a lowering or a program that is being recorded sees it."""

    positions: View
    lengths: View
    header: View
    spans: View
    segments: View
    pages: View
    partials: View  # empty: it has a row for each of the spans' partials, and the caches' type


class Step(Bindable):
    """New tokens on their way into some caches. They lie end to end, in the caches' order.

    `positions` has each token's position in its own sequence, and `lengths` the number of tokens for each cache.
    """

    def __init__(self, header: array[int], caches: list[Cache], counts: list[int]) -> None:
        positions: list[int] = []
        spans: list[int] = []  # the fields of each `Span`, end to end
        segments: list[int] = []  # and of each `Segment`
        span_count = segment_count = partial_count = 0
        is_short = sum(counts) <= LANES
        self._held: list[_Pages] = []  # the addresses stay good for as long as anyone has the step
        for cache, count in zip(caches, counts, strict=True):
            for start, stop in _spans(cache._length, cache._length + count):
                cuts = [*range(0, stop, PAGE), stop] if count == 1 or is_short else [0, stop]
                spans += Span(len(positions), stop - start, start, len(self._held), partial_count, len(cuts) - 1)
                for keys in pairwise(cuts):
                    segments += Segment(span_count, *keys)
                span_count += 1
                segment_count += len(cuts) - 1
                partial_count += (len(cuts) - 1) * (stop - start) if len(cuts) > 2 else 0
                positions += range(start, stop)
            self._held += cache._pages
        self.positions = _table(positions, len(positions))
        self.lengths = _table(counts, len(counts))
        self._header: Array = np.ndarray(len(header), np.int64, header)
        self._spans = _table(spans, span_count, len(Span._fields))
        self._segments = _table(segments, segment_count, len(Segment._fields))
        self._pages = _table([address for pages in self._held for address in pages.addresses], len(self._held), 2)
        self._partials = np.empty((partial_count, 0), caches[0]._element.dtype)

    def _bind(self, source: Source) -> StepTables:
        names = ("positions", "lengths", "_header", "_spans", "_segments", "_pages", "_partials")
        return StepTables(*(source.attribute(name).array() for name in names))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a step holds the addresses of its caches, so it cannot be copied or pickled")


def _spans(start: int, stop: int) -> Iterable[tuple[int, int]]:
    """Cut positions where a page's panels meet."""
    return pairwise([start, *range(round_up(start + 1, LANES), stop, LANES), stop]) if start < stop else ()


def _table(numbers: list[int], *shape: int) -> Array:
    """Read-only, by one call of NumPy: between two tokens all its code has left the CPU's caches."""
    return np.ndarray(shape, np.int64, array("q", numbers).tobytes())


@contextmanager
def extending(caches: Iterable[Cache], counts: Iterable[int]) -> Iterator[Step]:
    """Make room in each cache for its count of new tokens, and give the `step` that `cached_attention` takes.

    The tokens are kept if the block ends normally. After an exception, every cache is as it was.
    """
    caches, counts = _checked(caches, counts)
    header = array("q", Header(1, *caches[0]._shape) + (0,) * caches[0]._shape[0])
    before: dict[Cache, int] = {}
    try:
        for cache in caches:
            with cache._lock():
                cache._require_idle()
                before[cache] = cache._length
                cache._header = header
        for cache, count in zip(caches, counts, strict=True):
            cache._make_room(cache._length + count)
            for layer in cache._gaps if count else ():
                header[len(Header._fields) + layer] = INCOMPLETE
        yield Step(header, caches, counts)
        states = header[len(Header._fields) :]
        left_out = [layer for layer, state in enumerate(states) if state != STORED] if min(states) < STORED else ()
        for cache, count in zip(caches, counts, strict=True):
            for layer in left_out if count else ():
                cache._gaps.setdefault(layer, cache._length)
            cache._length += count
    except BaseException:
        for cache, length in before.items():
            cache._set_length(length)
        raise
    finally:
        header[_IS_OPEN] = 0  # one store frees every cache, so Ctrl-C cannot come between two


def _checked(caches: Iterable[Cache], counts: Iterable[int]) -> tuple[list[Cache], list[int]]:
    if not hasattr(caches, "__iter__") or not hasattr(counts, "__iter__"):
        raise TypeError("extending takes a list of caches and a list of counts, as in extending([cache], [3])")
    caches = list(caches)
    counts = [as_integer(count, "a count", least=0) for count in counts]
    if not caches or len(caches) != len(counts):
        raise ValueError(f"extending needs caches and a count for each, not {len(caches)} and {len(counts)}")
    if sum(counts) > _MOST_NEW_TOKENS:
        raise ValueError(f"the counts add up to {sum(counts)}; a step takes at most {_MOST_NEW_TOKENS} tokens")
    for cache in caches:
        if not isinstance(cache, Cache):
            raise TypeError(f"only a Cache can be extended, not {type(cache).__name__}")
        if cache._shape != caches[0]._shape:
            raise ValueError(f"the caches' layers, heads and size differ: {caches[0]._shape} and {cache._shape}")
        if cache._element.dtype != caches[0]._element.dtype:
            raise ValueError(f"the caches' types differ: {caches[0]._element.dtype} and {cache._element.dtype}")
    return caches, counts
