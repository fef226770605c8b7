"""The squared magnitude of complex 16-bit integers."""

from dataclasses import dataclass

from tilewright.dtypes import i16, i32, u32
from tilewright.ir import Function, ceil_div, minimum
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import either, fetch
from tilewright.runtime import RUN, Arguments, Kernel, Subroutine, parallel, threads_for

_RUN = 1024  # samples at a time, so that the buffer stays in L1
_TASK = 16 * _RUN


@dataclass(frozen=True)
class SquareAbs(Kernel):
    """`out[i, j] = x[i, j, 0]**2 + x[i, j, 1]**2`, from int16 to uint32, with any strides and no overlap."""

    parameters = ("x", "out")

    @property
    def callees(self) -> tuple[Subroutine, ...]:
        return (RUN, Copy(self.isa, i16.size), Copy(self.isa, u32.size))

    def emit(self, fn: Function, args: Arguments) -> None:
        x, out = args.tensor("x", i16), args.tensor("out", u32)
        (rows, samples, _), lanes = x.shape, 2 * self.isa.lanes(u32)
        copy_parts, copy_samples = Copy(self.isa, i16.size), Copy(self.isa, u32.size)
        pieces, nanoseconds = ceil_div(samples, _TASK), rows * (samples + 64) // 8
        with parallel(fn, rows * pieces, threads_for(fn, nanoseconds), nanoseconds) as (task, _):
            row, piece = divmod(task, pieces)
            buffer, paired = Matrix.dense(fn.stack(u32, _RUN), 0), x.has_dense_rows
            with fn.loop(piece * _TASK, minimum(piece * _TASK + _TASK, samples), _RUN) as first:
                length = minimum(samples - first, _RUN)
                place = Matrix(x.at(row, first).view(u32), 0, x.strides[1])
                result = Matrix(out.at(0, row, first), 0, out.strides[2])
                gathered = fetch(copy_samples, paired & x.strides[1].ne(u32.size), buffer, place, 1, length)
                with fn.when(~paired):
                    for part in range(2):
                        parts = Matrix(x.at(row, first, part), 0, x.strides[1])
                        copy_parts(Matrix(buffer.data.view(i16) + part, 0, u32.size), parts, 1, length)
                source = either(~paired, buffer, gathered).data
                target = either(~out.has_dense_rows, buffer, result).data
                for j, count in fn.sweep(length, lanes):
                    wide = (source + j).load(lanes, count).view(i16).to(i32)
                    squares = wide * wide
                    # LLVM makes this one `pmaddwd`. Only 2**30 + 2**30 wraps, to the right unsigned bits.
                    (target + j).store((squares[0::2] + squares[1::2]).view(u32), count)
                with fn.when(~out.has_dense_rows):
                    copy_samples(result, buffer, 1, length)
