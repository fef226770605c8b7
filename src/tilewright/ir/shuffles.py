"""Rearrangements of several vectors, in steps that every CPU has an instruction for."""

from collections.abc import Sequence

from tilewright.ir.values import Value


def concat(vectors: Sequence[Value]) -> Value:
    """A power of two of like vectors or scalars, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = concat(vectors[:half]), concat(vectors[half:])
    return first.take(range(2 * first.lanes), second)


def interleave(vectors: Sequence[Value]) -> Value:
    """Lane 0 of each of a power of two of vectors, then lane 1 of each, and so on."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = interleave(vectors[:half]), interleave(vectors[half:])
    starts = (source + lane for lane in range(0, first.lanes, half) for source in (0, first.lanes))
    return first.take((start + i for start in starts for i in range(half)), second)


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each of the squares that lie side by side in `vectors`, one row of each in a vector.

    With squares 128 bits wide, no element leaves its 128-bit lane, which is the cheap case on x86.
    """
    side, lanes = len(vectors), vectors[0].lanes

    def zipped(x: Value, y: Value, start: int) -> Value:
        picks = (square + start + i for square in range(0, lanes, side) for i in range(side // 2))
        return x.take((pick + source for pick in picks for source in (0, lanes)), y)

    rows = list(vectors)
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [zipped(x, y, start) for x, y in pairs for start in (0, side // 2)]
    return rows
