"""Pooling: one row for each of the sequences that are packed end to end."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from tilewright.dtypes import DType, f32, i64
from tilewright.ir import Function, Pointer, Value, ceil_div, select, sqrt
from tilewright.kernels.rowwise.rows import Row
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

Pooling: TypeAlias = Literal["first", "last", "max", "mean", "mean_sqrt_len", "weighted_mean"]

_STRIP = 256  # columns at a time


@dataclass(frozen=True)
class Pool(Kernel):
    """A sequence's rows are folded in order, into a strip of totals on the stack. An empty sequence gives zeros."""

    how: Pooling
    x: DType
    out: DType

    @property
    def signature(self) -> Signature:
        return (
            In("x", self.x, "tokens width", dense=True),
            In("starts", i64, "bounds", dense=True),
            Out("out", self.out, "sequences width", dense=True),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        rows = args.sequences if self.how in ("first", "last") else args.sequences + args.tokens
        nanoseconds = rows * ceil_div(args.width, self.isa.lanes(f32))
        return cut_into_tasks(machine, (args.sequences, Split(args.width, _STRIP)), nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(f32)
        totals = fn.stack(f32, _STRIP)
        with units_of(job, index) as (sequence, strip):
            first, stop = self._tokens(*(args.starts.data + sequence).load(2))
            left, width = strip.start, strip.length

            with fn.loop(first, stop) as token:
                for values, i, _ in Row(args.x.at(token, left), width).vectors(lanes):
                    folded = self._fold((totals + i).load(lanes), values, token - first)
                    (totals + i).store(select(token == first, values, folded))

            for i, count in fn.sweep(width, lanes):
                pooled = select(stop > first, self._finish((totals + i).load(lanes), stop - first), 0)
                args.out.at(sequence, left + i).store(pooled.to(self.out), count)

    def _tokens(self, start: Value, stop: Value) -> tuple[Value, Value]:
        """Those of a sequence that count."""
        has_any = (stop > start).to(i64)
        if self.how == "first":
            return start, start + has_any
        if self.how == "last":
            return stop - has_any, stop
        return start, stop

    def _fold(self, total: Value, values: Value, position: Value) -> Value:
        if self.how == "max":
            return select((values > total) | (values != values), values, total)
        if self.how == "weighted_mean":
            return total + values * (position + 1).to(f32)
        return total + values

    def _finish(self, total: Value, tokens: Value) -> Value:
        if self.how == "mean":
            return total / tokens.to(f32)
        if self.how == "mean_sqrt_len":
            return total / sqrt(tokens.to(f32))
        if self.how == "weighted_mean":
            return total / (tokens * (tokens + 1) // 2).to(f32)
        return total
