"""What all the reductions' kernels share: how their work is cut into tasks.

A *line* is the values that give one result. `x` is (batch, lines, length), with any strides and no empty line.
Results are (batch, lines, pieces): each line is cut into that many near-equal *pieces*, which are reduced apart.
There are two ways through the values, here with vectors of four lanes, lettered in the order of their loading:

    along.py, for long dense lines          across.py, for lines that are short or lie side by side

    line 0   a a a a b b b b                line 0   a b c
    line 1   c c c c d d d d                line 1   a b c
                                            line 2   a b c
                                            line 3   a b c

Seeing a value twice does no harm, so a ragged end is covered by a vector that steps back.
"""

from dataclasses import dataclass

from tilewright.ir import Value, ceil_div, minimum, select
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, Job, Tensor

VECTORS = 4  # combined with each other before they meet the running result, which then does not hold the loop up
RUN_BYTES = 4096  # of values at a time, so that all buffers stay in L1


@dataclass(frozen=True)
class Piece:
    """The same piece of some neighbouring lines."""

    batch: Value
    first_line: Value
    lines: Value
    number: Value
    start: Value
    length: Value

    @classmethod
    def of_task(cls, args: Arguments, job: Job, index: Value) -> "Piece":
        """Tasks that read the same stretch of memory come one after the other."""
        lines_per_task = job.values["lines_per_task"]
        outer, band = divmod(index, job.values["bands"])
        batch, number = divmod(outer, args.pieces)
        first_line = band * lines_per_task
        lines = minimum(args.lines - first_line, lines_per_task)
        shortest, longer_pieces = divmod(args.length, args.pieces)
        start = number * shortest + minimum(number, longer_pieces)
        length = shortest + select(number < longer_pieces, 1, 0)
        return cls(batch, first_line, lines, number, start, length)

    def values(self, x: Tensor) -> Matrix:
        """Its part of `x`, with a row for each line."""
        return Matrix(x.at(self.batch, self.first_line, self.start), x.strides[1], x.strides[2])

    def results(self, array: Tensor) -> Matrix:
        """Its part of an array of results, as a single row."""
        return Matrix(array.at(self.batch, self.first_line, self.number), 0, array.strides[1])


def job_of_pieces(args: Arguments, lines_per_task: Value, nanoseconds: Value, scratch_bytes: Value | int) -> Job:
    """A task for each piece of each *band* of so many lines."""
    bands = ceil_div(args.lines, lines_per_task)
    return Job(
        tasks=args.batch * args.pieces * bands,
        nanoseconds=nanoseconds,
        scratch_bytes=scratch_bytes,
        values={"lines_per_task": lines_per_task, "bands": bands},
    )
