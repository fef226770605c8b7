"""A product whose sums run along K in order, as a packed product's do, and so have the same bits."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32
from tilewright.ir import (
    Function,
    Pointer,
    Value,
    Var,
    ceil_div,
    clamp,
    concat,
    maximum,
    minimum,
    round_up,
    select,
    transpose,
)
from tilewright.isa import Dot, MatrixDot
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import fetch
from tilewright.kernels.thin.multiply_add import WIDTH, MultiplyAdd, multiply_add, sums_type
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature, Tensor
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_BLOCK_ROWS = 64
_COLUMN_ROWS = 2
_SLICE_COLUMNS = (64, 4096)  # the fewest and the most: a row of sums stays in L1
_STAGED_DEPTH = 256  # a B whose rows are not dense passes through a patch this deep, and a tile wide
_NARROW_DEPTH = 2048  # so many rows of a narrow B stay in L2 while a block of rows passes over them


@dataclass(frozen=True)
class InOrder(Kernel):
    """`sums = a @ b`, for any strides. A unit of work is a block of rows times a slice of columns."""

    a: DType
    b: DType
    order: Dot | MatrixDot | None = None

    @property
    def signature(self) -> Signature:
        sums = Out("sums", sums_type(self.a), "... m n", dense=True)
        return In("a", self.a, "... m k"), In("b", self.b, "... k n"), sums

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        vectors = args.k * ceil_div(args.n, WIDTH)
        nanoseconds = args.batch * (vectors * (args.m + 4) // 3 + 16)
        blocks = ceil_div(args.m, _BLOCK_ROWS)
        slices_wanted = ceil_div(machine.threads_for(nanoseconds), args.batch * blocks)
        width = clamp(round_up(ceil_div(args.n, slices_wanted), WIDTH), *_SLICE_COLUMNS)
        width = select(args.b.has_dense_rows, width, WIDTH)
        patch_bytes = _STAGED_DEPTH * WIDTH * self.b.size
        grid = args.batch, Split(args.m, _BLOCK_ROWS), Split(args.n, width)
        return cut_into_tasks(machine, grid, nanoseconds, patch_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (matrix, down, across):
            top, left = down.start, across.start
            rows, columns = down.length, across.length
            sums = Matrix.within(args.sums, matrix, top, left)
            a = Matrix.within(args.a, matrix, top, 0)
            b = Matrix.within(args.b, matrix, 0, left)
            with fn.branch(self._reads_columns(args) & (columns == WIDTH)) as (by_columns, by_rows):
                with by_columns:
                    self._multiply_columns(sums, a, b, rows, args.k)
                with by_rows:
                    self._multiply_rows(sums, a, b, (rows, columns, args.k), ~args.b.has_dense_rows, scratch)

    def _multiply_rows(
        self, sums: Matrix, a: Matrix, b: Matrix, shape: tuple[Value, ...], is_staged: Value, scratch: Pointer
    ) -> None:
        rows, columns, k = shape
        depth = select(is_staged, _STAGED_DEPTH, _NARROW_DEPTH)
        patch = Matrix.dense(scratch.view(self.b), WIDTH * self.b.size)
        add_products = MultiplyAdd(self.isa, self.a, self.b, self.order)
        with k.fn.loop(0, maximum(k, 1), depth) as first:
            terms = minimum(k - first, depth)
            dense = fetch(Copy(self.isa, self.b.size), is_staged, patch, b.from_corner(first, 0), terms, columns)
            add_products.call(
                k.fn, sums=sums, a=a.from_corner(0, first), b=dense, rows=rows, columns=columns, k=terms, adds=first
            )

    def _reads_columns(self, args: Arguments) -> Value:
        """Whether B is transposed, and meets so few rows that a copy of it would not pay."""
        b: Tensor = args.b
        m: Value = args.m
        return b.is_transposed & (m <= (0 if self.order else _COLUMN_ROWS))

    def _multiply_columns(self, sums: Matrix, a: Matrix, b: Matrix, rows: Value, k: Value) -> None:
        """A tile's width of columns, transposed in the registers."""
        fn, depth = k.fn, self.isa.lanes(f32)
        columns = Matrix.dense(b.data, b.column_stride)
        edge = k - k % depth
        with fn.loop(rows) as i:
            total = Var(fn.const(sums.data.dtype, 0, WIDTH))
            with fn.loop(0, edge, depth) as first:
                lines = [columns.at(j, first).load(depth).to(total.value.dtype) for j in range(WIDTH)]
                for step, row in enumerate(_transposed(lines)):
                    total.value = multiply_add(total.value, a.at(i, first + step).load(), row)
            with fn.loop(edge, k) as term:
                row = concat([columns.at(j, term).load() for j in range(WIDTH)])
                total.value = multiply_add(total.value, a.at(i, term).load(), row)
            sums.at(i).store(total.value)


def _transposed(lines: list[Value]) -> list[Value]:
    """Of 32-bit values. Whole squares of four move first, and then each square is transposed."""
    rows = []
    for start in range(0, lines[0].lanes, 4):
        squares = [line[start : start + 4] for line in lines]
        rows += transpose([concat(squares[n::4]) for n in range(4)])
    return rows
