"""The place of the first value with the highest rank in each line: `argmax`, or with the order turned, `argmin`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dtypes import DType, i32, i64
from tilewright.ir import Pointer, Value, Var, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.reductions.across import Across, State
from tilewright.kernels.reductions.along import Along, Line, covering
from tilewright.kernels.reductions.lines import RUN_BYTES, VECTORS, Piece
from tilewright.kernels.reductions.ranking import Ranking
from tilewright.runtime import Arguments, In, Kernel, Out, Signature


@dataclass(frozen=True)
class _ArgMax(Kernel):
    """Places count from the start of the line, not of the piece."""

    dtype: DType
    largest_wins: bool

    @property
    def signature(self) -> Signature:
        return (In("x", self.dtype, "... lines length"), Out("places", i64, "... lines pieces"))

    @property
    def _ranking(self) -> Ranking:
        return Ranking(self.dtype, self.largest_wins)


@dataclass(frozen=True)
class ArgMaxAlong(_ArgMax, Along):
    """Tracking a place for every lane would slow the loop. So it finds the best run, and then searches only that."""

    def reduce_line(self, args: Arguments, piece: Piece, number: Value, line: Line) -> None:
        fn = number.fn
        run_length = RUN_BYTES // self.dtype.size
        ranking = self._ranking
        best = Var(ranking.key(line.values.data.load()))
        best_start = Var(fn.index(0))
        with fn.loop(0, line.length, run_length) as start:
            winner = self._winner(*line.run(start, run_length))
            is_better = ranking.of_key(winner) > ranking.of_key(best.value)
            best_start.value = select(is_better, start, best_start.value)
            best.value = select(is_better, winner, best.value)
        offset = self._find(best.value, *line.run(best_start.value, run_length))
        piece.results(args.places).at(0, number).store(piece.start + best_start.value + offset)

    def _winner(self, values: Pointer, length: Value) -> Value:
        ranking = self._ranking
        lanes = self.isa.lanes(self.dtype)
        best = Var(ranking.key(values[0].repeat(lanes)))
        for vectors in covering(values, length, lanes):
            best.value = ranking.winner([ranking.key(vector) for vector in vectors], best.value)
        return ranking.winner_of_lanes(best.value)

    def _find(self, winner: Value, values: Pointer, length: Value) -> Value:
        """Where the winner first appears. The answer is within the run, even if another thread has written to that."""
        fn = length.fn
        lanes = self.isa.lanes(self.dtype)
        widest = min(VECTORS * lanes, 64)
        start = Var(fn.index(0))
        matches = Var(fn.index(0))

        def search(width: int) -> None:
            with fn.forever() as leave:
                matches.value = self._ranking.ties_with(winner, (values + start.value).load(width)).bitmask()
                leave.when(matches.value.ne(0))
                leave.when(start.value.eq(length - width))
                start.value = minimum(start.value + width, length - width)

        with fn.when(length < lanes):
            matches.value = self._ranking.ties_with(winner, values.load(lanes, length)).bitmask()
        with fn.when((length >= lanes) & (length < widest)):
            search(lanes)
        with fn.when(length >= widest):
            search(widest)
        return minimum(start.value + matches.value.trailing_zeros(), length - 1)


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
        other_wins = (other_rank > rank) | (other_rank.eq(rank) & (other_place < place))
        return maximum(rank, other_rank), select(other_wins, other_place, place)

    def finish(self, args: Arguments, piece: Piece, state: Sequence[Pointer], buffer: Pointer) -> None:
        _, places = state
        Copy(self.isa, i64.size)(piece.results(args.places), Matrix.dense(places, 0), 1, piece.lines)
