"""Kernels that go element by element, for any strides: a copy of bits, and the map kernel, which runs an expression."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from tilewright.dtypes import UNSIGNED, f32, f64
from tilewright.ir import Function, Pointer, Value, Var, clamp, minimum, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.expressions import NONLINEAR_VECTORS, Expression
from tilewright.kernels.expressions.tree import stored_as
from tilewright.kernels.staging import either
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature, Tensor
from tilewright.runtime.tasks import Run, Split, cut_into_tasks, unit_size, units_of

_COPIED_BYTES = 32 << 10  # at a time, so that a transposition's lines stay in the cache
_TRANSPOSED_ROWS = 32  # whole cache lines of a transposed matrix
_PATCH = 1024  # elements, so that the patches of all arrays stay in L1
_RUNS = (8192, 32768)  # the least and the most elements of a row at a time, where no patch limits them
_LONG_ROW = 256  # from here on, the ragged end of each row costs less than copying the rows together


@dataclass(frozen=True)
class Transfer(Kernel):
    """`target[...] = source`, for elements of `size` bytes."""

    size: int

    @property
    def signature(self) -> Signature:
        bits = UNSIGNED[8 * self.size]
        return In("source", bits, "... m n"), Out("target", bits, "... m n")

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        elements = fn.index(_COPIED_BYTES // self.size)
        width = clamp(elements // minimum(args.m, _TRANSPOSED_ROWS), 1, args.n)
        nanoseconds = args.batch * args.m * (args.n * self.size + 32) // 16
        grid = (args.batch, Split(args.m, elements // width), Split(args.n, width))
        return cut_into_tasks(machine, grid, nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (matrix, rows, columns):
            target, source = (Matrix.within(x, matrix, rows.start, columns.start) for x in (args.target, args.source))
            Copy(self.isa, self.size)(target, source, rows.length, columns.length)


@dataclass(frozen=True)
class Map(Kernel):
    """`out = expression(arrays, numbers)`.

    A unit of work is part of a long row, or several short or transposed ones. One vector loop runs over its elements.
    An array that has those in one run of memory is used in place, and any other passes through a dense *patch*.
    """

    expression: Expression

    @property
    def signature(self) -> Signature:
        expression = self.expression
        inputs = (In(name, dtype, "... m n", in_place="out") for name, dtype in expression.arrays.items())
        return Out("out", stored_as(expression.dtype), "... m n"), *inputs, *expression.numbers

    @property
    def lanes(self) -> int:
        widest = f64 if any(node.dtype.bits == 64 for node in self.expression.nodes) else f32
        return (NONLINEAR_VECTORS if self.expression.nonlinear_nodes else 2) * self.isa.lanes(widest)

    def _arrays(self, args: Arguments) -> dict[str, Tensor]:
        return {name: args.get(name) for name in ("out", *self.expression.arrays)}

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        arrays = self._arrays(args).values()
        element_bytes = sum(x.data.dtype.size for x in arrays)
        picoseconds = 12 * element_bytes + 4 * len(self.expression.nodes) + 200 * self.expression.nonlinear_nodes
        nanoseconds = args.batch * args.m * (args.n + 16) * picoseconds // 1000

        is_strided = reduce(or_, (~x.has_dense_rows & (x.strides[2] != 0) for x in arrays))
        is_transposed = reduce(or_, (x.is_transposed & (x.strides[2] != 0) for x in arrays))
        rows = select(is_transposed, minimum(args.m, _TRANSPOSED_ROWS), 1)
        run = unit_size(machine, args.batch * args.m * args.n, nanoseconds, *_RUNS)
        width = minimum(args.n, select(is_strided, _PATCH // rows, run))
        height = select(is_transposed | (args.n < _LONG_ROW), _PATCH // width, 1)
        grid = (args.batch, Split(args.m, height), Split(args.n, width))
        return cut_into_tasks(machine, grid, nanoseconds, _PATCH * element_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        patches = {}
        for name, x in self._arrays(args).items():
            patches[name] = _Patch(Copy(self.isa, x.data.dtype.size), x, scratch.view(x.data.dtype))
            scratch = scratch.skip(_PATCH * x.data.dtype.size)
        out = patches.pop("out")
        with units_of(job, index) as unit:
            matrix, rows, columns = unit
            sources = {name: patch.fetch(matrix, rows, columns, self.lanes) for name, patch in patches.items()}
            is_staged, place, patch = out.locate(*unit)
            self._run(args, sources, either(is_staged, patch, place).data, rows.length * columns.length)
            with fn.when(is_staged):
                out.copy(place, patch, rows.length, columns.length)

    def _run(self, args: Arguments, sources: dict[str, "_Reader"], target: Pointer, length: Value) -> None:
        lanes = self.lanes
        for i, count in length.fn.sweep(length, lanes):
            vectors = {name: source.next_vector(count) for name, source in sources.items()}
            (target + i).store(self.expression.emit(args, lanes, vectors), count)


class _Reader:
    """Reads an array's elements of one unit in order. Where all are one value, a single vector stands for them."""

    def __init__(self, start: Pointer, lanes: int, is_one_value: Value) -> None:
        self._address, self._dtype, self._lanes = Var(start.address), start.dtype, lanes
        self._step = select(is_one_value, 0, start.fn.index(lanes * start.dtype.size))

    def next_vector(self, count: Value | None) -> Value:
        vector = Pointer.at(self._address.value, self._dtype).load(self._lanes, count)
        self._address.value += self._step
        return vector


class _Patch:
    """An array's way to a unit's elements in one run of memory."""

    def __init__(self, copy: Copy, array: Tensor, memory: Pointer) -> None:
        self.copy = copy
        self._array = array
        self._memory = memory
        self._held = [Var(memory.fn.index(0)) for _ in range(3)]  # the address, rows and columns that were copied last

    def locate(self, matrix: Value, rows: Run, columns: Run) -> tuple[Value, Matrix, Matrix]:
        """Whether the unit must pass through the patch; its place in the array; and the patch."""
        x = self._array
        row_bytes = columns.length * x.data.dtype.size
        is_one_run = x.has_dense_rows & ((rows.length == 1) | (x.strides[1] == row_bytes))
        return ~is_one_run, Matrix.within(x, matrix, rows.start, columns.start), Matrix.dense(self._memory, row_bytes)

    def fetch(self, matrix: Value, rows: Run, columns: Run, lanes: int) -> _Reader:
        """An array that is broadcast gives the same elements again and again, and they are copied once."""
        is_staged, place, patch = self.locate(matrix, rows, columns)
        _, row_stride, column_stride = self._array.strides
        is_one_value = (column_stride == 0) & ((rows.length == 1) | (row_stride == 0))
        height, width = select(is_one_value, 1, rows.length), select(is_one_value, lanes, columns.length)
        pairs = list(zip(self._held, (place.data.address, height, width), strict=True))
        with matrix.fn.when(is_staged & reduce(or_, (held.value != value for held, value in pairs))):
            self.copy(patch, place, height, width)
            for held, value in pairs:
                held.value = value
        return _Reader(either(is_staged, patch, place).data, lanes, is_one_value)
