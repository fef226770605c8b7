"""Moves elements between two dense matrices a *tile* at a time: load it, shuffle it in registers, store it.

A *box* is the fewest elements that make whole 128-bit runs in both matrices. A tile is one box, or two that are
neighbours in the source, each in its own half of the registers, so that both are shuffled by the same instructions.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

from tilewright.forks import cached_property
from tilewright.ir import Function, Value, concat, minimum, regroup
from tilewright.kernels.copy import Matrix
from tilewright.kernels.layout.digits import Index, Spelling, box_of_runs

_SHUFFLE_BYTES = 16  # the width within which every CPU shuffles cheaply
_MOST_BOXES = 2  # more would only widen the ragged edges

_Place: TypeAlias = tuple[int, int]  # a row and a column
_Run: TypeAlias = tuple[_Place, ...]  # neighbours in a row


@dataclass(frozen=True)
class Tile:
    source: Spelling
    target: Spelling
    element_bytes: int
    vector_bytes: int

    @property
    def along(self) -> str:
        """Whether groups or steps follow each other along a row of the source."""
        return self.source.columns[0]

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many values of each digit it covers."""
        return self._box | {self.along: self._box[self.along] * self._boxes}

    def move_all(self, fn: Function, source: Matrix, target: Matrix, counts: Mapping[str, Value]) -> None:
        """Moves so many groups and steps, which whole tiles cover. The loops nest in the target's order."""
        corner = {}
        with ExitStack() as loops:
            for digit in self.target.rows + self.target.columns:
                step = self.counts[digit]
                if digit in counts:
                    corner[digit] = loops.enter_context(fn.loop(0, counts[digit], step))
                elif step < (base := self.source.blocks.base(digit)):
                    position = loops.enter_context(fn.loop(0, base, step))
                    corner[digit] = minimum(position, base - step)  # the last steps back to fit the block
            loaded = self._load(self._box_corners(source, self.source, corner))
            self._store(self._box_corners(target, self.target, corner), loaded)

    @property
    def _lanes(self) -> int:
        """Of one box, in one register."""
        return _SHUFFLE_BYTES // self.element_bytes

    @property
    def _boxes(self) -> int:
        return min(self.vector_bytes // _SHUFFLE_BYTES, _MOST_BOXES)

    @cached_property
    def _box(self) -> dict[str, int]:
        return box_of_runs(self.source, self.target, self._lanes)

    @cached_property
    def _moves(self) -> dict[_Place, _Place]:
        """For each element of a box, from its place in the source to its place in the target."""
        indices = [dict(zip(self._box, values, strict=True)) for values in product(*map(range, self._box.values()))]
        return {self.source.place(index): self.target.place(index) for index in indices}

    def _box_corners(self, matrix: Matrix, spelling: Spelling, corner: Index) -> list[Matrix]:
        tile = matrix.from_corner(*spelling.place(corner))
        offsets = ({self.along: box * self._box[self.along]} for box in range(self._boxes))
        return [tile.from_corner(*spelling.place(offset)) for offset in offsets]

    def _load(self, boxes: list[Matrix]) -> dict[_Run, Value]:
        """A vector for each run of the source, under the places in the target to which its lanes must go."""
        loaded = {}
        for run in _runs(self._moves.keys(), self._lanes):
            repeated = [lane % len(run) for lane in range(self._lanes)]  # a short run is filled up with itself
            halves = [box.at(*run[0]).load(len(run)).take(repeated) for box in boxes]
            destinations = tuple(self._moves[place] for place in run)
            loaded[destinations] = concat(halves)
        return loaded

    def _store(self, boxes: list[Matrix], loaded: dict[_Run, Value]) -> None:
        runs = list(_runs(self._moves.values(), self._lanes))
        vectors = regroup(loaded, runs, self._lanes)
        for number, box in enumerate(boxes):
            first_lane = number * self._lanes
            for run, vector in zip(runs, vectors, strict=True):
                box.at(*run[0]).store(vector[first_lane : first_lane + len(run)])


def _runs(places: Iterable[_Place], longest: int) -> Iterator[_Run]:
    """Sorts places, and cuts them into runs."""
    run: list[_Place] = []
    for row, column in sorted(places):
        if run and (run[-1] != (row, column - 1) or len(run) == longest):
            yield tuple(run)
            run = []
        run.append((row, column))
    yield tuple(run)
