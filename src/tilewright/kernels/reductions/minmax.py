"""The least and the greatest value of each line.

Floats are never converted or compared as floats. Three integer *folds* of their bits tell all there is to know,
NaN and the sign of zero included, and cost the same for every float type on every CPU:

    signed maximum     the greatest value, unless all are negative; a positive NaN is above infinity
    unsigned maximum   the least value, unless all are positive; a negative NaN is above minus infinity
    unsigned minimum   the positive value nearest zero, or else the negative one: it fills either gap
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

from tilewright.dtypes import SIGNED, UNSIGNED, DType
from tilewright.ir import Pointer, Value, Var, maximum, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.reductions.across import Across, State
from tilewright.kernels.reductions.along import Along, Line, covering
from tilewright.kernels.reductions.lines import RUN_BYTES, Segment
from tilewright.kernels.reductions.ranking import INFINITY_BITS
from tilewright.runtime import Arguments, In, Kernel, Out, Signature

End: TypeAlias = Literal["min", "max"]

_ENDS: tuple[End, End] = ("min", "max")
_KEEP = {"min": minimum, "max": maximum}


@dataclass(frozen=True)
class _MinMax(Kernel):
    """Stores each end in the array of its name. A NaN among the values makes both ends NaN.

    With `has_initial`, `initial_min` counts as one more value for `min` alone, and `initial_max` for `max`.
    """

    dtype: DType
    has_initial: bool = False

    @property
    def signature(self) -> Signature:
        axes = "... lines segments"
        results = [Out(end, self.dtype, axes) for end in _ENDS]
        initials = [In(f"initial_{end}", self.dtype, axes, in_place=end) for end in _ENDS if self.has_initial]
        return (In("x", self.dtype, "... lines length"), *initials, *results)

    @property
    def _kinds(self) -> list[tuple[DType, End]]:
        """How each fold reads the bits, and which of two it keeps."""
        if not self.dtype.is_float:
            return [(self.dtype, end) for end in _ENDS]
        signed = SIGNED[self.dtype.bits]
        unsigned = UNSIGNED[self.dtype.bits]
        return [(signed, "max"), (unsigned, "max"), (unsigned, "min")]

    def _fold(self, vectors: Sequence[Value], before: Sequence[Value] = ()) -> list[Value]:
        """The folds of some vectors, lane by lane, and of the values that the folds `before` stand for."""
        folds = []
        for n, (dtype, end) in enumerate(self._kinds):
            fold = reduce(_KEEP[end], [vector.view(dtype) for vector in vectors])
            folds.append(_KEEP[end](fold, before[n]) if before else fold)
        return folds

    def _extreme(self, end: End, folds: Sequence[Value]) -> Value:
        if not self.dtype.is_float:
            return folds[_ENDS.index(end)]
        signed_max, unsigned_max, unsigned_min = folds
        sign = 1 << self.dtype.bits - 1
        infinity = INFINITY_BITS[self.dtype]
        if end == "min":
            bits = select(unsigned_max >= sign, unsigned_max, unsigned_min).view(signed_max.dtype)
        else:
            bits = select(signed_max >= 0, signed_max, unsigned_min.view(signed_max.dtype))
        has_nan = (signed_max > infinity) | (unsigned_max > (sign | infinity))
        return select(has_nan, sign - 1, bits).view(self.dtype)


@dataclass(frozen=True)
class MinMaxAlong(_MinMax, Along):
    def reduce_line(self, args: Arguments, segment: Segment, number: Value, line: Line) -> None:
        line_folds = self._scan(line)
        for end in _ENDS:
            folds = line_folds
            if self.has_initial:
                initial = segment.results(args.get(f"initial_{end}")).at(0, number).load()
                folds = self._fold([initial], line_folds)
            segment.results(args.get(end)).at(0, number).store(self._extreme(end, folds))

    def _scan(self, line: Line) -> list[Value]:
        """The folds of a whole line, as scalars."""
        lanes = self.isa.lanes(self.dtype)
        first_value = line.values.data.load()
        running = [Var(fold) for fold in self._fold([first_value.repeat(lanes)])]
        run_length = select(line.is_strided, RUN_BYTES // self.dtype.size, line.length)
        with line.length.fn.loop(0, line.length, run_length) as start:
            values, count = line.run(start, run_length)
            for _, vectors in covering(values, count, lanes):
                folds = self._fold(vectors, [variable.value for variable in running])
                for variable, fold in zip(running, folds, strict=True):
                    variable.value = fold
        return [variable.value.reduce(end) for variable, (_, end) in zip(running, self._kinds, strict=True)]


@dataclass(frozen=True)
class MinMaxAcross(_MinMax, Across):
    @property
    def state_types(self) -> Sequence[DType]:
        return [dtype for dtype, _ in self._kinds]

    @property
    def lanes(self) -> int:
        return self.isa.lanes(self.dtype)

    def advance(self, state: State, vectors: Sequence[Value], places: Sequence[Value]) -> State:
        return self._fold(vectors, state)

    def merge(self, state: State, other: State, distance: Value) -> State:
        return [_KEEP[end](x, y) for (_, end), x, y in zip(self._kinds, state, other, strict=True)]

    def finish(self, args: Arguments, segment: Segment, state: Sequence[Pointer], buffer: Pointer) -> None:
        copy = Copy(self.isa, self.dtype.size)
        row = Matrix.dense(buffer, 0)
        for end in _ENDS:
            if self.has_initial:
                copy(row, segment.results(args.get(f"initial_{end}")), 1, segment.lines)
            with buffer.fn.loop(0, segment.lines, self.lanes) as line:
                folds = [(array + line).load(self.lanes) for array in state]
                if self.has_initial:
                    folds = self._fold([(buffer + line).load(self.lanes)], folds)
                (buffer + line).store(self._extreme(end, folds))
            copy(segment.results(args.get(end)), row, 1, segment.lines)
