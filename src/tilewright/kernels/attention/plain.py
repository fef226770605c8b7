"""Attention over keys and values in plain arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i16, i64
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, clamp, maximum, minimum, round_up, select
from tilewright.kernels.attention.attend import Attend, Scratch, nanoseconds
from tilewright.kernels.attention.bands import Bias
from tilewright.kernels.attention.pages import PAGE, Page, Rows, page_elements
from tilewright.kernels.attention.partials import Divide, partial_elements
from tilewright.kernels.attention.queries import UNLIMITED, Queries
from tilewright.kernels.attention.shorts import ShortPage, short_page_bytes
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Scalar, Signature

# Queries in a task. Each task lays its pages out anew, which costs as much as about 4 of them.
_FEWEST_ROWS = 32
_MOST_ROWS = 512


@dataclass(frozen=True)
class _Sequence:
    first_token: Value
    queries: Value
    keys: Value


@dataclass(frozen=True)
class Attention(Kernel):
    """A task is one head of keys, and the blocks of queries that begin in one stretch of the tokens.

    A block is as long as a stretch, but counts from its sequence's start, so a short sequence is never cut.
    `window` is 0 where attention is not causal.
    """

    q: DType
    k: DType
    v: DType
    out: DType
    bias: DType | None
    ragged: bool
    inputs: DType  # of the two products: float32 or int16

    @property
    def signature(self) -> Signature:
        return (
            In("q", self.q, "batch tokens heads size", dense=True),
            In("k", self.k, "batch keys key_heads size", dense=True),
            In("v", self.v, "batch keys key_heads value_size", dense=True),
            *([In("bias", self.bias, "batch heads bias_queries bias_keys")] if self.bias else []),
            *([In("starts", i64, "bounds", dense=True)] if self.ragged else []),
            Out("out", self.out, "batch tokens heads value_size", dense=True),
            Scalar("scale", f32),
            Scalar("window", i64),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        pairs = self._survey(fn, args, machine) if self.ragged else args.tokens * args.keys
        cost = nanoseconds(args.batch * args.heads * pairs, args.batch * args.heads * args.tokens, args.size)
        group = args.heads // args.key_heads
        share = ceil_div(args.batch * args.tokens * args.heads, 4 * machine.threads_for(cost))
        rows = clamp(round_up(share, _FEWEST_ROWS), _FEWEST_ROWS, _MOST_ROWS)
        block = clamp(rows // group, 1, maximum(args.tokens, 1))
        stretches = ceil_div(args.tokens, block)
        return Job(
            tasks=args.batch * stretches * args.key_heads,
            nanoseconds=cost,
            scratch_bytes=self._scratch(args, group, block).bytes,
            values={"group": group, "block": block, "stretches": stretches},
        )

    def _survey(self, fn: Function, args: Arguments, machine: Machine) -> Value:
        """Count the pairs of a query and a key, and see that the bias covers the longest sequence."""
        pairs = Var(fn.index(0))
        longest = Var(fn.index(0))
        with fn.loop(args.bounds - 1) as i:
            length = args.starts.data[i + 1] - args.starts.data[i]
            pairs.value += length * length
            longest.value = maximum(longest.value, length)
        if self.bias:
            for extent in (args.bias_queries, args.bias_keys):
                message = "the bias covers {} tokens, but the longest sequence has {}"
                machine.require(extent.eq(1) | (extent >= longest.value), message, extent, longest.value)
        total: Value = pairs.value
        return total

    def _scratch(self, args: Arguments, group: Value, block: Value) -> Scratch:
        partials = block * group * partial_elements(args.value_size) * f32.size
        return Scratch(
            block * group, group, args.size, args.value_size, self._page_bytes(args.size, args.value_size) + partials
        )

    def _page_bytes(self, size: Value, value_size: Value) -> Value:
        if self.inputs is i16:
            return short_page_bytes(size, value_size)
        return page_elements(size, value_size) * f32.size

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        block = job.values["block"]
        rest, key_head = divmod(index, args.key_heads)
        item, stretch = divmod(rest, job.values["stretches"])
        start = stretch * block
        with self._sequences(fn, args, start, start + block) as sequence:
            first = round_up(maximum(start - sequence.first_token, 0), block)
            with fn.when(first < sequence.queries):
                self._block(fn, args, job, scratch, item, key_head, sequence, first)

    @contextmanager
    def _sequences(self, fn: Function, args: Arguments, start: Value, stop: Value) -> Iterator[_Sequence]:
        """Loop over the sequences that hold the tokens from `start` to `stop`."""
        if not self.ragged:
            yield _Sequence(fn.index(0), args.tokens, args.keys)
            return
        starts = args.starts.data
        sequences = args.bounds - 1
        with fn.loop(_count_below(starts, sequences, start + 1) - 1, _count_below(starts, sequences, stop)) as i:
            length = starts[i + 1] - starts[i]
            yield _Sequence(starts[i], length, length)

    def _block(
        self,
        fn: Function,
        args: Arguments,
        job: Job,
        scratch: Pointer,
        item: Value,
        key_head: Value,
        sequence: _Sequence,
        first: Value,
    ) -> None:
        group = job.values["group"]
        head = key_head * group
        token = sequence.first_token + first
        rows, workspace, own = self._scratch(args, group, job.values["block"]).parts(scratch)
        page = (ShortPage if self.inputs is i16 else Page)(own.view(self.inputs), args.size, args.value_size)
        causal = args.window > 0
        queries = Queries(
            rows=rows,
            partials=own.skip(self._page_bytes(args.size, args.value_size)),
            tokens=minimum(sequence.queries - first, job.values["block"]),
            group=group,
            size=args.size,
            value_size=args.value_size,
            position=select(causal, sequence.keys - sequence.queries + first, UNLIMITED),
            window=select(causal, args.window, 2 * UNLIMITED),
        )
        fill = queries.quantize if self.inputs is i16 else queries.load
        fill(self.isa, args.q.at(item, token, head), args.q.strides[1], args.q.strides[2], args.scale)

        start, stop = queries.reach(sequence.keys)
        with fn.loop(start, maximum(stop, start + 1), PAGE) as key:  # with no keys, an empty page gives the zeros
            keys = minimum(stop - key, PAGE)
            place = (item, sequence.first_token + key, key_head)
            k, v = (Rows(array.at(*place), array.strides[1]) for array in (args.k, args.v))
            page.store(self.isa, 0, k, v, keys)
            bias = Bias(args.bias.at(item, head, first, key), *args.bias.strides[1:]) if self.bias else None
            attend = Attend(self.isa, self.inputs, self.bias)
            attend(page.keys, page.keys, keys, key > start, workspace, queries.from_key(key), bias)

        out = (args.out.at(item, token, head), *args.out.strides[1:3])
        Divide(self.isa, self.out).call(fn, *out, queries.partials, queries.tokens, group, args.value_size)


def _count_below(ascending: Pointer, count: Value, limit: Value) -> Value:
    """How many of the first `count` elements are less than `limit`, by bisection."""
    fn = count.fn
    low = Var(fn.index(0))
    high = Var(count)
    with fn.forever() as leave:
        leave.when(low.value >= high.value)
        middle = (low.value + high.value) >> 1
        is_below = ascending[middle] < limit
        low.value = select(is_below, middle + 1, low.value)
        high.value = select(is_below, high.value, middle)
    return low.value
