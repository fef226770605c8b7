"""The product's kernel. A task is a block of rows of A times a slice of the weights:

                             slice
                        +--+--+--+--+- -
                        |  |  |  |  |          B, packed: a slice stays in L2, and the next is fetched: lookahead.py
                        +--+--+--+--+- -
           +--------+   +--+--+--+--+
    block  | band   |   |##|##|->|  |          pack the block into bands, unless this thread has just done so
           +--------+   +--+--+--+--+          for each band of the block, and each few columns of the slice:
           | band   |   |  |  |  |  |              out = epilogue(band @ columns)
           +--------+   +--+--+--+--+
               A             out

Its three stages are interfaces: a source of rows (`sources.py`), an engine (`by_vectors.py` or `by_matrices.py`) and
an epilogue. Each result is summed over all of K by one thread, so its bits depend on neither blocking nor threads.
"""

from dataclasses import dataclass, field, replace

from tilewright.dtypes import f32, u8
from tilewright.ir import Function, Pointer, Value, minimum
from tilewright.kernels.gemm import blocking
from tilewright.kernels.gemm.block import Block
from tilewright.kernels.gemm.by_matrices import ByMatrices
from tilewright.kernels.gemm.by_vectors import ByVectors
from tilewright.kernels.gemm.epilogue import Epilogue
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.scratch import Scratch
from tilewright.kernels.gemm.sources import MatrixRows, Rows, Source
from tilewright.kernels.gemm.stepped import Widen
from tilewright.kernels.gemm.weights import Weights
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Signature


@dataclass(frozen=True)
class Gemm(Kernel):
    """`out = epilogue(rows @ b)` for a batch. `b` is packed, and all other strides are free."""

    recipe: Recipe
    epilogue: Epilogue
    source: Source = field(default_factory=MatrixRows)

    @property
    def signature(self) -> Signature:
        inputs = self.recipe.inputs
        return (
            *self.source.signature(inputs),
            In("input_scales", f32, "k", dense=True) if inputs.input_scales else None,
            In("b", u8, "... size", dense=True),
            *self.epilogue.signature,
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        sizes = blocking.Sizes(args.batch, args.m, args.n, self.source.depth(args))
        return blocking.plan(self.recipe, sizes, self._scratch(args), machine)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        cut = blocking.Blocking(**job.values)
        number, slice_number = divmod(index, cut.slices)
        matrix, block_number = divmod(number, cut.blocks)
        top = block_number * cut.block_rows
        rows = Rows(matrix, top, minimum(args.m - top, cut.block_rows))
        block = Block(self.isa, self.recipe, self.epilogue, args, self._scratch(args), scratch, rows)

        held = Scratch.held_block(scratch)
        with fn.when(held[0] != number + 1):
            held[0] = number + 1
            block.pack(self.source)
        multiply = self._multiply_stepped if self.recipe.weights.stepped else self._multiply
        multiply(fn, block, cut.slice(slice_number, args.n))

    def _multiply_stepped(self, fn: Function, block: Block, slice: blocking.Slice) -> None:
        """See `stepped.py`."""
        wide, room, width = self.recipe.widened(self.isa), block.scratch.widened(block.mine), block.scratch.wide_columns
        with fn.branch(block.args.m <= self.recipe.unwidened_rows) as (few, many):
            with few:
                ByVectors(block, slice, None).multiply()
            with many, fn.loop(slice.left, slice.right, width) as left:
                right = minimum(left + width, slice.right)
                Widen(self.isa, self.recipe.layout, wide.layout).call(
                    fn, target=room, source=block.weights(left).block, k=block.k, columns=right - left
                )
                widened = Weights.of(wide.layout, room, block.k)
                widened = replace(widened, block=room.skip(-widened.nbytes(left)))
                part = replace(slice, left=left, right=right, width=minimum(width, slice.width))
                self._multiply(fn, replace(block, recipe=wide, widened=widened), part)

    def _multiply(self, fn: Function, block: Block, slice: blocking.Slice) -> None:
        matrix = block.recipe.matrix
        needs_twin = block.may_flush(slice.left, slice.right) if self.recipe.flushing_dot else None
        if not matrix:
            ByVectors(block, slice, needs_twin, self.source.is_often_narrow).multiply()
            return
        takes_vectors = block.args.m <= matrix.few_rows if needs_twin is None else needs_twin
        with fn.branch(takes_vectors) as (vectors, matrices):
            with vectors:
                ByVectors(block, slice, needs_twin, self.source.is_often_narrow).multiply()
            with matrices:
                ByMatrices(block, slice).multiply()

    def _scratch(self, args: Arguments) -> Scratch:
        return Scratch(self.isa, self.recipe, self.source, args, self.epilogue.arrays(args))
