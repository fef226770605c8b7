"""Fetches the weights that come next into L2, while tiles multiply those that are there.

Left alone, the first band of rows would wait for memory, and the others would leave it idle. So each band fetches its
rows' share of the next slice, a little in each iteration of its tiles' inner loop:

    weights   | this slice                 | the next slice           |
              | every band reads all of it | band 0 | band 1 | band 2 |

A full tile may have few instructions to spare, so its share has a limit. A lower one at the end takes all that is left.
A band that is alone fetches the next strip, or stays just ahead of itself where the CPU reads best in one stream.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from tilewright.dtypes import i32
from tilewright.ir import Pointer, Value, Var, ceil_div, maximum, minimum, select
from tilewright.isa import Tiling
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import Weights

# Enough columns for the epilogue to get going, and so few that its stores drain while the next tile multiplies.
STRIP = 64
LINE_BYTES = 64
_WHOLE = 256  # shares are counted in so many parts
_UNAIDED_ROWS = 2
_LOW_TILE_STREAMS = 4
_JUST_AHEAD_BYTES = 4096  # what a core has under way from memory


@dataclass(frozen=True)
class Lookahead:
    """While one band multiplies one strip, it fetches `share / _WHOLE` of a strip's bytes from `start` on."""

    start: Pointer
    share: Value


class Shares:
    """Deals out the weights that follow a slice, which is `columns` wide and starts `weights`, among a block's bands.

    The matrix has `remaining` columns from the slice's first on. With none of them, nothing is fetched.
    """

    def __init__(self, weights: Weights, columns: Value, remaining: Value, rows: Value, tiling: Tiling) -> None:
        self._weights = weights
        self._rows = rows
        self._height = height = tiling.rows
        alone = _JUST_AHEAD_BYTES if _reads_one_stream(tiling) else weights.nbytes(STRIP)
        self._distance = select(rows > height, weights.nbytes(columns), alone)
        self._end = weights.nbytes(remaining)
        fair_share = ceil_div(rows.fn.index(_WHOLE * height), rows)
        self._share = minimum(fair_share, _WHOLE * LINE_BYTES // tiling.lookahead_bytes)

    def lookahead(self, row: Value, column: Value) -> Lookahead:
        """For the band that starts at `row`, and the strip that lies so many columns into the slice."""
        weights, distance = self._weights, self._distance
        dealt = row // self._height * self._share
        share = select(row + self._height > self._rows, maximum(_WHOLE - dealt, 0), self._share)
        offset = distance + (distance * dealt + weights.nbytes(column) * share) // _WHOLE
        exists = offset < self._end
        return Lookahead(weights.block.skip(select(exists, offset, 0)), select(exists, share, 0))


class Prefetcher:
    """Works through a lookahead, in `streams` equal parts side by side.

    Each asks for a line, into that `level` of the cache, while the tile reads `bytes_for_a_line`.
    """

    def __init__(
        self, lookahead: Lookahead, weights: Weights, streams: int, bytes_for_a_line: int, level: Literal[1, 2]
    ) -> None:
        self._bytes_for_a_line = bytes_for_a_line
        self._level = level
        self._streams = streams
        self._share = lookahead.share
        self._spacing = weights.nbytes(STRIP) * lookahead.share // (_WHOLE * streams)
        self._address = Var(lookahead.start.address)

    def for_iterations(self, nbytes: int) -> Callable[[], None]:
        """What to emit in each iteration of a loop that reads so many bytes in one."""
        pace = ceil_div(self._share * nbytes, _WHOLE * self._streams)
        return partial(self._advance, ceil_div(nbytes, self._bytes_for_a_line), pace)

    def _advance(self, lines: int, pace: Value) -> None:
        for stream in range(self._streams):
            place = Pointer.at(self._address.value).skip(self._spacing * stream)
            for line in range(lines):
                place.skip(line * LINE_BYTES).prefetch(self._level)
        self._address.value += pace


def _reads_one_stream(tiling: Tiling) -> bool:
    """Whether its tiles read the weights in the order in which they lie. Low tiles of floats span several panels."""
    return tiling.streams == 1 and tiling.dot.acc is i32


def minds_idle_prefetches(recipe: Recipe) -> bool:
    """Whether low tiles are so light that fetching weights which are in L2 already costs them a quarter."""
    tiling = recipe.tiling
    return not (tiling.prefetch_bytes or recipe.k_block or recipe.weights.stepped or _reads_one_stream(tiling))


def prefetcher_for(recipe: Recipe, height: int, lookahead: Lookahead, weights: Weights) -> Prefetcher | None:
    """For a strip's tiles of that height. A low one waits for memory anyway, so it asks for every line, into L1."""
    tiling = recipe.tiling
    if height == tiling.rows and tiling.lookahead_bytes > LINE_BYTES:
        return Prefetcher(lookahead, weights, 1, tiling.lookahead_bytes, level=2)
    # The lowest read so fast that the CPU's own prefetcher does better alone, unless blocks slow them.
    if height <= _UNAIDED_ROWS and not (tiling.dot.acc is i32 and recipe.weights.block_length):
        return None
    if tiling.streams == 1:  # where a tile reads several, the CPU's own prefetcher does better too
        return Prefetcher(lookahead, weights, 1, LINE_BYTES, level=1) if _reads_one_stream(tiling) else None
    return Prefetcher(lookahead, weights, _LOW_TILE_STREAMS, _LOW_TILE_STREAMS * LINE_BYTES, level=1)
