"""What all the reductions' kernels share: lines, and their segments.

A *line* is the values that give one result. `x` is (batch, lines, length), with any strides and no empty line.
Results are (batch, lines, segments): each line is cut into that many near-equal *segments*, which are reduced apart.
There are two ways through the values, here with vectors of four lanes, lettered in the order of their loading:

    along.py, for long dense lines          across.py, for lines that are short or lie side by side

    line 0   a a a a b b b b                line 0   a b c
    line 1   c c c c d d d d                line 1   a b c
                                            line 2   a b c
                                            line 3   a b c

Seeing a value twice does no harm to an extreme, so there a ragged end is covered by a vector that steps back.
"""

from dataclasses import dataclass

from tilewright.ir import Value, minimum, select
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, Tensor
from tilewright.runtime.tasks import Run

VECTORS = 4  # combined with each other before they meet the running result, which then does not hold the loop up
RUN_BYTES = 4096  # of values at a time, so that all buffers stay in L1


@dataclass(frozen=True)
class Segment:
    """The same segment of some neighbouring lines."""

    batch: Value
    first_line: Value
    lines: Value
    number: Value
    start: Value
    length: Value

    @classmethod
    def of(cls, args: Arguments, batch: Value, number: Value, lines: Run) -> "Segment":
        """From a place in a grid of (batch, segments, lines). So ordered, tasks walk through memory."""
        shortest, longer_segments = divmod(args.length, args.segments)
        start = number * shortest + minimum(number, longer_segments)
        length = shortest + select(number < longer_segments, 1, 0)
        return cls(batch, lines.start, lines.length, number, start, length)

    def values(self, x: Tensor) -> Matrix:
        """Its part of `x`, with a row for each line."""
        return Matrix(x.at(self.batch, self.first_line, self.start), x.strides[1], x.strides[2])

    def results(self, array: Tensor) -> Matrix:
        """Its part of an array of results, as a single row."""
        return Matrix(array.at(self.batch, self.first_line, self.number), 0, array.strides[1])
