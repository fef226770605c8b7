"""Cuts a product into tasks: a block of rows, which a thread packs once, times a slice of the weights."""

from dataclasses import dataclass

from tilewright.ir import Value, Var, ceil_div, clamp, maximum, minimum, round_up, select
from tilewright.kernels.gemm.operands import Workspace
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.tile import strip_columns
from tilewright.runtime.legacy import threads_for

_ALL_SCRATCH = 24 << 20
_BLOCK_BYTES, _BLOCK_ROWS = 2 << 20, 256  # so many rows hide the time to fetch a slice, even from memory
_TASKS_PER_THREAD = 8  # enough for the others to even out one thread's late start
_PACKING_COST = 8  # of packing a value of A, in fetches of a weight


@dataclass(frozen=True)
class Blocking:
    nanoseconds: Value
    threads: Value
    block_rows: Value
    blocks: Value  # in each matrix of the batch
    slice_columns: Value
    slices: Value


def plan(recipe: Recipe, shape: tuple[Value, ...], space: Workspace, team: Value, cache_bytes: int) -> Blocking:
    (batch, m, n, k), tiling, fn = shape, recipe.tiling, team.fn
    panel_bytes, other_bytes = space.panel.nbytes, space.fixed_bytes
    dot, strip, column_bytes = tiling.dot, strip_columns(tiling), recipe.layout.column_bytes(k)
    # Rough rates in a nanosecond: 4 dots, 32 bytes of weights, 4 values in or out.
    nanoseconds = batch * (m * n * k // (4 * dot.lanes * dot.depth) + n * column_bytes // 32 + m * (k + n) // 4)
    threads = threads_for(fn, nanoseconds, team)
    threads = clamp(_ALL_SCRATCH // (panel_bytes + other_bytes), 1, threads)
    batch = maximum(batch, 1)
    tasks = select(threads > 1, ceil_div(threads * _TASKS_PER_THREAD, batch), 1)

    # Threads that share rows each pack them, and threads that share weights each fetch them. Split to balance that.
    splits = Var(fn.index(1))
    with fn.forever() as leave:
        squared = splits.value * splits.value
        leave.when((2 * splits.value * batch > threads) | (squared * n >= threads * m * _PACKING_COST))
        splits.value *= 2
    room = minimum(_ALL_SCRATCH // threads - other_bytes, _BLOCK_BYTES)
    tallest = clamp(maximum(room, 0) // panel_bytes, 1, _BLOCK_ROWS // tiling.rows)
    panels, strips = ceil_div(m, tiling.rows), maximum(ceil_div(n, strip), 1)
    blocks = round_up(maximum(ceil_div(panels, tallest), maximum(tasks // strips // 2, 1)), splits.value)
    block_rows = maximum(ceil_div(panels, blocks), 1) * tiling.rows
    blocks = ceil_div(m, block_rows)

    # A slice stays in L2 while the block's panels pass over it.
    fitting = maximum((cache_bytes // 2) // maximum(column_bytes, 1), tiling.columns)
    fitting -= fitting % select(fitting > strip, strip, tiling.columns)
    slice_columns = minimum(fitting, ceil_div(strips, ceil_div(tasks, maximum(blocks, 1))) * strip)
    return Blocking(nanoseconds, threads, block_rows, blocks, slice_columns, ceil_div(n, slice_columns))
