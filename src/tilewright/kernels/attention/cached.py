"""Attention over a cache, in three launches: store the new keys and values, make partials, and merge them.

The work comes as tables. A run is up to 16 new tokens of one sequence, whose keys lie in one block of a page. A piece
is a run and some of its pages. Most runs are one piece. A lone token has a piece for each page, so that many threads
can share it. The partials of piece `i` start at row `run.token + i`.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tilewright.dtypes import DType, f16, f32, i64
from tilewright.ir import Function, Pointer, Value, Var, maximum, minimum, select
from tilewright.kernels.attention.attend import Attend, Scratch, nanoseconds
from tilewright.kernels.attention.pages import LANES, PAGE, Page, Rows, page_elements
from tilewright.kernels.attention.partials import Divide, Merge
from tilewright.kernels.attention.queries import Queries
from tilewright.runtime import Arguments, In, InOut, Job, Kernel, Machine, Out, Scalar, Signature

Number = TypeVar("Number", int, Value)


class Header(NamedTuple, Generic[Number]):
    is_open: Number
    layers: Number
    heads: Number
    size: Number


class Run(NamedTuple, Generic[Number]):
    token: Number  # the first, among the tokens of all the sequences
    tokens: Number
    position: Number  # of the first, in its sequence
    first_page: Number  # where its sequence begins in the table of pages
    first_piece: Number
    pieces: Number


class Piece(NamedTuple, Generic[Number]):
    run: Number
    start: Number  # a key's position, at the start of a page
    stop: Number


_RUNS = In("runs", i64, "run_count run_fields", dense=True)
_PIECES = In("pieces", i64, "piece_count piece_fields", dense=True)
_PAGES = In("pages", i64, "page_count", dense=True)  # addresses of (layers, heads) pages of float16


def _run(args: Arguments, index: Value) -> Run[Value]:
    return Run(*(args.runs.at(index)[field] for field in range(len(Run._fields))))


def _piece(args: Arguments, index: Value) -> Piece[Value]:
    return Piece(*(args.pieces.at(index)[field] for field in range(len(Piece._fields))))


def _page(args: Arguments, run: Run[Value], position: Value, key_head: Value) -> Pointer:
    pages = Pointer.at(args.pages.data[run.first_page + position // PAGE], f16)
    start: Value = (args.layer * args.key_heads + key_head) * page_elements(args.size, args.size)
    return pages + start


@dataclass(frozen=True)
class Append(Kernel):
    """Write the new keys and values to their pages. It is the first launch, so it checks that the cache fits."""

    k: DType
    v: DType

    @property
    def signature(self) -> Signature:
        return (
            In("k", self.k, "tokens key_heads size", dense=True),
            In("v", self.v, "tokens key_heads size", dense=True),
            In("header", i64, "header_fields", dense=True),
            _RUNS,
            _PAGES,
            Scalar("layer", i64),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        header = Header(*(args.header.data[field] for field in range(len(Header._fields))))
        machine.require(header.is_open.ne(0), "the step is over: use it inside its `with extending(...)` block")
        is_a_layer = (args.layer >= 0) & (args.layer < header.layers)
        machine.require(is_a_layer, "there is no layer {} in a cache of {} layers", args.layer, header.layers)
        fits = args.key_heads.eq(header.heads) & args.size.eq(header.size)
        message = "k and v have {} heads of size {}, but the cache has {} of size {}"
        machine.require(fits, message, args.key_heads, args.size, header.heads, header.size)
        tasks = args.run_count * args.key_heads
        return Job(tasks, nanoseconds=tasks * args.size * 8)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        number, key_head = divmod(index, args.key_heads)
        run = _run(args, number)
        page = Page(_page(args, run, run.position, key_head), args.size, args.size)
        k, v = (Rows(array.at(run.token, key_head), array.strides[0]) for array in (args.k, args.v))
        page.store(self.isa, run.position % PAGE, k, v, run.tokens)


@dataclass(frozen=True)
class AttendPieces(Kernel):
    """A task is one piece and one head of keys, so each key is read once for its whole group of queries."""

    q: DType

    @property
    def signature(self) -> Signature:
        return (
            In("q", self.q, "tokens heads size", dense=True),
            _RUNS,
            _PIECES,
            _PAGES,
            Out("partials", f32, "key_heads rows group width", dense=True),
            Scalar("layer", i64),
            Scalar("scale", f32),
            Scalar("window", i64),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        pairs = Var(fn.index(0))
        with fn.loop(args.piece_count) as index:
            piece = _piece(args, index)
            rows = maximum(_run(args, piece.run).tokens * args.group, 8)  # fewer wait for the memory
            pairs.value += rows * minimum(piece.stop - piece.start, args.window)
        return Job(
            tasks=args.piece_count * args.key_heads,
            nanoseconds=nanoseconds(pairs.value * args.key_heads, args.tokens * args.heads, args.size),
            scratch_bytes=self._scratch(args).bytes,
        )

    def _first_page(self, args: Arguments, task: Value) -> Pointer:
        number, key_head = divmod(task, args.key_heads)
        piece = _piece(args, number)
        return _page(args, _run(args, piece.run), piece.start, key_head)

    def _scratch(self, args: Arguments) -> Scratch:
        return Scratch(minimum(args.tokens, LANES) * args.group, args.group, args.size, args.size)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        number, key_head = divmod(index, args.key_heads)
        piece = _piece(args, number)
        run = _run(args, piece.run)
        rows, workspace, _ = self._scratch(args).parts(scratch)
        queries = Queries(
            rows=rows,
            partials=args.partials.at(key_head, run.token + number),
            tokens=run.tokens,
            group=args.group,
            size=args.size,
            value_size=args.size,
            position=run.position,
            window=args.window,
        )
        queries.load(
            self.isa, args.q.at(run.token, key_head * args.group), args.q.strides[0], args.q.strides[1], args.scale
        )
        start = maximum(queries.reach(piece.stop)[0], piece.start)
        start = minimum(start, (piece.stop - 1) & -PAGE)  # a piece behind the window still writes its empty partials
        next_tasks_page = self._first_page(args, minimum(index + 1, args.piece_count * args.key_heads - 1))
        with fn.loop(start, piece.stop, PAGE) as key:
            page = _page(args, run, key, key_head)
            following = _page(args, run, minimum(key + PAGE, piece.stop - 1), key_head)
            ahead = Pointer.at(select(key + PAGE < piece.stop, following.address, next_tasks_page.address))
            Attend(self.isa, f16)(
                page, ahead, minimum(piece.stop - key, PAGE), key > start, workspace, queries.from_key(key)
            )


@dataclass(frozen=True)
class MergePieces(Kernel):
    """Merge the partials of each run's pieces in order, and divide."""

    out: DType

    @property
    def signature(self) -> Signature:
        return (
            InOut("partials", f32, "key_heads rows group width", dense=True),
            _RUNS,
            Out("out", self.out, "tokens heads size", dense=True),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(tasks=args.run_count * args.key_heads, nanoseconds=args.rows * args.heads * args.width // 16)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        number, key_head = divmod(index, args.key_heads)
        run = _run(args, number)
        row = run.token + run.first_piece
        totals = args.partials.at(key_head, row)
        with fn.loop(1, run.pieces) as piece:
            Merge(self.isa).call(fn, totals, args.partials.at(key_head, row + piece), args.group, args.size)
        out = (args.out.at(run.token, key_head * args.group), *args.out.strides[:2])
        Divide(self.isa, self.out).call(fn, *out, totals, run.tokens, args.group, args.size)
