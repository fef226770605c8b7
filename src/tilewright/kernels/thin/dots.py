"""A product of few columns and a long K, with the vectors along K.

K is cut into chunks, each with a sum of its own. Within a chunk, term `k` goes to lane `k % 16`, and the lanes are then
added by halves. So the order depends on K alone, whichever way the memory runs:

    along K     a row of A is read as vectors, and a register holds the lanes of one sum
    across A    a column of A is read as vectors, and each lane has a patch of sums, for many rows
    across B    a row of B is read as a vector, and each lane has a register of sums, for all columns
"""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i64
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, maximum, minimum, round_up, select, sum_lanes
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import fetch
from tilewright.kernels.thin.multiply_add import MultiplyAdd, multiply_add, sums_type
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

CHUNK = 4096  # so many products of bytes fit in int32
MOST_COLUMNS = 4
_LANES = 16
_SOME_ROWS = 8  # fewer repay neither vectors down a column of A, nor a transposed copy of B
_ROWS_ALONG, _ROWS_ACROSS = 32, 1024  # of a unit of work
_PATCH_ROW_BYTES = CHUNK * f32.size + 64  # the odd line keeps rows out of each other's cache sets


@dataclass(frozen=True)
class Dots(Kernel):
    """`sums[chunk] = a[:, chunk] @ b[chunk]`, for any strides. Scratch:  | held chunk | B, transposed | patch |"""

    a: DType
    b: DType

    @property
    def signature(self) -> Signature:
        return In("a", self.a, "... m k"), In("b", self.b, "... k n"), Out("sums", sums_type(self.a), "... chunks m n")

    @property
    def _height(self) -> int:
        """The rows whose sums are in registers together."""
        return min(4, self.isa.lanes(f32) // 2)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        block_rows = select(self._runs_across_a(args), fn.index(_ROWS_ACROSS), _ROWS_ALONG)
        nanoseconds = args.batch * ((args.m + args.n) * (args.k + 64) * (args.n + 3) // 32)
        patch_bytes = maximum(args.n * (_LANES * _ROWS_ACROSS * f32.size), self._height * _PATCH_ROW_BYTES)
        scratch_bytes = 64 + args.n * _PATCH_ROW_BYTES + patch_bytes
        grid = args.batch, args.chunks, Split(args.m, block_rows)
        return cut_into_tasks(machine, grid, nanoseconds, scratch_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        patch = scratch.skip(64 + args.n * _PATCH_ROW_BYTES)
        with units_of(job, index) as (matrix, chunk, block):
            top, first = block.start, chunk * CHUNK
            number = matrix * args.chunks + chunk
            shape = block.length, args.n, minimum(args.k - first, CHUNK)
            sums = Matrix.within(args.sums, matrix, chunk, top)
            a = Matrix.within(args.a, matrix, top, first)
            b = Matrix.within(args.b, matrix, first)
            across_a, across_b = self._runs_across_a(args), self._runs_across_b(args)
            with fn.when(across_a):
                self._across_a(sums, a, b, shape, patch)
            with fn.when(across_b):
                self._across_b(sums, a, b, shape, patch)
            with fn.when(~(across_a | across_b)):
                self._along(sums, a, self._dense_columns(b.transposed, shape, number, scratch), shape, patch)

    def _runs_across_a(self, args: Arguments) -> Value:
        runs: Value = args.a.is_transposed & (args.m >= _SOME_ROWS)
        return runs

    def _runs_across_b(self, args: Arguments) -> Value:
        runs: Value = args.b.has_dense_rows & (args.n > 1) & (args.m < _SOME_ROWS)
        return runs

    def _dense_columns(self, columns: Matrix, shape: tuple[Value, ...], number: Value, scratch: Pointer) -> Matrix:
        """A thread keeps its copy for as long as it works on the same chunk."""
        _, n, k = shape
        held = scratch.view(i64)
        is_staged = n.fn.index(columns.column_stride) != self.b.size
        buffer = Matrix.dense(scratch.skip(64).view(self.b), _PATCH_ROW_BYTES)
        rows_to_copy = select(held[0] == number + 1, 0, n)
        held[0] = number + 1
        return fetch(Copy(self.isa, self.b.size), is_staged, buffer, columns, rows_to_copy, k)

    def _along(self, sums: Matrix, a: Matrix, columns: Matrix, shape: tuple[Value, ...], patch: Pointer) -> None:
        m, n, k = shape
        fn = m.fn
        is_staged = fn.index(a.column_stride) != self.a.size
        buffer = Matrix.dense(patch.view(self.a), _PATCH_ROW_BYTES)
        edge = m - m % self._height
        for start, stop, height in ((fn.index(0), edge, self._height), (edge, m, 1)):
            with fn.loop(start, stop, height) as top:
                rows = fetch(Copy(self.isa, self.a.size), is_staged, buffer, a.from_corner(top, 0), height, k)
                with fn.loop(n) as j:
                    for i, total in enumerate(self._dots(rows, height, columns.at(j), k)):
                        sums.at(top + i, j).store(total)

    def _dots(self, rows: Matrix, height: int, column: Pointer, length: Value) -> list[Value]:
        fn = length.fn
        totals = [Var(fn.const(sums_type(self.a), 0, _LANES)) for _ in range(height)]
        for k, count in fn.sweep(length, _LANES):
            b = (column + k).load(_LANES, count)
            for i, total in enumerate(totals):
                total.value = multiply_add(total.value, rows.at(i, k).load(_LANES, count), b)
        return [sum_lanes(total.value) for total in totals]

    def _across_a(self, sums: Matrix, a: Matrix, b: Matrix, shape: tuple[Value, ...], patch: Pointer) -> None:
        m, n, k = shape
        fn, dtype = m.fn, sums.data.dtype
        lanes = Matrix.dense(patch.view(dtype), _ROWS_ACROSS * dtype.size)  # row `lane * n + j` is column j's
        with fn.loop(_LANES) as lane:
            factors = Matrix(b.at(lane), b.column_stride, b.row_stride * _LANES)
            terms = Matrix.dense(a.at(0, lane), a.column_stride * _LANES)
            count = ceil_div(k - lane, _LANES)
            MultiplyAdd(self.isa, self.b, self.a).call(
                fn, sums=lanes.from_corner(lane * n, 0), a=factors, b=terms, rows=n, columns=m, k=count, adds=0
            )

        width = self.isa.lanes(dtype)
        with fn.loop(n) as j, fn.loop(0, m, width) as i:
            parts = [lanes.at(lane_number * n + j, i).load(width) for lane_number in range(_LANES)]
            lanes.at(j, i).store(_add_by_halves(parts))
        Copy(self.isa, dtype.size)(sums.transposed, lanes, n, m)

    def _across_b(self, sums: Matrix, a: Matrix, b: Matrix, shape: tuple[Value, ...], patch: Pointer) -> None:
        m, n, k = shape
        fn, dtype = m.fn, sums.data.dtype
        results = Matrix.dense(patch.view(dtype), MOST_COLUMNS * dtype.size)
        # A whole vector of B reaches into the next row, which is harmless before the last ones.
        rows_to_spare = select(fn.index(b.row_stride) == n * self.b.size, _LANES, k)
        with fn.loop(m) as i:
            totals = [Var(fn.const(dtype, 0, MOST_COLUMNS)) for _ in range(_LANES)]
            edge = round_up(maximum(k - rows_to_spare, 0), _LANES)
            with fn.loop(0, edge, _LANES) as first:
                for lane, total in enumerate(totals):
                    row = b.at(first + lane).load(MOST_COLUMNS)
                    total.value = multiply_add(total.value, a.at(i, first + lane).load(), row)
            lanes = Matrix.dense(fn.stack(dtype, _LANES * MOST_COLUMNS), MOST_COLUMNS * dtype.size)
            for lane, total in enumerate(totals):
                lanes.at(lane).store(total.value)
            with fn.loop(edge, k) as term:
                place = lanes.at(term % _LANES)
                row = b.at(term).load(MOST_COLUMNS, n)
                place.store(multiply_add(place.load(MOST_COLUMNS), a.at(i, term).load(), row))
            results.at(i).store(_add_by_halves([lanes.at(lane).load(MOST_COLUMNS) for lane in range(_LANES)]))
        Copy(self.isa, dtype.size)(sums, results, m, n)


def _add_by_halves(parts: list[Value]) -> Value:
    while half := len(parts) // 2:
        parts = [low + high for low, high in zip(parts[:half], parts[half:], strict=True)]
    return parts[0]
