"""A stable sort of (rank, place) pairs, highest rank first, that stops once the first few are settled.

It is a radix sort that starts from the leading digit. A *segment* is a stretch of the pairs that belongs where it
is, but is not yet in order. The leftmost segment is always next:

    sorted   [ settled |                                   ]
    pending  [         | segment | segment |    segment    ]
                       ^ start   ^ stop          ^ wanted: a segment that starts past this is never looked at

A short segment is settled by counting, for each pair, those that go before it, which vectors do with no branch.
One that is already in order, or in reverse order, is copied. Any other is split into new segments.
"""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType, i64, u64
from tilewright.ir import Function, Pointer, Value, Var, clamp, maximum, minimum, round_up, select
from tilewright.runtime import Subroutine

_MOST_DIGIT_BITS = 11  # the counts of 2048 buckets leave most of L1 to the pairs
_LEAST_DIGIT_BITS = 5
_SHORT_VECTORS = 8  # counting takes a step for each vector and each pair: up to here, that beats a split
PADDING = 64  # elements after an array's end that may be read, so that loads need no masks


@dataclass(frozen=True)
class Pairs:
    """Ranks, and the places in their line that they came from, as two arrays."""

    ranks: Pointer
    places: Pointer

    @classmethod
    def within(cls, memory: Pointer, rank_type: DType, capacity: Value) -> "Pairs":
        places = memory.view(i64)
        return cls((places + round_up(capacity + PADDING, 64)).view(rank_type), places)

    @staticmethod
    def bytes_for(rank_type: DType, capacity: Value) -> Value:
        return round_up(capacity + PADDING, 64) * (i64.size + rank_type.size)

    def __add__(self, count: Value) -> "Pairs":
        return Pairs(self.ranks + count, self.places + count)

    def __getitem__(self, index: Value) -> tuple[Value, Value]:
        return self.ranks[index], self.places[index]

    def __setitem__(self, index: Value, pair: tuple[Value, Value]) -> None:
        self.ranks[index], self.places[index] = pair


@dataclass(frozen=True)
class Sort(Subroutine):
    """Puts the best `wanted` of the `count` pending pairs at the start of `result`, in order.

    All else in both is overwritten. `workspace` has `WORKSPACE_BYTES`.
    """

    rank_type: DType
    WORKSPACE_BYTES = i64.size << _MOST_DIGIT_BITS

    @property
    def lanes(self) -> int:
        return self.isa.lanes(self.rank_type)

    @property
    def _counted_together(self) -> int:
        return 2 * self.lanes  # two registers, so that no count waits for the last

    def emit(
        self, fn: Function, pending: Pairs, result: Pairs, count: Value, wanted: Value, workspace: Pointer
    ) -> None:
        pending, result = (Pairs(x.ranks.view(self.rank_type), x.places.view(i64)) for x in (pending, result))
        workspace = workspace.view(i64)
        # Until a segment is settled, its part of the result is free. Its first place there holds its length.
        result.places[0] = count
        start = Var(fn.index(0))
        with fn.forever() as leave:
            leave.when(start.value >= wanted)
            source = pending + start.value
            target = result + start.value
            length = target.places[0]
            with fn.branch(length <= _SHORT_VECTORS * self.lanes) as (short, long):
                with short:
                    self._settle_by_counting(source, target, length, workspace.view(self.rank_type))
                    start.value += length
                with long:
                    start.value += self._settle_or_split(source, target, length, workspace)

    def _settle_by_counting(self, source: Pairs, target: Pairs, length: Value, positions: Pointer) -> None:
        """A pair's position is the count of those that outrank it, and of its equals that came earlier."""
        fn = length.fn
        lanes = self._counted_together
        lane_numbers = fn.const(self.rank_type, range(lanes))
        with fn.loop(0, length, lanes) as first:
            ranks = (source.ranks + first).load(lanes)
            stop = minimum(first + lanes, length)
            ahead = Var(fn.const(self.rank_type, 0, lanes))

            def count(is_ahead: Value) -> None:
                ahead.value += is_ahead.to(self.rank_type)

            with fn.loop(0, first) as earlier:
                count(source.ranks[earlier] >= ranks)
            with fn.loop(first, stop) as among:
                is_earlier = (among - first).to(self.rank_type) < lane_numbers
                rank = source.ranks[among]
                count((rank > ranks) | ((rank == ranks) & is_earlier))
            with fn.loop(stop, length) as later:
                count(source.ranks[later] > ranks)
            (positions + first).store(ahead.value)
        with fn.loop(length) as i:
            target[positions[i].to(i64)] = source[i]

    def _settle_or_split(self, source: Pairs, target: Pairs, length: Value, buckets: Pointer) -> Value:
        """Gives the count of pairs that it has settled: all, or none."""
        fn = length.fn
        survey = _survey(source.ranks, length, self.lanes)
        with fn.when(~survey.rises):
            self._copy(target, source, length)
        with fn.when(survey.rises & ~survey.falls):
            _reverse(source, target, length)
        is_mixed = survey.rises & survey.falls
        with fn.when(is_mixed):
            digits = _Digits.between(survey.lowest, survey.highest, length)
            _distribute(source, target, length, digits, buckets)
            self._copy(source, target, length)
            self._mark_segments(target.places, buckets, digits.count)
        return select(is_mixed, 0, length)

    def _copy(self, target: Pairs, source: Pairs, length: Value) -> None:
        for i, count in length.fn.sweep(length, self.lanes):
            (target.ranks + i).store((source.ranks + i).load(self.lanes), count)
            (target.places + i).store((source.places + i).load(self.lanes), count)

    def _mark_segments(self, lengths: Pointer, bucket_stops: Pointer, buckets: Value) -> None:
        """Writes each new segment's length at its start. Small buckets are joined. The last is never empty."""
        fn = buckets.fn
        start = Var(fn.index(0))
        previous_stop = Var(fn.index(0))
        with fn.loop(buckets) as bucket:
            stop = bucket_stops[bucket]
            is_full = stop - start.value > self._counted_together
            start.value = select(is_full, previous_stop.value, start.value)
            lengths[start.value] = stop - start.value
            previous_stop.value = stop


@dataclass(frozen=True)
class _Survey:
    lowest: Value
    highest: Value
    rises: Value  # some rank is below the next
    falls: Value  # some rank is above the next


def _survey(ranks: Pointer, length: Value, lanes: int) -> _Survey:
    """Of more ranks than a vector holds."""
    fn = length.fn
    lowest = Var(ranks.load(lanes))
    highest = Var(ranks.load(lanes))
    rises = Var(fn.const(ranks.dtype, 0, lanes))
    falls = Var(fn.const(ranks.dtype, 0, lanes))
    with fn.loop(0, length - 1, lanes) as position:
        i = minimum(position, length - 1 - lanes)
        these = (ranks + i).load(lanes)
        following = (ranks + i + 1).load(lanes)
        lowest.value = minimum(lowest.value, following)
        highest.value = maximum(highest.value, following)
        rises.value = select(these < following, -1, rises.value)
        falls.value = select(these > following, -1, falls.value)
    return _Survey(
        lowest.value.reduce("min"),
        highest.value.reduce("max"),
        rises.value.reduce("or") != 0,
        falls.value.reduce("or") != 0,
    )


@dataclass(frozen=True)
class _Digits:
    """A rank's digit is the leading bits of its distance below the highest. Each digit has a bucket."""

    highest: Value
    shift: Value
    count: Value

    @classmethod
    def between(cls, lowest: Value, highest: Value, length: Value) -> "_Digits":
        spread = _distance(highest, lowest)
        bits = clamp(_bit_length(length) - 2, _LEAST_DIGIT_BITS, _MOST_DIGIT_BITS)  # a few pairs to a bucket
        shift = maximum(_bit_length(spread) - bits, 0).view(u64)
        return cls(highest, shift, (spread >> shift).view(i64) + 1)

    def of(self, rank: Value) -> Value:
        return (_distance(self.highest, rank) >> self.shift).view(i64)


def _distance(higher: Value, lower: Value) -> Value:
    """The difference may wrap around as a signed number, but is right as an unsigned one."""
    return (higher - lower).view(UNSIGNED[higher.dtype.bits]).to(u64)


def _bit_length(number: Value) -> Value:
    return 64 - number.leading_zeros().view(i64)


def _distribute(source: Pairs, target: Pairs, length: Value, digits: _Digits, buckets: Pointer) -> None:
    """A counting sort by digit. `buckets` holds each bucket's size, then its next free position, and so its end."""
    fn = length.fn
    with fn.loop(digits.count) as digit:
        buckets[digit] = 0
    with fn.loop(length) as i:
        buckets[digits.of(source.ranks[i])] += 1
    total = Var(fn.index(0))
    with fn.loop(digits.count) as digit:
        size = buckets[digit]
        buckets[digit] = total.value
        total.value += size
    with fn.loop(length) as i:
        rank, place = source[i]
        digit = digits.of(rank)
        position = buckets[digit]
        buckets[digit] = position + 1
        target[position] = rank, place


def _reverse(source: Pairs, target: Pairs, length: Value) -> None:
    """Turns round ranks that never fall. Each run of equals keeps its own order."""
    fn = length.fn
    run_start = Var(fn.index(0))
    with fn.loop(1, length + 1) as stop:
        with fn.when((stop == length) | (source.ranks[stop] != source.ranks[stop - 1])):
            with fn.loop(run_start.value, stop) as i:
                target[length - stop + i - run_start.value] = source[i]
            run_start.value = stop
