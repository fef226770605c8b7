"""Attention in floats, over keys and values in plain arrays."""

from dataclasses import dataclass

from tilewright.dtypes import f32
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp, maximum, minimum, round_up
from tilewright.kernels.attention.attend import Attend, Scratch, nanoseconds
from tilewright.kernels.attention.bands import Bias
from tilewright.kernels.attention.pages import PAGE, Page, Rows, page_elements
from tilewright.kernels.attention.partials import Divide, partial_elements
from tilewright.kernels.attention.queries import Queries
from tilewright.kernels.attention.sequences import Block, SequenceKernel
from tilewright.runtime import Arguments, Job, Machine

# Queries in a task. Each task lays its pages out anew, which costs as much as about 4 of them.
_FEWEST_ROWS = 32
_MOST_ROWS = 512


@dataclass(frozen=True)
class Attention(SequenceKernel):
    """A task is one head of keys, and one stretch of the tokens."""

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        pairs, _ = self.survey(fn, args, machine)
        cost = nanoseconds(args.batch * args.heads * pairs, args.batch * args.heads * args.tokens, args.size)
        group = args.heads // args.key_heads
        share = ceil_div(args.batch * args.tokens * args.heads, 4 * machine.threads_for(cost))
        rows = clamp(round_up(share, _FEWEST_ROWS), _FEWEST_ROWS, _MOST_ROWS)
        block = clamp(rows // group, 1, maximum(args.tokens, 1))
        stretches = ceil_div(args.tokens, block)
        return Job(
            tasks=args.batch * stretches * args.key_heads,
            nanoseconds=cost,
            scratch_bytes=self._scratch(args, group, block).bytes,
            values={"group": group, "block": block, "stretches": stretches},
        )

    def _scratch(self, args: Arguments, group: Value, block: Value) -> Scratch:
        own = page_elements(args.size, args.value_size) + block * group * partial_elements(args.value_size)
        return Scratch(block * group, group, args.size, args.value_size, own * f32.size)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        length = job.values["block"]
        rest, key_head = divmod(index, args.key_heads)
        item, stretch = divmod(rest, job.values["stretches"])
        with self.blocks(fn, args, stretch * length, length) as block:
            self._block(args, job, scratch, item, key_head, block)

    def _block(self, args: Arguments, job: Job, scratch: Pointer, item: Value, key_head: Value, block: Block) -> None:
        fn, group = scratch.fn, job.values["group"]
        head = key_head * group
        rows, workspace, own = self._scratch(args, group, job.values["block"]).parts(scratch)
        page = Page(own, args.size, args.value_size)
        queries = Queries(rows, page.end, block.tokens, group, args.size, args.value_size, block.position, block.window)
        q = args.q.at(item, block.first_token, head)
        queries.load(self.isa, q, args.q.strides[1], args.q.strides[2], args.scale)

        start, stop = queries.reach(block.keys)
        with fn.loop(start, maximum(stop, start + 1), PAGE) as key:  # with no keys, an empty page gives the zeros
            keys = minimum(stop - key, PAGE)
            place = (item, block.first_key + key, key_head)
            k, v = (Rows(array.at(*place), array.strides[1]) for array in (args.k, args.v))
            page.store(self.isa, 0, k, v, keys)
            bias = Bias(args.bias.at(item, head, block.first, key), *args.bias.strides[1:]) if self.bias else None
            attend = Attend(self.isa, f32, self.bias)
            attend(page.keys, page.keys, keys, key > start, workspace, queries.from_key(key), bias)

        out = (args.out.at(item, block.first_token, head), *args.out.strides[1:3])
        Divide(self.isa, self.out).call(fn, *out, queries.partials, queries.tokens, group, args.value_size)
