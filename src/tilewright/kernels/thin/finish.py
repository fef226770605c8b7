"""From the sums of a thin product to its result."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i64
from tilewright.ir import Function, Pointer, Value, Var, clamp
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm import Epilogue
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Signature, Tensor
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_PATCH = 1024  # the elements of a unit of work, which pass through dense patches in L1


@dataclass(frozen=True)
class Finish(Kernel):
    """`out = epilogue(sums * a_scales * b_scales)`, where the chunks' sums are first added in order."""

    sums: DType
    is_scaled: bool
    epilogue: Epilogue

    @property
    def signature(self) -> Signature:
        scales = [In(name, f32, "... m n", broadcasts=True) for name in self._scales]
        return *self.epilogue.signature, In("sums", self.sums, "... chunks m n"), *scales

    @property
    def _scales(self) -> tuple[str, ...]:
        return ("a_scales", "b_scales") if self.is_scaled else ()

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        width = clamp(args.n, 1, _PATCH)
        height = _PATCH // width
        nanoseconds = args.batch * (args.m * (args.n + 8) + 32) * (args.chunks + 1) // 4
        grid = args.batch, Split(args.m, height), Split(args.n, width)
        patches = 2 + len(self._scales) + len(self.epilogue.arrays(args))  # two are for the sums
        return cut_into_tasks(machine, grid, nanoseconds, patches * _PATCH * i64.size)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (matrix, rows, columns):
            patches = _Patches(self, scratch, rows.length, columns.length)
            self._finish(args, patches, (matrix, rows.start, columns.start))

    def _finish(self, args: Arguments, patches: "_Patches", corner: tuple[Value, ...]) -> None:
        fn, lanes = patches.rows.fn, self.isa.lanes(f32)
        totals = self._add_chunks(args, patches, corner)
        scales = [patches.fetch(args.get(name), *corner) for name in self._scales]
        arrays = self.epilogue.arrays(args)
        places = {name: patches.fetch(x, *corner) for name, x in arrays.items() if name != "out"}
        places["out"] = patches.new(self.epilogue.out)
        with fn.loop(0, patches.size, lanes) as i:
            sums = totals.at(0, i).load(lanes)
            for factors in scales:
                sums = sums.to(f32) * factors.at(0, i).load(lanes)
            self.epilogue.store(args, places, sums, fn.index(0), i)
        patches.copy(Matrix.within(args.out, *corner), places["out"])

    def _add_chunks(self, args: Arguments, patches: "_Patches", corner: tuple[Value, ...]) -> Matrix:
        fn, lanes = patches.rows.fn, self.isa.lanes(f32)
        matrix, top, left = corner
        totals = patches.new(f32 if self.sums is f32 else i64)
        with fn.loop(args.chunks) as chunk:
            part = patches.fetch(args.sums, matrix, chunk, top, left)
            with fn.loop(0, patches.size, lanes) as i:
                total = Var(part.at(0, i).load(lanes).to(totals.data.dtype))
                with fn.when(chunk > 0):
                    total.value += totals.at(0, i).load(lanes)
                totals.at(0, i).store(total.value)
        return totals


class _Patches:
    """Hands out patches of one shape with no gaps between rows, so that a vector may span several short ones."""

    def __init__(self, kernel: Kernel, scratch: Pointer, rows: Value, columns: Value) -> None:
        self.rows = rows
        self.columns = columns
        self.size = rows * columns
        self._isa = kernel.isa
        self._scratch = scratch
        self._taken = 0

    def new(self, dtype: DType) -> Matrix:
        start = self._scratch.skip(self._taken * _PATCH * i64.size)
        self._taken += 1
        return Matrix.dense(start.view(dtype), self.columns * dtype.size)

    def fetch(self, x: Tensor, *corner: Value) -> Matrix:
        patch = self.new(x.data.dtype)
        self.copy(patch, Matrix.within(x, *corner))
        return patch

    def copy(self, target: Matrix, source: Matrix) -> None:
        Copy(self._isa, source.data.dtype.size)(target, source, self.rows, self.columns)
