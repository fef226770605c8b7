"""Attention over plain arrays, whose tokens may be several sequences end to end."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i64
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, clamp, maximum, minimum, round_up, select
from tilewright.kernels.attention.driver import Bias, Mask, Method, Queries, attend
from tilewright.kernels.attention.pages import PAGE
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Scalar, Signature, Tensor
from tilewright.runtime.tasks import TASKS_PER_THREAD, Split, cut_into_tasks, units_of

_MOST_QUERIES = 528  # in a span, and whole blocks. Each span lays its pages out anew, which costs as much as 4 to 12


@dataclass(frozen=True)
class Attention(Kernel):
    """A unit of work is one head, or one group of them, in the spans that begin in one stretch of the tokens.

    A span is as long as a stretch, but counts from its sequence's start, so a short sequence is never cut. A stretch
    is no longer than the sequences need, so the next head finds the same rows still in the CPU's cache.
    """

    method: type[Method]
    q: DType
    k: DType
    v: DType
    out: DType
    bias: DType | None
    ragged: bool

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
            Scalar("before", i64),  # how many keys a query sees before its own
            Scalar("after", i64),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        pairs, longest = self._survey(fn, args, machine)
        heads, block = args.batch * args.heads, self.method.BLOCK
        cost = self.method.nanoseconds(heads * pairs, heads * args.tokens, args.size)
        sharing = args.heads // args.key_heads
        group = self._group(sharing)
        share = ceil_div(heads * args.tokens, TASKS_PER_THREAD * machine.threads_for(cost))
        span = maximum(clamp(round_up(minimum(share, longest * group), block), block, _MOST_QUERIES) // group, 1)
        method = self.method(self.isa, Pointer.at(fn.index(0)), span, group, args.size, args.value_size)
        grid = (args.batch, Split(args.tokens, span), args.heads // group)
        return cut_into_tasks(machine, grid, cost, method.scratch_bytes, span=span, sharing=sharing)

    def _group(self, sharing: Value) -> Value:
        """Of the heads that share their keys, how many go together."""
        return sharing if self.method.TAKES_GROUPS else sharing.fn.index(1)

    def _survey(self, fn: Function, args: Arguments, machine: Machine) -> tuple[Value, Value]:
        """The pairs of a query and a key in one head, and the most queries of a sequence."""
        widest = args.before + args.after + self.method.BLOCK
        if not self.ragged:
            return args.tokens * minimum(args.keys, widest), args.tokens
        pairs = Var(fn.index(0))
        longest = Var(fn.index(0))
        with fn.loop(args.bounds - 1) as i:
            length = args.starts.data[i + 1] - args.starts.data[i]
            pairs.value += length * minimum(length, widest)
            longest.value = maximum(longest.value, length)
        if self.bias:
            for extent in (args.bias_queries, args.bias_keys):
                message = "the bias covers {} tokens, but the longest sequence has {}"
                machine.require((extent == 1) | (extent >= longest.value), message, extent, longest.value)
        return pairs.value, longest.value

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        length, sharing = job.values["span"], job.values["sharing"]
        group = self._group(sharing)
        method = self.method(self.isa, scratch, length, group, args.size, args.value_size)
        with (
            units_of(job, index) as (item, stretch, number),
            self._sequences(fn, args, stretch.start, stretch.stop) as (origin, tokens, keys),
        ):
            head = number * group
            first = round_up(maximum(stretch.start - origin, 0), length)
            position = keys - tokens + first
            mask = Mask(minimum(tokens - first, length), keys, position - args.before, position + args.after + 1)

            def rows(array: Tensor, token: Value, head: Value) -> Matrix:
                return Matrix(array.at(item, origin + token, head), *array.strides[1:3])

            def page(key: Value, head: Value) -> tuple[Matrix, Matrix]:
                return rows(args.k, key, head // sharing), rows(args.v, key, head // sharing)

            def load_page(key: Value, count: Value) -> None:
                first_page, last_page = mask.pages
                is_last = key == last_page
                following = page(select(is_last, first_page, key + PAGE), select(is_last, head + group, head))
                method.load_page(*page(key, head), count, following)

            with fn.when(first < tokens):
                bias = Bias(Matrix.within(args.bias, item, head, first, 0), args.bias.strides[1]) if self.bias else None
                span = Queries(rows(args.q, first, head), args.scale, mask, bias, rows(args.out, first, head))
                attend(method, span, load_page)

    @contextmanager
    def _sequences(self, fn: Function, args: Arguments, start: Value, stop: Value) -> Iterator[tuple[Value, ...]]:
        """The first token, the queries and the keys of each sequence that has tokens from `start` to `stop`."""
        if not self.ragged:
            yield fn.index(0), args.tokens, args.keys
            return
        starts = args.starts.data
        sequences = args.bounds - 1
        with fn.loop(_count_below(starts, sequences, start + 1) - 1, _count_below(starts, sequences, stop)) as i:
            length = starts[i + 1] - starts[i]
            yield starts[i], length, length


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
