"""Attention over a cache, in two launches: store the new keys and values, and attend.

The work comes as tables. A *span* is up to 16 new tokens of one sequence, whose keys lie in one panel of a page.
A *segment* is a span and some of its pages. Most spans are one segment. A lone token, or a span of a short step, has
a segment for each page, so that many threads can share it. The thread that finishes last merges their partials.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tilewright.dtypes import UNSIGNED, DType, f16, f32, i8, i64
from tilewright.ir import Function, Pointer, Value, Var, maximum, minimum
from tilewright.kernels.attention.driver import Mask, Queries, attend
from tilewright.kernels.attention.floats import Floats
from tilewright.kernels.attention.pages import LANES, PAGE, Page, dense_rows, padded, page_elements, store_rows
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, In, InOut, Job, Kernel, Machine, Out, Scalar, Signature, Tensor
from tilewright.runtime.tasks import cut_into_tasks, units_of

Number = TypeVar("Number", int, Value)


STORED, INCOMPLETE = 1, -1


class Header(NamedTuple, Generic[Number]):
    """A word for each layer follows it: `INCOMPLETE` if an earlier step left it out, or else 0 until it is `STORED`."""

    is_open: Number
    layers: Number
    heads: Number
    size: Number


class Span(NamedTuple, Generic[Number]):
    token: Number  # the first, among the tokens of all the sequences
    tokens: Number
    position: Number  # of the first, in its sequence
    first_page: Number  # where its sequence begins in the table of pages
    first_partial: Number  # if it has several segments, each has a partial for each token
    segments: Number


class Segment(NamedTuple, Generic[Number]):
    span: Number
    start: Number  # a key's position, at the start of a page
    stop: Number


_SPANS = In("spans", i64, "span_count span_fields", dense=True)
_PAGES = In("pages", i64, "page_count 2", dense=True)  # addresses of (layers, heads) pages, and of their exponents


def _span(args: Arguments, index: Value) -> Span[Value]:
    return Span(*(args.spans.at(index)[field] for field in range(len(Span._fields))))


def _segment(args: Arguments, index: Value) -> Segment[Value]:
    return Segment(*(args.segments.at(index)[field] for field in range(len(Segment._fields))))


def _page(args: Arguments, dtype: DType, span: Span[Value], position: Value, key_head: Value) -> Page:
    addresses = args.pages.at(span.first_page + position // PAGE)
    number = args.layer * args.key_heads + key_head
    keys = Pointer.at(addresses[0], dtype) + number * page_elements(args.size, args.size)
    exponents = Pointer.at(addresses[1], i8) + number * (2 * PAGE) if dtype is f16 else None
    return Page(keys, args.size, args.size, exponents)


def _rows(array: Tensor, token: Value, head: Value) -> Matrix:
    return Matrix(array.at(token, head), *array.strides[:2])


@dataclass(frozen=True)
class Append(Kernel):
    """Write the new keys and values to their pages. It is the first launch, so it checks that the cache fits."""

    cache: DType
    k: DType
    v: DType

    @property
    def signature(self) -> Signature:
        return (
            In("k", self.k, "tokens key_heads size", dense=True),
            In("v", self.v, "tokens key_heads size", dense=True),
            InOut("header", i64, "header_fields", dense=True),
            _SPANS,
            _PAGES,
            Scalar("layer", i64),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        header = Header(*(args.header.data[field] for field in range(len(Header._fields))))
        machine.require(header.is_open != 0, "the step is over: use it inside its `with extending(...)` block")
        is_a_layer = (args.layer >= 0) & (args.layer < header.layers)
        machine.require(is_a_layer, "there is no layer {} in a cache of {} layers", args.layer, header.layers)
        fits = (args.key_heads == header.heads) & (args.size == header.size)
        message = "k and v have {} heads of size {}, but the cache has {} of size {}"
        machine.require(fits, message, args.key_heads, args.size, header.heads, header.size)
        state = args.header.data + len(Header._fields) + args.layer
        machine.require(state[0] != INCOMPLETE, "layer {} lacks tokens: an earlier step left it out", args.layer)
        state[0] = STORED
        cost = args.span_count * args.key_heads * args.size * 8
        return cut_into_tasks(machine, (args.span_count, args.key_heads), cost, LANES * padded(args.size) * f32.size)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        bits = UNSIGNED[self.cache.bits]
        with units_of(job, index) as (number, key_head):
            span = _span(args, number)
            page, slot = _page(args, self.cache, span, span.position, key_head), span.position % PAGE
            k, v = (_rows(array, span.token, key_head) for array in (args.k, args.v))
            fitted = dense_rows(scratch.view(self.cache), args.size)
            store_rows(
                self.isa, fitted, k, span.tokens, args.size, exponents=page.exponents_from(slot, of_values=False)
            )
            # Plain stores to a panel, unlike a transposition into it, need not wait for its lines to come from memory.
            panel = page.keys + (slot & -LANES) * padded(args.size)
            with fn.loop(span.tokens) as token:
                key, lane = fitted.at(token).view(bits), (panel + slot % LANES + token).view(bits)
                with fn.loop(0, args.size, LANES) as start:
                    for i in range(LANES):
                        (lane + start * LANES)[i * LANES] = (key + start)[i]
            values, exponents = page.values.from_corner(slot, 0), page.exponents_from(slot, of_values=True)
            store_rows(self.isa, values, v, span.tokens, args.size, exponents=exponents)


@dataclass(frozen=True)
class CachedAttention(Kernel):
    """A task is one segment and one head of keys, so each key is read once for its whole group of queries."""

    cache: DType
    q: DType
    out: DType

    @property
    def signature(self) -> Signature:
        return (
            In("q", self.q, "tokens heads size", dense=True),
            _SPANS,
            In("segments", i64, "segment_count segment_fields", dense=True),
            _PAGES,
            InOut("partials", f32, "key_heads partial_count group width", dense=True),
            InOut("unfinished", i64, "span_count key_heads", dense=True),  # how many of a span's segments
            Out("out", self.out, "tokens heads size", dense=True),
            Scalar("layer", i64),
            Scalar("scale", f32),
            Scalar("before", i64),  # how many keys a query sees before its own
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        with fn.loop(args.span_count) as number, fn.loop(args.key_heads) as key_head:
            args.unfinished.at(number, key_head).store(_span(args, number).segments)
        pairs = Var(fn.index(0))
        with fn.loop(args.segment_count) as number:
            segment = _segment(args, number)
            rows = maximum(_span(args, segment.span).tokens * args.group, 8)  # fewer wait for the memory
            pairs.value += rows * minimum(segment.stop - segment.start, args.before + 1)
        return Job(
            tasks=args.segment_count * args.key_heads,
            nanoseconds=Floats.nanoseconds(pairs.value * args.key_heads, args.tokens * args.heads, args.size),
            scratch_bytes=self._method(args, Pointer.at(fn.index(0))).scratch_bytes,
        )

    def _method(self, args: Arguments, scratch: Pointer) -> Floats:
        return Floats(self.isa, scratch, minimum(args.tokens, LANES), args.group, args.size, args.size)

    def _first_page(self, args: Arguments, task: Value) -> Page:
        number, key_head = divmod(task, args.key_heads)
        segment = _segment(args, number)
        return _page(args, self.cache, _span(args, segment.span), segment.start, key_head)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        number, key_head = divmod(index, args.key_heads)
        segment = _segment(args, number)
        span = _span(args, segment.span)
        method = self._method(args, scratch)
        is_shared = span.segments > 1

        def partials_of(page: Value | int) -> Pointer:
            return args.partials.at(key_head, span.first_partial + page * span.tokens)  # type: ignore[no-any-return]

        method.partials = Pointer.select(is_shared, partials_of(segment.start // PAGE), method.partials)
        next_tasks_page = self._first_page(args, minimum(index + 1, args.segment_count * args.key_heads - 1))

        def load_page(key: Value, _count: Value) -> None:
            position = segment.start + key
            following = _page(args, self.cache, span, minimum(position + PAGE, segment.stop - 1), key_head)
            ahead = Pointer.select(position + PAGE < segment.stop, following.keys, next_tasks_page.keys)
            method.page = _page(args, self.cache, span, position, key_head)
            method.ahead = Page(ahead, args.size, args.size)
            if method.page.exponents:  # they are first read after the scores are made
                for line in range(0, 2 * PAGE, 64):
                    method.page.exponents.skip(line).prefetch()

        position = span.position - segment.start
        mask = Mask(span.tokens, segment.stop - segment.start, position - args.before, position + 1)
        attend(method, Queries(_rows(args.q, span.token, key_head * args.group), args.scale, mask), load_page)

        with fn.when(args.unfinished.at(segment.span, key_head).atomic("add", -1) == 1):
            with fn.loop(1, span.segments) as later:
                method.add(partials_of(0), partials_of(later), span.tokens * args.group)
            partials = Pointer.select(is_shared, partials_of(0), method.partials)
            method.divide(_rows(args.out, span.token, key_head * args.group), partials, span.tokens)
