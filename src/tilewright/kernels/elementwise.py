"""Kernels that go element by element: a copy of bits, and a sum, product or conversion of numbers."""

from dataclasses import dataclass
from typing import Literal

from tilewright.dtypes import UNSIGNED, DType, bf16, f16, f32
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp, minimum
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature

_TASK_BYTES = 32 << 10
_LEAST_ROWS = 32  # of a copy's task: whole cache lines of a transposed matrix
_RUN = 512  # elements of a row at a time, so that the buffers stay in L1


@dataclass(frozen=True)
class Transfer(Kernel):
    """`target[...] = source`, for elements of `size` bytes and any strides."""

    size: int

    @property
    def signature(self) -> Signature:
        bits = UNSIGNED[8 * self.size]
        return In("source", bits, "... m n", broadcasts=True), Out("target", bits, "... m n")

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        elements = fn.index(_TASK_BYTES // self.size)
        width = clamp(elements // minimum(args.m, _LEAST_ROWS), 1, args.n)
        height = elements // width
        across = ceil_div(args.n, width)
        down = ceil_div(args.m, height)
        nanoseconds = args.batch * args.m * (args.n * self.size + 32) // 16
        values = {"width": width, "height": height, "across": across, "down": down}
        return Job(args.batch * down * across, nanoseconds, values=values)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        width, height = job.values["width"], job.values["height"]
        number, column = divmod(index, job.values["across"])
        matrix, row = divmod(number, job.values["down"])
        top, left = row * height, column * width
        target = Matrix.within(args.target, matrix, top, left)
        source = Matrix.within(args.source, matrix, top, left)
        Copy(self.isa, self.size)(target, source, minimum(args.m - top, height), minimum(args.n - left, width))


@dataclass(frozen=True)
class Elementwise(Kernel):
    """`out = x + y`, `x * y` or `x`. As in NumPy, operands take the result's type first, and integers wrap around."""

    operation: Literal["add", "multiply", "convert"]
    result: DType
    operands: tuple[DType, ...]

    @property
    def _names(self) -> str:
        return "xy"[: len(self.operands)]

    @property
    def signature(self) -> Signature:
        pairs = zip(self._names, self.operands, strict=True)
        inputs = (In(name, dtype, "... n", broadcasts=True, in_place="out") for name, dtype in pairs)
        return *inputs, Out("out", self.result, "... n", dense=True)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        runs_in_row = ceil_div(args.n, _RUN)
        runs_in_task = ceil_div(fn.index(_TASK_BYTES // self.result.size), minimum(args.n, _RUN) + 16)
        nanoseconds = args.batch * (args.n + 32) * self.result.size * len(self.operands) // 64
        values = {"runs_in_row": runs_in_row, "runs_in_task": runs_in_task}
        return Job(ceil_div(args.batch * runs_in_row, runs_in_task), nanoseconds, values=values)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        runs_in_row, runs_in_task = job.values["runs_in_row"], job.values["runs_in_task"]
        first = index * runs_in_task
        lanes = 2 * self.isa.lanes(f32)
        with fn.loop(first, minimum(first + runs_in_task, args.batch * runs_in_row)) as run:
            row, place = divmod(run, runs_in_row)
            left = place * _RUN
            length = minimum(args.n - left, _RUN)
            sources = [self._dense_run(args, name, row, left, length) for name in self._names]
            for j, count in fn.sweep(length, lanes):
                values = [(source + j).load(lanes, count) for source in sources]
                args.out.at(row, left + j).store(self._compute(values), count)

    def _dense_run(self, args: Arguments, name: str, row: Value, left: Value, length: Value) -> Pointer:
        x = args.get(name)
        dtype = x.data.dtype
        buffer = Matrix.dense(row.fn.stack(dtype, _RUN), 0)
        place = Matrix(x.at(row, left), 0, x.strides[1])
        return fetch(Copy(self.isa, dtype.size), ~x.has_dense_rows, buffer, place, 1, length).data

    def _compute(self, values: list[Value]) -> Value:
        if self.operation == "convert":
            return values[0].to(self.result)
        # float32 holds more than twice the bits of a 16-bit float, so rounding twice gives the same as once.
        x, y = (value.to(f32 if self.result in (f16, bf16) else self.result) for value in values)
        return (x + y if self.operation == "add" else x * y).to(self.result)
