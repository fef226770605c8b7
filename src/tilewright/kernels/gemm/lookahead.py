"""Fetches the weights that come next into L2, while tiles multiply those that are there.

Left alone, the first panel of rows would wait for memory, and the others would leave it idle. So each panel fetches an
equal share of the next slice, a little in each turn of its tiles' inner loop:

    weights   | this slice                  | the next slice              |
              | every panel reads all of it | panel 0 | panel 1 | panel 2 |

A panel that is alone fetches the next strip instead.
"""

from dataclasses import dataclass

from tilewright.ir import Pointer, Value, Var, ceil_div, minimum, select
from tilewright.isa import Tiling
from tilewright.kernels.gemm.recipe import Recipe
from tilewright.kernels.gemm.weights import Weights

# Enough columns for the epilogue to get going, and so few that its stores drain while the next tile multiplies.
STRIP = 64
LINE_BYTES = 64
_WHOLE = 256  # shares are counted in so many parts
_STREAMS = 4
_BYTES_FOR_A_LINE = 256  # while a full tile multiplies so many weights, memory delivers about one line


@dataclass(frozen=True)
class Lookahead:
    """While one panel of rows multiplies one strip, it fetches `share / _WHOLE` of a strip's bytes from `start` on."""

    start: Pointer
    share: Value


class Shares:
    """Deals out the weights that follow a slice, which is `columns` wide and starts `weights`, among so many panels.

    The matrix has `remaining` columns from the slice's first on. With none of them, nothing is fetched.
    """

    def __init__(self, weights: Weights, columns: Value, remaining: Value, panels: Value) -> None:
        self._weights = weights
        self._distance = select(panels > 1, columns, STRIP)
        self._end = weights.nbytes(remaining)
        self._share = ceil_div(panels.fn.index(_WHOLE), panels)

    def lookahead(self, panel: Value, column: Value) -> Lookahead:
        """For that panel, at the strip that lies so many columns into the slice."""
        weights = self._weights
        dealt = weights.nbytes(panel * self._distance + column) * self._share // _WHOLE
        offset = weights.nbytes(self._distance) + dealt
        exists = offset < self._end
        return Lookahead(weights.block.skip(select(exists, offset, 0)), select(exists, self._share, 0))


class Prefetcher:
    """Works through a lookahead, in equal parts side by side."""

    def __init__(self, lookahead: Lookahead, weights: Weights, streams: int) -> None:
        self._streams = streams
        self._share = lookahead.share
        self._spacing = weights.nbytes(STRIP) * lookahead.share // (_WHOLE * streams)
        self._address = Var(lookahead.start.address)

    def advance(self, nbytes: int) -> None:
        """The tile reads so many more bytes."""
        lines = ceil_div(nbytes, _BYTES_FOR_A_LINE)
        for stream in range(self._streams):
            place = Pointer.at(self._address.value).skip(self._spacing * stream)
            for line in range(lines):
                place.skip(line * LINE_BYTES).prefetch(level=2)
        pace = ceil_div(self._share * nbytes, _WHOLE * self._streams)
        self._address.value += minimum(pace, lines * LINE_BYTES)


def prefetcher_for(recipe: Recipe, height: int, lookahead: Lookahead, weights: Weights) -> Prefetcher | None:
    """For a strip's tiles of that height. Low ones have time to fetch every line, and the lowest may need no help."""
    if _reads_unaided(recipe.tiling, height, in_order=bool(recipe.k_block) or recipe.tiling.dot.acc.is_float):
        return None
    return Prefetcher(lookahead, weights, 1 if height == recipe.tiling.rows else _STREAMS)


def _reads_unaided(tiling: Tiling, height: int, *, in_order: bool) -> bool:
    """One or two rows read so fast that the CPU's own prefetcher does better alone, if it gets the streams it wants."""
    return height <= 2 and (tiling.streams == 1 or not in_order)
