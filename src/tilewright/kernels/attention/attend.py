"""Some queries against one page, a band of them at a time."""

from dataclasses import dataclass, fields, replace
from typing import ClassVar

from tilewright.dtypes import DType, f32, i64
from tilewright.ir import Function, Pointer, Ptr, Value, maximum, select
from tilewright.kernels.attention.bands import Band, Bias
from tilewright.kernels.attention.pages import PAGE, padded
from tilewright.kernels.attention.partials import Merge, partial_elements
from tilewright.kernels.attention.positional import Subroutine
from tilewright.kernels.attention.queries import Queries

_BAND = 24  # rows at a time: whole tiles on every CPU, whose scores take 12 KiB of L1


def nanoseconds(pairs: Value, queries: Value, size: Value) -> Value:
    """Roughly what `queries` take that meet `pairs` keys between them."""
    return (pairs + 8 * queries) * (size + 8) >> 5


@dataclass(frozen=True)
class Scratch:
    """A task's memory: its queries' rows, the workspace of `Attend`, and whatever else it needs."""

    rows: Value
    group: Value
    size: Value
    value_size: Value
    own_bytes: Value | int = 0

    @property
    def _starts(self) -> tuple[Value, Value]:
        workspace = self.rows * padded(self.size)
        return workspace, workspace + maximum(self.group, _BAND) * (PAGE + partial_elements(self.value_size))

    @property
    def bytes(self) -> Value:
        return self._starts[1] * f32.size + self.own_bytes

    def parts(self, scratch: Pointer) -> tuple[Pointer, Pointer, Pointer]:
        rows = scratch.view(f32)
        workspace, own = self._starts
        return rows, rows + workspace, rows + own


@dataclass(frozen=True)
class Attend(Subroutine):
    """Make the queries' partials over the first `keys` keys of a page, or with `merges`, add to them.

    Meanwhile it fetches the page `ahead`, if pages are a cache's.
    """

    dtype: DType  # of the page
    bias: DType | None = None

    parameters: ClassVar = (Ptr(), Ptr(), i64, i64, Ptr(f32), Ptr(f32), Ptr(f32), *[i64] * 6, Ptr(), i64, i64, i64)

    def __call__(
        self,
        page: Pointer,
        ahead: Pointer,
        keys: Value,
        merges: Value,
        workspace: Pointer,
        queries: Queries,
        bias: Bias | None = None,
    ) -> None:
        query_fields = (getattr(queries, field.name) for field in fields(queries))
        self.call(page.fn, page, ahead, keys, merges.to(i64), workspace, *query_fields, *(bias or (page, 0, 0, 0)))

    def emit(self, fn: Function) -> None:
        page, ahead, keys, merges, scores = fn.args[:5]
        queries = Queries(*fn.args[5:-4])
        bias = Bias(fn.args[-4].view(self.bias), *fn.args[-3:]) if self.bias else None
        spare_partials = scores + maximum(queries.group, _BAND) * PAGE
        band_tokens = maximum(_BAND // queries.group, 1)
        with fn.loop(0, queries.tokens, band_tokens) as token:
            own = queries.band(token, band_tokens)
            partials = Pointer.at(select(merges.ne(0), spare_partials.address, own.partials.address), f32)
            band = Band(self.isa, replace(own, partials=partials), page.view(self.dtype), keys, scores, ahead)
            with fn.when(merges.eq(0) | (band.start < band.stop)):
                band.score()
                band.mask_and_find_tops(bias.from_token(token) if bias else None)
                band.weigh()
                band.sum_values()
                with fn.when(merges.ne(0)):
                    Merge(self.isa).call(fn, own.partials, partials, band.rows, own.value_size)
