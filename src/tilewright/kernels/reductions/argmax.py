"""The place of the first value with the highest rank in each line: `argmax`, or with the order turned, `argmin`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dtypes import DType, i32, i64
from tilewright.ir import Pointer, Value, Var, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.reductions.across import Across, State
from tilewright.kernels.reductions.along import Along, Line, covering, padded
from tilewright.kernels.reductions.lines import RUN_BYTES, VECTORS, Segment
from tilewright.kernels.reductions.ranking import Ranking
from tilewright.runtime import Arguments, In, Kernel, Out, Signature

_SHORT_STRETCHES = 2  # up to here, a second pass costs less than noting stretches and searching one
_MOST_STRETCHES = 128  # in one run, so that their numbers fit the narrowest lanes


@dataclass(frozen=True)
class _ArgMax(Kernel):
    """Places count from the start of the line, not of the segment."""

    dtype: DType
    largest_wins: bool

    @property
    def signature(self) -> Signature:
        return (In("x", self.dtype, "... lines length"), Out("places", i64, "... lines segments"))

    @property
    def _ranking(self) -> Ranking:
        return Ranking(self.dtype, self.largest_wins)


@dataclass(frozen=True)
class ArgMaxAlong(_ArgMax, Along):
    """Tracking a place for every value would slow the loop. So each lane notes only in which *stretch* of a few
    vectors it last improved, and the place is then searched for from the start of the best stretch.
    """

    @property
    def _stretch(self) -> int:
        return VECTORS * self.isa.lanes(self.dtype)

    def reduce_line(self, args: Arguments, segment: Segment, number: Value, line: Line) -> None:
        fn = number.fn
        result = segment.results(args.places).at(0, number)
        short_length = _SHORT_STRETCHES * self._stretch
        with fn.branch(line.length <= short_length) as (short, long):
            with short:
                result.store(segment.start + self._place_in_short(*line.run(fn.index(0), short_length)))
            with long:
                result.store(segment.start + self._place_in_long(line))

    def _place_in_short(self, values: Pointer, length: Value) -> Value:
        """Reads the line twice, the second time backward, so that no branch depends on its values."""
        fn = length.fn
        ranking = self._ranking
        lanes = self.isa.lanes(self.dtype)
        first = ranking.key(padded(values, minimum(length, lanes), lanes))
        best = Var(first)
        with fn.loop(lanes, length, lanes) as position:
            keys = ranking.key((values + minimum(position, length - lanes)).load(lanes))
            best.value = ranking.winner([keys], best.value)
        winner = ranking.winner_of_lanes(best.value)

        place = Var(fn.index(0))

        def note_ties(start: Value | int, keys: Value) -> None:
            matches = _ties_with(winner, keys).bitmask()
            place.value = select(matches != 0, start + matches.trailing_zeros(), place.value)

        with fn.loop(lanes, length, lanes) as distance:
            start = length - distance
            note_ties(start, ranking.key((values + start).load(lanes)))
        note_ties(0, first)
        return place.value

    def _place_in_long(self, line: Line) -> Value:
        fn = line.length.fn
        ranking = self._ranking
        run_length = select(line.is_strided, RUN_BYTES // self.dtype.size, _MOST_STRETCHES * self._stretch)
        best = Var(ranking.key(line.values.data.load()))
        best_start = Var(fn.index(0))
        with fn.loop(0, line.length, run_length) as start:
            winner, stretch = self._winner(*line.run(start, run_length))
            is_better = ranking.of_key(winner) > ranking.of_key(best.value)
            best_start.value = select(is_better, start + stretch * self._stretch, best_start.value)
            best.value = select(is_better, winner, best.value)
        searched = 2 * self._stretch  # a group of vectors that starts in one stretch ends in the next
        first = maximum(minimum(best_start.value, line.length - searched), 0)
        return first + self._find(best.value, *line.run(first, searched))

    def _winner(self, values: Pointer, length: Value) -> tuple[Value, Value]:
        """A run's best key, and the stretch in which the first group of vectors that holds it starts."""
        fn = length.fn
        ranking = self._ranking
        lanes = self.isa.lanes(self.dtype)
        best = Var(ranking.winner([ranking.key(values[0].repeat(lanes))]))
        stretches = Var(fn.const(ranking.rank_type, 0, lanes))
        for start, vectors in covering(values, length, lanes):
            new_best = ranking.winner([ranking.key(vector) for vector in vectors], best.value)
            has_improved = new_best.view(ranking.rank_type) != best.value.view(ranking.rank_type)
            stretches.value = select(has_improved, (start // self._stretch).to(ranking.rank_type), stretches.value)
            best.value = new_best
        winner = ranking.winner_of_lanes(best.value)
        first = select(_ties_with(winner, best.value), stretches.value, _MOST_STRETCHES - 1).reduce("min")
        return winner, fn.index(first)

    def _find(self, winner: Value, values: Pointer, length: Value) -> Value:
        """Its first place in a run of a stretch or more: within the run, even if another thread has written to it."""
        fn = length.fn
        width = min(self._stretch, 64)  # the bits of a mask
        start = Var(fn.index(0))
        matches = Var(fn.index(0))
        with fn.forever() as leave:
            matches.value = _ties_with(winner, self._ranking.key((values + start.value).load(width))).bitmask()
            leave.when(matches.value != 0)
            leave.when(start.value == length - width)
            start.value = minimum(start.value + width, length - width)
        return minimum(start.value + matches.value.trailing_zeros(), length - 1)


def _ties_with(winner: Value, keys: Value) -> Value:
    """Which of the keys, none of which outranks the winner, have its rank."""
    return (keys == winner) | (keys != keys)


@dataclass(frozen=True)
class ArgMaxAcross(_ArgMax, Across):
    """The state is each line's best rank so far, and its place."""

    @property
    def state_types(self) -> Sequence[DType]:
        return self._ranking.rank_type, i64

    @property
    def lanes(self) -> int:
        return min(self.isa.lanes(self.dtype), self.isa.lanes(i32))  # so that the places fill only two registers

    def advance(self, state: State, vectors: Sequence[Value], places: Sequence[Value]) -> State:
        ranks = [self._ranking.of(vector) for vector in vectors]
        best_rank, best_place = state or (ranks[0], places[0].repeat(self.lanes))
        for rank, place in zip(ranks, places, strict=True):
            best_place = select(rank > best_rank, place, best_place)
            best_rank = maximum(rank, best_rank)
        return best_rank, best_place

    def merge(self, state: State, other: State, distance: Value) -> State:
        rank, place = state
        other_rank = other[0]
        other_place = other[1] + distance
        other_wins = (other_rank > rank) | ((other_rank == rank) & (other_place < place))
        return maximum(rank, other_rank), select(other_wins, other_place, place)

    def finish(self, args: Arguments, segment: Segment, state: Sequence[Pointer], buffer: Pointer) -> None:
        _, places = state
        Copy(self.isa, i64.size)(segment.results(args.places), Matrix.dense(places, 0), 1, segment.lines)
