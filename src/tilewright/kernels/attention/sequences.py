"""The base of the kernels for attention over plain arrays, whose tokens may be several sequences end to end."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i64
from tilewright.ir import Function, Pointer, Value, Var, maximum, minimum, round_up, select
from tilewright.kernels.attention.queries import UNLIMITED
from tilewright.runtime import Arguments, In, Kernel, Machine, Out, Scalar, Signature


@dataclass(frozen=True)
class Block:
    """Some consecutive queries of one sequence."""

    first_key: Value  # among all the tokens
    keys: Value
    first: Value  # the first query, counted from the sequence's start
    tokens: Value
    position: Value  # of the first query, counted from the first key
    window: Value

    @property
    def first_token(self) -> Value:
        return self.first_key + self.first


@dataclass(frozen=True)
class SequenceKernel(Kernel):
    """A task takes the blocks of queries that begin in one stretch of the tokens.

    A block is as long as a stretch, but counts from its sequence's start, so a short sequence is never cut.
    `window` is 0 where attention is not causal.
    """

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
            Scalar("window", i64),
        )

    def survey(self, fn: Function, args: Arguments, machine: Machine) -> tuple[Value, Value]:
        """The pairs of a query and a key in one head, and the most keys of a sequence, which the bias must cover."""
        if not self.ragged:
            return args.tokens * args.keys, args.keys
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
        return pairs.value, longest.value

    @contextmanager
    def blocks(self, fn: Function, args: Arguments, start: Value, length: Value) -> Iterator[Block]:
        """A loop over the blocks that begin in the `length` tokens from `start` on."""
        causal = args.window > 0
        with self._sequences(fn, args, start, start + length) as (first_key, queries, keys):
            first = round_up(maximum(start - first_key, 0), length)
            with fn.when(first < queries):
                yield Block(
                    first_key=first_key,
                    keys=keys,
                    first=first,
                    tokens=minimum(queries - first, length),
                    position=select(causal, keys - queries + first, UNLIMITED),
                    window=select(causal, args.window, 2 * UNLIMITED),
                )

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
