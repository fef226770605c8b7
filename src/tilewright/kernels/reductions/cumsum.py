"""Running sums. Each line is summed from its start to its end, and the vectors run across lines."""

from dataclasses import dataclass

from tilewright.dtypes import DType
from tilewright.ir import Function, Pointer, Value, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.expressions.exact import convert
from tilewright.kernels.staging import either, fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Run, Split, cut_into_tasks, units_of

_LINES = 1024  # at a time, if they lie side by side
_STAGED_LINES = 32  # and if they pass through the buffers,
_BLOCK = 64  # with so many values of each
_BUFFER_BYTES = _STAGED_LINES * _BLOCK * 8


@dataclass(frozen=True)
class CumSum(Kernel):
    """`out[line, i] = starts[line] + x[line, 0] + ... + x[line, i]`, summed in the type `total`."""

    dtype: DType
    total: DType
    out: DType

    @property
    def signature(self) -> Signature:
        return (
            Out("out", self.out, "... lines length"),
            In("x", self.dtype, "... lines length"),
            In("starts", self.total, "... lines"),
        )

    def _are_staged(self, args: Arguments) -> tuple[Value, Value]:
        return args.x.strides[1] != self.dtype.size, args.out.strides[1] != self.out.size

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        x_is_staged, out_is_staged = self._are_staged(args)
        grid = args.batch, Split(args.lines, select(x_is_staged | out_is_staged, _STAGED_LINES, _LINES))
        nanoseconds = args.batch * (args.lines + 4) * args.length // 2
        return cut_into_tasks(machine, grid, nanoseconds, 2 * _BUFFER_BYTES + _LINES * self.total.size)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (batch, lines):
            totals = scratch.skip(2 * _BUFFER_BYTES).view(self.total)
            starts = Matrix(args.starts.at(batch, lines.start), 0, args.starts.strides[1])
            Copy(self.isa, self.total.size)(Matrix.dense(totals, 0), starts, 1, lines.length)
            with fn.loop(0, args.length, _BLOCK) as first:
                self._block(args, batch, lines, Run(first, minimum(args.length - first, _BLOCK)), totals, scratch)

    def _block(self, args: Arguments, batch: Value, lines: Run, values: Run, totals: Pointer, scratch: Pointer) -> None:
        fn, lanes = batch.fn, self.isa.lanes(self.total)
        x_is_staged, out_is_staged = self._are_staged(args)
        x, out = (Matrix.within(array, batch, lines.start, values.start).transposed for array in (args.x, args.out))
        x_buffer = Matrix.dense(scratch.view(self.dtype), _STAGED_LINES * self.dtype.size)
        out_buffer = Matrix.dense(scratch.skip(_BUFFER_BYTES).view(self.out), _STAGED_LINES * self.out.size)

        source = fetch(Copy(self.isa, self.dtype.size), x_is_staged, x_buffer, x, values.length, lines.length)
        target = either(out_is_staged, out_buffer, out)
        with fn.loop(values.length) as i:
            for j, count in fn.sweep(lines.length, lanes):
                sums = (totals + j).load(lanes) + source.at(i, j).load(lanes, count).to(self.total)
                (totals + j).store(sums)
                target.at(i, j).store(convert(sums, self.out), count)
        with fn.when(out_is_staged):
            Copy(self.isa, self.out.size)(out, out_buffer, values.length, lines.length)
