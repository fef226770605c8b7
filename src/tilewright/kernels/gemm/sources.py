"""Sources of rows: where a product's left side comes from. Each gives dense rows to pack, a few at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tilewright.dtypes import DType, f32
from tilewright.formats import Format
from tilewright.ir import Pointer, Value, minimum, round_up, select
from tilewright.isa import Isa
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.gemm.band import spaced
from tilewright.kernels.gemm.runs import Runs
from tilewright.kernels.rowwise.norms import Norm
from tilewright.kernels.rowwise.rows import Group, group_height
from tilewright.kernels.staging import either, fetch
from tilewright.runtime import Arguments, In, Signature

_GATHERED_ROWS = 64  # a few cache lines of a transposed input
_LONGEST_GATHERED_ROW = 1 << 16  # in bytes; longer ones are gathered a band at a time, to bound the scratch


@dataclass(frozen=True)
class Rows:
    """`count` rows from `top` on, of one `matrix` of the batch."""

    matrix: Value
    top: Value
    count: Value


@dataclass(frozen=True)
class Source(ABC):
    """The batch and M are those of the product's output."""

    is_often_narrow: ClassVar[bool] = False  # whether its products have many rows, and a few columns past whole tiles

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def signature(self, inputs: Format) -> Signature:
        """Its part of the product's signature."""

    def depth(self, args: Arguments) -> Value:
        """K."""
        k: Value = args.k
        return k

    @abstractmethod
    def buffered_rows(self, args: Arguments, dtype: DType, band_rows: int) -> Value:
        """How many rows it makes at a time in a buffer, in whole bands. With 0, it gives them where they are."""

    @abstractmethod
    def dense(self, isa: Isa, args: Arguments, rows: Rows, buffer: Matrix) -> Matrix:
        """Those rows, in the buffer's type. Each row of the buffer has a cache line to spare."""

    def runs(self, args: Arguments, step: int) -> tuple[Value, Value]:
        """The number of a row's runs, and their length, for tiles that read `step` values at a time."""
        k = self.depth(args)
        return k.fn.index(1), k

    def locate(self, isa: Isa, args: Arguments, rows: Rows, buffer: Matrix, runs: Runs, step: int) -> None:
        """Note where those rows are. They are padded in the buffer if they end within a step."""
        fn, k, dense = rows.top.fn, self.depth(args), self.dense(isa, args, rows, buffer)
        if step > 1:
            is_ragged = k % step != 0
            with fn.when(is_ragged):
                is_elsewhere = dense.data.address != buffer.data.address
                fetch(Copy(isa, buffer.data.dtype.size), is_elsewhere, buffer, dense, rows.count, k)
                with fn.loop(rows.count) as i:
                    buffer.at(i, k).store(fn.const(buffer.data.dtype, 0, step))
            dense = either(is_ragged, buffer, dense)
        runs.note(0, 0, rows.count, dense)

    def scales(self, args: Arguments, rows: Rows, block: Value, scales: Pointer) -> None:
        """Write each row's scale for one K block, if it gives codes."""
        raise TypeError(f"{self.name} rows are not codes")


@dataclass(frozen=True)
class MatrixRows(Source):
    """The rows of `a`, with any strides."""

    name = "matrix"

    def signature(self, inputs: Format) -> Signature:
        return In("a", inputs.dtype, "... m k"), In("a_scales", f32, "... m blocks") if inputs.has_codes else None

    def buffered_rows(self, args: Arguments, dtype: DType, band_rows: int) -> Value:
        is_short = spaced(args.k * dtype.size) < _LONGEST_GATHERED_ROW
        return select(args.a.has_dense_rows, 0, select(is_short, round_up(_GATHERED_ROWS, band_rows), band_rows))

    def dense(self, isa: Isa, args: Arguments, rows: Rows, buffer: Matrix) -> Matrix:
        place = Matrix.within(args.a, rows.matrix, rows.top)
        return fetch(Copy(isa, buffer.data.dtype.size), ~args.a.has_dense_rows, buffer, place, rows.count, args.k)

    def scales(self, args: Arguments, rows: Rows, block: Value, scales: Pointer) -> None:
        with rows.top.fn.loop(rows.count) as i:
            scales[i] = args.a_scales.at(rows.matrix, rows.top + i, block).load()


@dataclass(frozen=True)
class NormedRows(Source):
    """The rows of `a` after a norm, which then never reach memory."""

    norm: Norm

    @property
    def name(self) -> str:
        return self.norm.label

    def signature(self, inputs: Format) -> Signature:
        return In("a", self.norm.x, "... m k", dense=True), *self.norm.parameters_along("k")

    def buffered_rows(self, args: Arguments, dtype: DType, band_rows: int) -> Value:
        return self.depth(args).fn.index(band_rows)

    def dense(self, isa: Isa, args: Arguments, rows: Rows, buffer: Matrix) -> Matrix:
        x, height = Matrix.within(args.a, rows.matrix, rows.top), group_height(args.k)
        with height.fn.loop(0, rows.count, height) as top:
            count = minimum(rows.count - top, height)
            self.norm.passes(args, Group(x.from_corner(top, 0), buffer.from_corner(top, 0), count, args.k))
        return buffer
