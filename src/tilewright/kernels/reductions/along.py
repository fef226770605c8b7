"""The loops of a reduction whose vectors run along a line. A strided line passes through a dense buffer."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.dtypes import DType
from tilewright.ir import Function, Pointer, Value, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.reductions.lines import RUN_BYTES, VECTORS, Segment
from tilewright.kernels.staging import fetch
from tilewright.runtime import Arguments, Job, Kernel, Machine
from tilewright.runtime.tasks import cut_into_tasks, stretches_of

_LINE_END_BYTES = 512  # what the end of a line costs, in bytes that could have been read


@dataclass(frozen=True)
class Line:
    """One line's segment, to be read in dense runs."""

    values: Matrix  # of one row
    length: Value
    buffer: Pointer
    copy: Copy

    @property
    def is_strided(self) -> Value:
        return self.length.fn.index(self.values.column_stride) != self.buffer.dtype.size

    def run(self, start: Value, longest: Value | int) -> tuple[Pointer, Value]:
        """The values from `start` on, and their count. Of a strided line, at most `RUN_BYTES` may be asked for."""
        count = minimum(self.length - start, longest)
        place = self.values.from_corner(0, start)
        return fetch(self.copy, self.is_strided, Matrix.dense(self.buffer, 0), place, 1, count).data, count


def padded(values: Pointer, length: Value, lanes: int) -> Value:
    """A run that is shorter than a vector. Its first value fills the other lanes."""
    return select(length.fn.first_lanes(length, lanes), values.load(lanes, length), values[0])


def covering(values: Pointer, length: Value, lanes: int) -> Iterator[tuple[Value, list[Value]]]:
    """Covers a dense run with groups of vectors, each with its start.

    As with `fn.sweep`, the loop's body is written several times.
    """
    fn = length.fn
    with fn.branch(length < lanes) as (short, long):
        with short:
            yield fn.index(0), [padded(values, length, lanes)]
        with long:
            yield fn.index(0), [values.load(lanes)]
            aligned = lanes - values.address // values.dtype.size % lanes  # from here, no load splits a cache line
            stop = length - (length - aligned) % (VECTORS * lanes)
            with fn.loop(aligned, stop, VECTORS * lanes) as start:
                yield start, [(values + start + n * lanes).load(lanes) for n in range(VECTORS)]
            with fn.loop(stop, length, lanes) as position:
                start = minimum(position, length - lanes)
                yield start, [(values + start).load(lanes)]


@dataclass(frozen=True)
class Along(Kernel):
    """Reduces one line at a time."""

    dtype: DType

    @abstractmethod
    def reduce_line(self, args: Arguments, segment: Segment, number: Value, line: Line) -> None:
        """Stores the result of the segment's line with this number."""

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        bytes_per_segment = args.length // args.segments * self.dtype.size + _LINE_END_BYTES
        bytes_per_nanosecond = select(args.x.strides[2] == self.dtype.size, 64, 2 * self.dtype.size)
        nanoseconds = args.batch * args.lines * args.segments * bytes_per_segment // bytes_per_nanosecond
        return cut_into_tasks(machine, (args.batch, args.segments, args.lines), nanoseconds, RUN_BYTES)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with stretches_of(job, index) as place:
            segment = Segment.of(args, *place)
            values = segment.values(args.x)
            copy = Copy(self.isa, self.dtype.size)
            with fn.loop(segment.lines) as number:
                line = Line(values.from_corner(number, 0), segment.length, scratch.view(self.dtype), copy)
                self.reduce_line(args, segment, number, line)
