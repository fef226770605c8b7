"""The k best values of each line, and their places. Few values can be among them, and only those are sorted.

1. Deal the values into at least 2k groups, as cards are dealt, and take each group's best rank.
2. The k-th best of those is the *threshold*: k values are known to reach it, so no lower one can count.
3. Collect the values that reach the threshold. Whether the line is shuffled or sorted, they are not many more than k.
4. Sort them.

Steps 1 and 3 run at the speed of memory. Where k is a large share of the line, they are left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.dtypes import DType, i32, i64
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, maximum, minimum, round_up, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.reductions.lines import VECTORS, Segment
from tilewright.kernels.reductions.ranking import Ranking
from tilewright.kernels.reductions.sort import Pairs, Sort
from tilewright.kernels.staging import fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, stretches_of

_STAGED_LINES = 16  # are transposed together, so that a cache line of a strided input is fetched once


@dataclass(frozen=True)
class _Workspace:
    pending: Pairs
    result: Pairs
    sorting: Pointer
    staged: Pointer


@dataclass(frozen=True)
class TopK(Kernel):
    """Each segment, which has at least k values, gives its own k. Places count from the start of the line."""

    dtype: DType

    @property
    def signature(self) -> Signature:
        return (
            In("x", self.dtype, "... lines length"),
            Out("values", self.dtype, "... lines segments k"),
            Out("places", i64, "... lines segments k"),
        )

    @property
    def _ranking(self) -> Ranking:
        return Ranking(self.dtype)

    @property
    def _sort(self) -> Sort:
        return Sort(self.isa, i64 if self.dtype.bits == 64 else i32)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        longest = ceil_div(args.length, args.segments)
        nanoseconds_per_segment = longest * self.dtype.size // 24 + 8 * args.k + 30
        is_strided = self._is_strided(args)
        lines_together = select(is_strided, fn.index(_STAGED_LINES), 1)
        staged_lines = select(is_strided, minimum(lines_together, args.lines), 0)
        scratch_bytes = Sort.WORKSPACE_BYTES + 2 * Pairs.bytes_for(self._sort.rank_type, longest)
        scratch_bytes += staged_lines * self._staged_stride(longest)
        nanoseconds = args.batch * args.lines * args.segments * nanoseconds_per_segment
        grid = args.batch, args.segments, Split(args.lines, lines_together)
        return cut_into_tasks(machine, grid, nanoseconds, scratch_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with stretches_of(job, index) as place:
            segment = Segment.of(args, *place)
            with fn.loop(0, segment.lines, _STAGED_LINES) as first:
                lines = minimum(segment.lines - first, _STAGED_LINES)
                self._reduce(fn, args, replace(segment, first_line=segment.first_line + first, lines=lines), scratch)

    def _reduce(self, fn: Function, args: Arguments, segment: Segment, scratch: Pointer) -> None:
        space = self._workspace(scratch, segment.length)
        buffer = Matrix.dense(space.staged, self._staged_stride(segment.length))
        copy = Copy(self.isa, self.dtype.size)
        lines = fetch(copy, self._is_strided(args), buffer, segment.values(args.x), segment.lines, segment.length)
        with fn.loop(segment.lines) as number:
            line = lines.at(number)
            self._select(line, segment.length, args.k, space)
            with fn.loop(args.k) as i:
                place = space.result.places[i]
                where = segment.batch, segment.first_line + number, segment.number, i
                args.values.at(*where).store(line[place])
                args.places.at(*where).store(segment.start + place)

    def _is_strided(self, args: Arguments) -> Value:
        stride: Value = args.x.strides[2]
        return stride != self.dtype.size

    def _staged_stride(self, length: Value) -> Value:
        return round_up(length * self.dtype.size, 64) | 64  # an odd count of cache lines spreads over all of L1's sets

    def _workspace(self, scratch: Pointer, capacity: Value) -> _Workspace:
        rank_type = self._sort.rank_type
        pairs_bytes = Pairs.bytes_for(rank_type, capacity)
        pairs = scratch.skip(Sort.WORKSPACE_BYTES)
        return _Workspace(
            pending=Pairs.within(pairs, rank_type, capacity),
            result=Pairs.within(pairs.skip(pairs_bytes), rank_type, capacity),
            sorting=scratch,
            staged=pairs.skip(2 * pairs_bytes).view(self.dtype),
        )

    def _select(self, line: Pointer, length: Value, k: Value, space: _Workspace) -> None:
        """Leaves the k best pairs at the start of `space.result`."""
        fn = length.fn
        groups = round_up(2 * k, self._sort.lanes)
        count = Var(fn.index(0))
        with fn.when(length >= 2 * groups):
            self._rank_groups(line, length, groups, space.pending)
            self._sort_pending(space, groups, k)
            threshold = space.result.ranks[k - 1]
            count.value = self._collect(line, length, threshold, k, space.pending)
        with fn.when(count.value < k):  # which also keeps us within the line, should another thread write to it
            self._collect_all(line, length, space.pending)
            count.value = length
        self._sort_pending(space, count.value, k)

    def _sort_pending(self, space: _Workspace, count: Value, k: Value) -> None:
        self._sort.call(
            k.fn, pending=space.pending, result=space.result, count=count, wanted=k, workspace=space.sorting
        )

    def _best_of(self, vectors: list[Value]) -> Value:
        return self._ranking.best_of(vectors).to(self._sort.rank_type)

    def _rank_groups(self, line: Pointer, length: Value, groups: Value, best: Pairs) -> None:
        """Value i belongs to group `i % groups`. A last round that is not complete is left out."""
        fn = length.fn
        lanes = self._sort.lanes
        last_round = length - length % groups - groups
        with fn.loop(0, groups, lanes) as group:
            (best.ranks + group).store(self._best_of([(line + group).load(lanes)]))
        with fn.loop(groups, last_round + 1, VECTORS * groups) as start:
            rounds = [line + minimum(start + n * groups, last_round) for n in range(VECTORS)]
            with fn.loop(0, groups, lanes) as group:
                ranks = self._best_of([(values + group).load(lanes) for values in rounds])
                (best.ranks + group).store(maximum(ranks, (best.ranks + group).load(lanes)))

    def _collect(self, line: Pointer, length: Value, threshold: Value, k: Value, found: Pairs) -> Value:
        """Appends the values that reach the threshold, in the order of their places, and gives their count."""
        fn = length.fn
        lanes = self._sort.lanes
        count = Var(fn.index(0))

        def passing(ranks: Value) -> Value:
            """Once there are k, a value that only equals the threshold comes too late."""
            return select(count.value < k, (ranks >= threshold).bitmask(), (ranks > threshold).bitmask())

        def append(start: Value, lanes_present: Value | None) -> None:
            ranks = self._best_of([(line + start).load(lanes, lanes_present)])
            wanted = passing(ranks) if lanes_present is None else passing(ranks) & ((1 << lanes_present) - 1)
            for lane in _set_bits(wanted):
                rank = self._ranking.of(line[start + lane]).to(self._sort.rank_type)
                found[count.value] = rank, start + lane
                count.value += 1

        stop = length - length % (VECTORS * lanes)
        with fn.loop(0, stop, VECTORS * lanes) as start:
            best = self._best_of([(line + start + n * lanes).load(lanes) for n in range(VECTORS)])
            with fn.when(passing(best) != 0, likely=False):
                for n in range(VECTORS):
                    append(start + n * lanes, None)
        for start, lanes_present in fn.sweep(length - stop, lanes):
            append(stop + start, lanes_present)
        return count.value

    def _collect_all(self, line: Pointer, length: Value, found: Pairs) -> None:
        fn = length.fn
        lanes = self._sort.lanes
        for start, lanes_present in fn.sweep(length, lanes):
            (found.ranks + start).store(self._best_of([(line + start).load(lanes, lanes_present)]))
            (found.places + start).store(fn.const(i64, range(lanes)) + start)


def _set_bits(word: Value) -> Iterator[Value]:
    """A loop over the numbers of the bits that are 1, from the lowest."""
    rest = Var(word)
    with word.fn.forever() as leave:
        leave.when(rest.value == 0)
        yield rest.value.trailing_zeros()
        rest.value &= rest.value - 1
