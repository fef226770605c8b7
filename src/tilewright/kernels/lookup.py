"""Looks up rows of a quantized table, or columns of a packed matrix, as float32."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

from tilewright.dtypes import f32, i8, i32, i64, u8
from tilewright.formats import grid_depth
from tilewright.ir import Function, Pointer, Value, clamp, concat, minimum, round_up
from tilewright.kernels import rotation
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm.weights import Layout, Weights
from tilewright.kernels.staging import fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Scalar, Signature
from tilewright.runtime.tasks import cut_into_tasks, units_of


@dataclass(frozen=True)
class _LookUp(Kernel):
    """`out[i] = unrotate(entry ids[i] of the table) * input_scales`, without the steps that the table does not need."""

    rotated: bool
    input_scales: bool

    @property
    def signature(self) -> Signature:
        return (
            In("ids", i64, "n"),
            Out("out", f32, "n k", dense=True),
            In("input_scales", f32, "k", dense=True) if self.input_scales else None,
            *self._table,
        )

    @property
    @abstractmethod
    def _table(self) -> Signature:
        """Its arrays, and the number of its `entries`."""

    @abstractmethod
    def _read(self, args: Arguments, entry: Value, k: Value, lanes: int, count: Value | None) -> Value:
        """A vector of an entry's values, from `k` on, which is a multiple of `lanes`."""

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        with fn.loop(args.n) as i:
            entry = args.ids.at(i).load()
            is_known = (entry >= 0) & (entry < args.entries)
            machine.require(is_known, "an id is {}, and the table has {} rows", entry, args.entries)
        nanoseconds = args.n * (args.k // 2 + 100)  # each entry misses the cache
        return cut_into_tasks(machine, (args.n,), nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (i,):

            def write(k: Value, values: Value, count: Value | None) -> None:
                if self.input_scales:
                    values *= args.input_scales.at(k).load(values.lanes, count)
                args.out.at(i, k).store(values, count)

            entry = clamp(args.ids.at(i).load(), 0, args.entries - 1)  # another thread may have changed it
            read = partial(self._read, args, entry)
            rotation.transform_row(args.k, read, write, rotation.unrotate if self.rotated else None)


@dataclass(frozen=True)
class LookUpRows(_LookUp):
    """From `codes * scales + offsets`. One scale serves `block_rows` by `block_columns` codes.

    `block_columns` is 1 for a kernel with `scaled_columns`, and else at least a vector's length, or all of a row.
    """

    offsets: bool
    scaled_columns: bool

    @property
    def _table(self) -> Signature:
        axes = "down k" if self.scaled_columns else "down across"
        factors = partial(In, dtype=f32, axes=axes, dense=self.scaled_columns)
        return (
            In("codes", i8, "entries k"),
            factors("scales"),
            factors("offsets") if self.offsets else None,
            Scalar("block_rows", i64),
            Scalar("block_columns", i64),
        )

    def _read(self, args: Arguments, entry: Value, k: Value, lanes: int, count: Value | None) -> Value:
        def factors(name: str) -> Value:
            place: Pointer = args.get(name).at(entry // args.block_rows, k // args.block_columns)
            return place.load(lanes, count) if self.scaled_columns else place.load()

        # A copy of a whole table whose rows are not dense would cost far more than the look-up.
        buffer = Matrix.dense(k.fn.stack(i8, lanes), 0)
        place = Matrix(args.codes.at(entry, k), *args.codes.strides)
        length = k.fn.index(lanes if count is None else count)
        codes = fetch(Copy(self.isa, i8.size), ~args.codes.has_dense_rows, buffer, place, 1, length).data
        values = codes.load(lanes, count).to(f32) * factors("scales")
        return values + factors("offsets") if self.offsets else values


@dataclass(frozen=True)
class LookUpColumns(_LookUp):
    """From a packed (K, entries) matrix."""

    layout: Layout

    @property
    def _table(self) -> Signature:
        return In("packed", u8, "size", dense=True), Scalar("entries", i64)

    def _read(self, args: Arguments, entry: Value, k: Value, lanes: int, count: Value | None) -> Value:
        layout, format = self.layout, self.layout.format
        column = Weights.of(layout, args.packed.data, args.k).from_column(entry)
        run = min(layout.interleave, lanes)
        starts = [k + start for start in range(0, lanes, run)]
        if count is not None:  # the lanes past the end are not stored, so any values will do for them
            starts = [minimum(start, round_up(args.k, run) - run) for start in starts]
        values = concat([self._run(column, start, run) for start in starts])
        if not format.scales:
            return values.to(f32)
        block = column.from_block(k // (format.block or 1))
        codes = values.to(i32) - layout.bias
        if format.stepped:
            step = column.steps(k).load().to(i32)
            codes = values.to(i32) * step - grid_depth(step)
        values = codes.to(f32) * block.scales().load().to(f32)
        return values + block.offsets().load().to(f32) if format.offsets else values

    def _run(self, column: Weights, k: Value, lanes: int) -> Value:
        """Values that lie side by side in a group, as they are stored."""
        layout = self.layout
        inside = k % layout.group_depth
        values = (column.find_group(k - inside) + inside % layout.interleave).load(lanes)
        if layout.format.nibbles:
            return values.view(u8) >> (inside // layout.interleave * 4).to(u8) & 15
        return values
