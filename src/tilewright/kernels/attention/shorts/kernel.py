"""The tasks, and their loops over pages and bands."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import f32
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp, maximum, minimum, round_up, select
from tilewright.kernels.attention.pages import PAGE, Rows
from tilewright.kernels.attention.partials import LOG2_E
from tilewright.kernels.attention.sequences import Block, SequenceKernel
from tilewright.kernels.attention.shorts.band import Band
from tilewright.kernels.attention.shorts.codes import (
    LARGEST_CODE,
    EncodeRows,
    EncodeValues,
    Measure,
    largest_score_code,
    word_type,
)
from tilewright.kernels.attention.shorts.scratch import Scratch
from tilewright.kernels.attention.shorts.tiles import BAND, TALLEST
from tilewright.kernels.copy import Copy, Matrix
from tilewright.runtime import Arguments, Job, Machine, Tensor

# Each block quantizes its pages anew, which costs as much as about 12 queries.
_MOST_BANDS = 11
_TASKS_PER_THREAD = 4


@dataclass(frozen=True)
class ShortAttention(SequenceKernel):
    """A task is one head of queries, and one stretch of the tokens.

    A stretch is no longer than the sequences need, so the next head finds the same rows still in the cache.
    """

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        pairs, longest = self.survey(fn, args, machine)
        heads = args.batch * args.heads
        cost = heads * (pairs + 32 * args.tokens) * (args.size + 16) >> 6
        share = ceil_div(heads * args.tokens, _TASKS_PER_THREAD * machine.threads_for(cost))
        length = clamp(ceil_div(minimum(share, longest), BAND), 1, _MOST_BANDS) * BAND
        stretches = ceil_div(args.tokens, length)
        return Job(
            tasks=heads * stretches,
            nanoseconds=cost,
            scratch_bytes=Scratch(self.isa, args.size, args.value_size, length).nbytes,
            values={"length": length, "stretches": stretches, "group": args.heads // args.key_heads},
        )

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        length = job.values["length"]
        rest, head = divmod(index, args.heads)
        item, stretch = divmod(rest, job.values["stretches"])
        layout = Scratch(self.isa, args.size, args.value_size, length)
        task = _Task(self, fn, args, layout, layout.carve(scratch), item, head, head // job.values["group"])
        with self.blocks(fn, args, stretch * length, length) as block:
            task.attend(block)


@dataclass(frozen=True)
class _Task:
    kernel: ShortAttention
    fn: Function
    args: Arguments
    scratch: Scratch
    parts: Mapping[str, Pointer]
    item: Value
    head: Value
    key_head: Value

    def attend(self, block: Block) -> None:
        fn, args = self.fn, self.args
        with fn.loop(0, block.tokens, BAND) as first:
            self._quantize_queries(block, first, minimum(block.tokens - first, BAND))
        stop = clamp(block.position + block.tokens, 0, block.keys)
        start = clamp(block.position + 1 - block.window, 0, stop) & -PAGE
        with fn.loop(start, maximum(stop, start + 1), PAGE) as key:  # with no keys, an empty page gives the zeros
            keys = minimum(stop - key, PAGE)
            self._quantize_page(block.first_key + key, keys)
            with fn.loop(0, block.tokens, BAND) as first:
                band = Band(self.scratch, self.parts, first, minimum(block.tokens - first, BAND), keys)
                band.score()
                self._mask(band, block, key)
                band.weigh()
                band.sum_values()
                out = self._rows(args.out, block.first_token + first, self.head)
                band.finish(out, is_first=key.eq(start), is_last=key + PAGE >= stop)

    def _mask(self, band: Band, block: Block, key: Value) -> None:
        position = block.position + band.first - key
        if self.kernel.bias:
            bias = Matrix.within(self.args.bias, self.item, self.head, block.first + band.first, key)
            band.mask(bias, position, block.window)
        else:
            with self.fn.when(self.args.window > 0):
                band.mask(None, position, block.window)

    def _quantize_queries(self, block: Block, first: Value, count: Value) -> None:
        """One band of them. They pass through the place of the keys, which is still free."""
        fn, isa, args, words = self.fn, self.kernel.isa, self.args, self.scratch.words
        lanes, word = isa.lanes(f32), word_type(isa)
        scales = self.parts["query_scales"] + first
        rows = self._rows(args.q, block.first_token + first, self.head)
        self._quantize(EncodeRows, self.parts["keys"], scales, rows, count)
        transposed = Matrix.dense(self.parts["queries"] + first * words, BAND * word.size)
        plain = Matrix.dense(self.parts["keys"], words * word.size)
        Copy(isa, word.size)(transposed, plain.transposed, words, round_up(count, lanes))
        with fn.loop(0, count, lanes) as query:
            # A lane with no query has a scale that could make subnormal scores, which are slow.
            own = select(fn.first_lanes(count - query, lanes), (scales + query).load(lanes), 0.0)
            (scales + query).store(own * (args.scale * LOG2_E))

    def _quantize_page(self, token: Value, count: Value) -> None:
        fn, lanes = self.fn, self.kernel.isa.lanes(f32)
        key_scales, value_scales = self.parts["key_scales"], self.parts["value_scales"]
        keys, values = (self._rows(array, token, self.key_head) for array in (self.args.k, self.args.v))
        self._quantize(EncodeRows, self.parts["keys"], key_scales, keys, count)
        self._quantize(EncodeValues, self.parts["values"], value_scales, values, count)
        # The NaN of a value's scale moves to its key's, where a mask can overwrite it.
        with fn.loop(0, count, lanes) as i:
            scales = (value_scales + i).load(lanes)
            is_finite = (scales - scales).eq(0.0)
            (key_scales + i).store(select(is_finite, (key_scales + i).load(lanes), scales))
            (value_scales + i).store(select(is_finite, scales, 0.0))
        (key_scales + count).store(fn.const(f32, math.nan, TALLEST))
        value_scales[count] = 0.0

    def _quantize(
        self, encode: type[EncodeRows | EncodeValues], words: Pointer, scales: Pointer, rows: Rows, count: Value
    ) -> None:
        fn, isa, dtype = self.fn, self.kernel.isa, rows.data.dtype
        if encode is EncodeValues:
            size, largest = self.args.value_size, fn.const(f32, LARGEST_CODE)
        else:
            size, largest = self.args.size, largest_score_code(self.args.size)
        reciprocals = self.parts["reciprocals"]
        Measure(isa, dtype).call(fn, scales, reciprocals, *rows, count, size, largest)
        encode(isa, dtype).call(fn, words, reciprocals, *rows, count, size)

    def _rows(self, array: Tensor, token: Value, head: Value) -> Rows:
        return Rows(array.at(self.item, token, head), array.strides[1])
