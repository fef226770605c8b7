"""Packs a batch of (K, N) matrices with any strides into the layout of `weights.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from tilewright.dtypes import f32, i8, i32, i64, u8
from tilewright.formats import NIBBLE_BLOCK, grid_depth
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, interleave, maximum, minimum, round_up
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm.subnormals import least_of, no_magnitudes
from tilewright.kernels.gemm.weights import Layout, Weights
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature, Tensor

_PATCH_ROWS, _PATCH_ROW_BYTES = 64, 256  # 16 KiB: whole cache lines of B either way round, and half of L1


@dataclass(frozen=True)
class PackWeights(Kernel):
    """Fills `packed`, a row of bytes for each matrix of `b`. A task packs a few panels, a dense patch at a time."""

    layout: Layout

    @property
    def signature(self) -> Signature:
        format = self.layout.format
        return (
            In("b", format.dtype, "... k n"),
            In("scales", f32, "... blocks n", broadcasts=True) if format.scales else None,
            In("offsets", f32, "... blocks n", broadcasts=True) if format.offsets else None,
            In("steps", u8, "... step_blocks n", dense=True) if format.stepped else None,
            Out("packed", u8, "... size", dense=True),
        )

    @property
    def _task_columns(self) -> int:
        return _PATCH_ROW_BYTES // self.layout.format.dtype.size

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        source_bytes = args.batch * (args.k + 8) * args.n * self.layout.format.dtype.size
        tasks = args.batch * ceil_div(args.n, self._task_columns)
        return Job(tasks, nanoseconds=source_bytes // 8, scratch_bytes=_PATCH_ROWS * _PATCH_ROW_BYTES)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        layout = self.layout
        matrix, part = divmod(index, ceil_div(args.n, self._task_columns))
        left = part * self._task_columns
        columns = minimum(args.n - left, self._task_columns)
        weights = Weights.of(layout, args.packed.at(matrix), args.k).from_panel(left)
        with fn.loop(0, columns, layout.columns) as column:
            panel = weights.from_panel(column)
            width = minimum(columns - column, layout.columns)
            if layout.has_sums:
                panel.sums().store(fn.const(i64, 0, layout.columns))
            if layout.has_least:
                panel.least().store(no_magnitudes(fn, layout.columns))
            for factors, place in ((args.get("scales"), Weights.scales), (args.get("offsets"), Weights.offsets)):
                if factors:
                    self._pack_factors(panel, place, factors, (matrix, left + column), width, scratch)

        patch = Matrix.dense(scratch.view(layout.format.dtype), _PATCH_ROW_BYTES)
        with fn.loop(0, args.k, _PATCH_ROWS) as top:
            rows = minimum(args.k - top, _PATCH_ROWS)
            padded_rows = round_up(rows, layout.padding)
            with fn.when((rows < padded_rows) | (columns % layout.columns != 0)):
                self._clear(patch, padded_rows, round_up(columns, layout.columns))
            Copy(self.isa, layout.format.dtype.size)(patch, Matrix.within(args.b, matrix, top, left), rows, columns)
            with fn.loop(0, columns, layout.columns) as column:
                part_of_patch = Matrix.dense(patch.at(0, column), _PATCH_ROW_BYTES)
                if layout.format.stepped:
                    steps = Matrix.within(args.steps, matrix, top // NIBBLE_BLOCK, left + column)
                    self._to_indices(weights.from_panel(column), top, part_of_patch, rows, steps, columns - column)
                self._pack_values(weights.from_panel(column), top, part_of_patch, padded_rows)

    def _pack_factors(
        self,
        panel: Weights,
        place: Callable[[Weights], Pointer],
        factors: Tensor,
        corner: tuple[Value, Value],
        width: Value,
        scratch: Pointer,
    ) -> None:
        """A panel's scales, or its offsets, for every block."""
        fn, lanes = width.fn, self.layout.columns
        matrix, column = corner
        blocks = factors.shape[1]
        patch = Matrix.dense(scratch.view(f32), _PATCH_ROW_BYTES)
        with fn.loop(0, blocks, _PATCH_ROWS) as first:
            count = minimum(blocks - first, _PATCH_ROWS)
            with fn.when(width < lanes):
                self._clear(patch, count, width)
            Copy(self.isa, f32.size)(patch, Matrix.within(factors, matrix, first, column), count, width)
            with fn.loop(count) as block:
                target = place(panel.from_block(first + block))
                target.store(patch.at(block).load(lanes).to(target.dtype))

    def _to_indices(self, panel: Weights, top: Value, patch: Matrix, rows: Value, steps: Matrix, width: Value) -> None:
        """Store a patch's steps, and put each code's index in its place. Padding gets an index of 0."""
        fn, lanes = rows.fn, self.layout.columns
        with fn.loop(0, rows, NIBBLE_BLOCK) as first:
            own = maximum(steps.at(first // NIBBLE_BLOCK).load(lanes, minimum(width, lanes)), 1)
            panel.steps(top + first).store(own)
            with fn.loop(first, minimum(first + NIBBLE_BLOCK, rows)) as k:
                multiples = patch.at(k).load(lanes).view(u8) + grid_depth(own)
                patch.at(k).store((multiples.to(f32) / own.to(f32)).to(i32, in_range=True).to(i8))

    def _clear(self, matrix: Matrix, rows: Value, columns: Value) -> None:
        fn, lanes = rows.fn, self.layout.columns
        with fn.loop(rows) as i, fn.loop(0, columns, lanes) as j:
            matrix.at(i, j).store(fn.const(matrix.data.dtype, 0, lanes))

    def _pack_values(self, panel: Weights, top: Value, patch: Matrix, rows: Value) -> None:
        fn, layout, lanes = rows.fn, self.layout, self.layout.columns
        sums = Var(fn.const(i32, 0, lanes))
        with fn.loop(0, rows, layout.group_depth) as k:
            lines = [patch.at(k + i).load(lanes) for i in range(layout.group_depth)]
            if layout.has_sums:
                sums.value += sum(line.to(i32) for line in lines)
            if layout.has_least:
                panel.least().store(reduce(least_of, lines, panel.least().load(lanes)))
            if layout.bias and not layout.format.stepped:
                lines = [line.view(u8) + layout.bias % 256 for line in lines]
            if layout.format.nibbles:
                pairs = zip(lines[: layout.interleave], lines[layout.interleave :], strict=True)
                lines = [low & 15 | high << 4 for low, high in pairs]
            panel.find_group(top + k).store(interleave(lines).view(layout.stored))
        if layout.has_sums:
            panel.sums().store(panel.sums().load(lanes) + sums.value.to(i64))
