"""The squared magnitude of complex 16-bit integers."""

from dataclasses import dataclass

from tilewright.dtypes import i16, i32, u32
from tilewright.ir import Function, Pointer, Value
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import either, fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature, Tensor
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_RUN = 1024  # samples at a time, so that the buffer stays in L1


@dataclass(frozen=True)
class SquareAbs(Kernel):
    """`out[..., j] = x[..., j, 0]**2 + x[..., j, 1]**2`, from int16 to uint32, with any strides."""

    @property
    def signature(self) -> Signature:
        return In("x", i16, "... samples 2"), Out("out", u32, "... samples")

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        nanoseconds = args.batch * (args.samples + 64) // 8
        return cut_into_tasks(machine, (args.batch, Split(args.samples, _RUN)), nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        buffer = Matrix.dense(fn.stack(u32, _RUN), 0)
        is_strided = ~args.out.has_dense_rows
        with units_of(job, index) as (row, run):
            first, length = run.start, run.length
            samples = self._dense_samples(args.x, row, first, length, buffer)
            place = Matrix(args.out.at(row, first), 0, args.out.strides[1])
            self._square(samples, either(is_strided, buffer, place).data, length)
            with fn.when(is_strided):
                Copy(self.isa, u32.size)(place, buffer, 1, length)

    def _dense_samples(self, x: Tensor, row: Value, first: Value, length: Value, buffer: Matrix) -> Pointer:
        """Each sample as one 32-bit word, in place if they lie so, and else in the buffer."""
        is_paired, step = x.has_dense_rows, x.strides[1]
        place = Matrix(x.at(row, first).view(u32), 0, step)
        gathered = fetch(Copy(self.isa, u32.size), is_paired & step.ne(u32.size), buffer, place, 1, length)
        with row.fn.when(~is_paired):
            for part in range(2):
                target = Matrix(buffer.data.view(i16) + part, 0, u32.size)
                Copy(self.isa, i16.size)(target, Matrix(x.at(row, first, part), 0, step), 1, length)
        return either(~is_paired, buffer, gathered).data

    def _square(self, samples: Pointer, target: Pointer, length: Value) -> None:
        lanes = 2 * self.isa.lanes(u32)
        for j, count in length.fn.sweep(length, lanes):
            parts = (samples + j).load(lanes, count).view(i16).to(i32)
            squares = parts * parts
            # LLVM makes this one `pmaddwd`. Only 2**30 + 2**30 wraps, to the right unsigned bits.
            (target + j).store((squares[0::2] + squares[1::2]).view(u32), count)
