"""A block of rows on one thread: how it is packed, and how patches of its sums are finished."""

from dataclasses import dataclass, replace

from tilewright.ir import Pointer, Value, Var, minimum
from tilewright.isa import Isa
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm import subnormals
from tilewright.kernels.gemm.band import Band
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.pack_rows import PackRows
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.scratch import Scratch, is_staged
from tilewright.kernels.gemm.sources import Rows, Source
from tilewright.kernels.gemm.weights import Weights
from tilewright.kernels.staging import either, fetch
from tilewright.runtime import Arguments, Tensor


@dataclass(frozen=True)
class Patch:
    """A small rectangle of the output. Its `top` counts from the block's."""

    top: Value
    left: Value
    rows: Value
    columns: Value


@dataclass(frozen=True)
class Block:
    """Those `rows`, on the thread whose scratch starts at `mine`."""

    isa: Isa
    recipe: Recipe
    epilogue: Epilogue
    args: Arguments
    scratch: Scratch
    mine: Pointer
    rows: Rows
    widened: Weights | None = None  # a copy to multiply in place of `b`, as it would lie if it had every column

    @property
    def k(self) -> Value:
        return self.scratch.band.k

    @property
    def arrays(self) -> dict[str, Tensor]:
        return self.epilogue.arrays(self.args)

    def band(self, row: Value) -> Band:
        band = self.scratch.band_of(self.mine, row)
        return replace(band, runs=self.scratch.runs(self.mine).from_row(row)) if self.recipe.reads_in_place else band

    def weights(self, column: Value) -> Weights:
        """From the panel that has that column."""
        return self.widened.from_panel(column) if self.widened else self.stored_weights(column)

    def stored_weights(self, column: Value) -> Weights:
        """As `weights`, in `b` itself. These are the ones to fetch ahead."""
        return Weights.of(self.scratch.layout, self.args.b.at(self.rows.matrix), self.k).from_panel(column)

    def place(self, x: Tensor, row: Value, column: Value) -> Matrix:
        """An array of the epilogue from there on."""
        return Matrix.within(x, self.rows.matrix, self.rows.top + row, column)

    def pack(self, source: Source) -> None:
        fn, rows, inputs = self.mine.fn, self.rows, self.recipe.inputs
        if self.recipe.reads_in_place:  # the bands' room is then the source's buffer
            room, runs = self.band(fn.index(0)).matrix(0), self.scratch.runs(self.mine)
            source.locate(self.isa, self.args, rows, room, runs, self.recipe.layout.group_depth)
            return
        with fn.loop(0, rows.count, self.scratch.source_rows) as first:
            some = Rows(rows.matrix, rows.top + first, minimum(rows.count - first, self.scratch.source_rows))
            dense = source.dense(self.isa, self.args, some, self.scratch.buffer(self.mine))
            if inputs.has_codes:
                self._note_scales(source, first, some.count)
            PackRows(self.isa, self.recipe.widened(self.isa)).call(
                fn,
                base=self.band(first).base,
                source=dense,
                rows=some.count,
                k=self.k,
                input_scales=self.args.input_scales.data if inputs.input_scales else None,
                room=self.scratch.transformed(self.mine),
            )

    def _note_scales(self, source: Source, first: Value, count: Value) -> None:
        height, stop = self.recipe.band_rows, first + count
        with self.mine.fn.loop(first, stop, height) as top, self.band(top).blocks() as block:
            rows = Rows(self.rows.matrix, self.rows.top + top, minimum(stop - top, height))
            source.scales(self.args, rows, block.index, block.scales)

    def may_flush(self, left: Value, right: Value) -> Value:
        """Whether the block times those columns has values too small for the dot."""
        fn, width = self.mine.fn, self.recipe.layout.columns
        rows, columns = Var(subnormals.no_magnitudes(fn)), Var(subnormals.no_magnitudes(fn, width))
        with fn.loop(0, self.rows.count, self.recipe.band_rows) as top:
            rows.value = minimum(rows.value, self.band(top).least[0])
        with fn.loop(left, right, width) as column:
            columns.value = minimum(columns.value, self.weights(column).least().load(width))
        return subnormals.may_flush(rows.value, columns.value.reduce("min"))

    def open_patch(self, patch: Patch) -> dict[str, Matrix]:
        """Each array of the epilogue with dense rows: where it is, or else in a buffer in L1."""
        places = {}
        for name, x in self.arrays.items():
            place = self.place(x, patch.top, patch.left)
            buffer = self.scratch.patch(self.mine, name, x.data.dtype)
            if name == "out":
                places[name] = either(is_staged(x), buffer, place)
            else:
                copy = Copy(self.isa, x.data.dtype.size)
                places[name] = fetch(copy, is_staged(x), buffer, place, patch.rows, patch.columns)
        return places

    def close_patch(self, patch: Patch, places: dict[str, Matrix]) -> None:
        """Once its results are stored in those places."""
        out = self.args.out
        with self.mine.fn.when(is_staged(out)):
            copy = Copy(self.isa, out.data.dtype.size)
            copy(self.place(out, patch.top, patch.left), places["out"], patch.rows, patch.columns)
