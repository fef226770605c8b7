"""Cuts a product into tasks: a block of rows, which a thread packs once, times a slice of the weights."""

from dataclasses import dataclass

from tilewright.ir import Value, Var, ceil_div, clamp, maximum, minimum, round_up, select
from tilewright.kernels.gemm.lookahead import STRIP, minds_idle_prefetches
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.runs import BLOCK_ROWS
from tilewright.kernels.gemm.scratch import Scratch
from tilewright.kernels.gemm.strip import strip_columns
from tilewright.runtime import Job, Machine

_ALL_SCRATCH = 24 << 20
_BLOCK_BYTES = 2 << 20
# Nothing fetches a thread's first slice ahead, so it is small. Many rows repay a wider one, with longer runs of `out`.
_SLICE_BYTES, _SLICE_BYTES_FOR_A_ROW = 64 << 10, 640
_MATRIX_SLICE_BYTES = 256 << 10  # a matrix unit starts and ends slowly
_CACHED_BYTES = 128 << 10  # larger weights are likely a model's, which come from memory
_SHORT_NANOSECONDS = 2000  # a product that takes less is one task: cutting it would add a tenth
_TASKS_PER_THREAD = 8  # enough for the others to even out one thread's late start
_MATRIX_GAIN = 4  # of a matrix unit over the vector engine, in a whole product
_PACKING_COST = 8  # of packing a value of A, in fetches of a weight


@dataclass(frozen=True)
class Sizes:
    batch: Value
    m: Value
    n: Value
    k: Value


@dataclass(frozen=True)
class Slice:
    """The columns from `left` to `right`. All slices but the last have the same `width`."""

    left: Value
    right: Value
    width: Value
    fetched_columns: Value


@dataclass(frozen=True)
class Blocking:
    block_rows: Value
    blocks: Value  # in each matrix of the batch
    slice_columns: Value
    slices: Value
    fetched_columns: Value  # those that are fetched ahead: all or none

    def slice(self, number: Value, n: Value) -> Slice:
        left = number * self.slice_columns
        return Slice(left, minimum(left + self.slice_columns, n), self.slice_columns, self.fetched_columns)


def plan(recipe: Recipe, size: Sizes, scratch: Scratch, machine: Machine) -> Job:
    """The job's values are the fields of a `Blocking`."""
    nanoseconds = _rough_time(recipe, size, _column_bytes(recipe, size))
    fn = nanoseconds.fn
    one_task = Blocking(round_up(size.m, recipe.band_rows), fn.index(1), size.n, fn.index(1), fn.index(0))
    fields = {name: Var(value) for name, value in vars(one_task).items()}
    threads = Var(fn.index(1))
    with fn.when((nanoseconds > _SHORT_NANOSECONDS) | (size.m > BLOCK_ROWS)):
        fitting_threads = _ALL_SCRATCH // (scratch.band.nbytes + scratch.fixed_bytes)
        threads.value = clamp(fitting_threads, 1, machine.threads_for(nanoseconds))
        for name, value in vars(_cut(recipe, size, scratch, machine, threads.value)).items():
            fields[name].value = value
    cut = Blocking(**{name: field.value for name, field in fields.items()})
    tasks = size.batch * cut.blocks * cut.slices
    return Job(tasks, nanoseconds, threads.value, scratch.nbytes(cut.block_rows), vars(cut))


def _cut(recipe: Recipe, size: Sizes, scratch: Scratch, machine: Machine, threads: Value) -> Blocking:
    column_bytes = _column_bytes(recipe, size)
    tasks = select(threads > 1, ceil_div(threads * _TASKS_PER_THREAD, size.batch), 1)  # for each matrix
    block_rows = _block_rows(recipe, size, scratch, threads, tasks)
    blocks = ceil_div(size.m, block_rows)
    even_slice = _even_slice(recipe, size.n, ceil_div(tasks, blocks), ceil_div(2 * threads, size.batch * blocks))
    slice_columns = minimum(_widest_slice(recipe, size, column_bytes, machine), even_slice)
    fetched_columns = select(_looks_ahead(recipe, size, slice_columns, column_bytes, machine), size.n, 0)
    return Blocking(block_rows, blocks, slice_columns, ceil_div(size.n, slice_columns), fetched_columns)


def _column_bytes(recipe: Recipe, size: Sizes) -> Value:
    return recipe.layout.panel_bytes(size.k) // recipe.layout.columns


def _rough_time(recipe: Recipe, size: Sizes, column_bytes: Value) -> Value:
    """From rates in a nanosecond: 4 dots, 32 bytes of weights from a cache or 8 from memory, 4 values in or out."""
    m, n, k, dot = size.m, size.n, size.k, recipe.tiling.dot
    dots = m * n * k // (dot.lanes * dot.depth)
    if recipe.matrix:
        dots = select(m > recipe.matrix.few_rows, dots // _MATRIX_GAIN, dots)
    cached = minimum(n * column_bytes, _CACHED_BYTES)
    fetching = cached // 32 + (n * column_bytes - cached) // 8
    return size.batch * (dots // 4 + fetching + m * (k + n) // 4)


def _block_rows(recipe: Recipe, size: Sizes, scratch: Scratch, threads: Value, tasks: Value) -> Value:
    height = recipe.band_rows
    room = minimum(_ALL_SCRATCH // threads - scratch.fixed_bytes, _BLOCK_BYTES)
    most_bands = clamp(maximum(room, 0) // scratch.band.nbytes, 1, BLOCK_ROWS // height)
    bands = ceil_div(size.m, height)
    strips = ceil_div(size.n, strip_columns(recipe))
    blocks = maximum(ceil_div(bands, most_bands), tasks // strips // 2)
    return ceil_div(bands, round_up(blocks, _row_splits(size, threads))) * height


def _row_splits(size: Sizes, threads: Value) -> Value:
    """Threads that share rows each pack them, and threads that share weights each fetch them. This balances the two."""
    fn = threads.fn
    splits = Var(fn.index(1))
    with fn.forever() as leave:
        leave.when(2 * splits.value * size.batch > threads)
        leave.when(splits.value * splits.value * size.n >= threads * size.m * _PACKING_COST)
        splits.value *= 2
    return splits.value


def _widest_slice(recipe: Recipe, size: Sizes, column_bytes: Value, machine: Machine) -> Value:
    """A slice stays in L2 while a block's bands pass over it. A band that is alone passes only once."""
    panel = recipe.tiling.columns
    column_bytes = maximum(column_bytes, 1)
    slice_bytes = maximum(_MATRIX_SLICE_BYTES if recipe.matrix else _SLICE_BYTES, size.m * _SLICE_BYTES_FOR_A_ROW)
    usual = maximum(slice_bytes // column_bytes // STRIP, 1) * STRIP
    fitting = maximum(machine.cache_bytes // 3 // column_bytes // panel, 1) * panel
    fitting -= select(fitting > STRIP, fitting % STRIP, 0)
    return select(size.m > recipe.band_rows, minimum(usual, fitting), round_up(size.n, STRIP))


def _looks_ahead(recipe: Recipe, size: Sizes, slice_columns: Value, column_bytes: Value, machine: Machine) -> Value:
    """L2 must have room. Weights that fit in it whole may be there from the last call."""
    pays = minimum(slice_columns, STRIP) * column_bytes <= machine.cache_bytes // 3
    if minds_idle_prefetches(recipe):
        pays &= (size.m >= recipe.tiling.rows) | (size.n * column_bytes > machine.cache_bytes)
    return pays


def _even_slice(recipe: Recipe, n: Value, slices: Value, fewest: Value) -> Value:
    """Whole strips, unless there are then too few. Never part of a panel: the CPU would fetch most of the rest too."""
    strip = strip_columns(recipe)
    unit = select(ceil_div(n, strip) < fewest, recipe.tiling.columns, strip)
    return ceil_div(ceil_div(n, unit), slices) * unit
