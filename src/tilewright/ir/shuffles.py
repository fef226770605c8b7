"""Rearrangements of several vectors, in steps that every CPU has an instruction for."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tilewright.dtypes import u64
from tilewright.ir.values import Value

Labels: TypeAlias = tuple[Any, ...]


def concat(vectors: Sequence[Value]) -> Value:
    """A power of two of like vectors or scalars, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = concat(vectors[:half]), concat(vectors[half:])
    return first.take(range(2 * first.lanes), second)


def interleave(vectors: Sequence[Value]) -> Value:
    """Lane 0 of each of a power of two of vectors, then lane 1 of each, and so on."""
    dtype, side = vectors[0].dtype, 16 // vectors[0].dtype.size
    if len(vectors) == 1 or vectors[0].lanes < side:
        return _interleave_runs(vectors, 1)
    # First within each 128 bits, and then those whole. Left to itself, LLVM works on a quarter of a register.
    return _interleave_runs([row.view(u64) for row in _zip(vectors, side)], 2).view(dtype)


def _interleave_runs(vectors: Sequence[Value], run: int) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = _interleave_runs(vectors[:half], run), _interleave_runs(vectors[half:], run)
    starts = (source + lane for lane in range(0, first.lanes, half * run) for source in (0, first.lanes))
    return first.take((start + i for start in starts for i in range(half * run)), second)


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each of the squares that lie side by side in `vectors`, one row of each in a vector.

    With squares 128 bits wide, no element leaves its 128-bit lane, which is the cheap case on x86.
    """
    return _zip(vectors, len(vectors))


def _zip(vectors: Sequence[Value], side: int) -> list[Value]:
    """Interleave each stretch of `side` lanes by itself, into that stretch of each result in turn."""
    lanes, half = vectors[0].lanes, len(vectors) // 2

    def zipped(x: Value, y: Value, start: int) -> Value:
        picks = (square + start + i for square in range(0, lanes, side) for i in range(side // 2))
        return x.take((pick + source for pick in picks for source in (0, lanes)), y)

    rows = list(vectors)
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [zipped(x, y, start) for x, y in pairs for start in (0, side // 2)]
    return rows


def regroup(vectors: Mapping[Labels, Value], wanted: Sequence[Labels], width: int) -> list[Value]:
    """From vectors whose lanes bear the given labels, the vectors that bear the `wanted` ones, which are sorted.

    Labels name the first lanes of `width`, and every further `width` lanes of a vector move alike. The method is a
    merge sort, run while code is generated: for a transposition its merges are the CPU's zips, n log n in all.
    """
    sources = sorted(vectors, key=min)
    if len(sources) > 2:
        middle = 1 << (len(sources) - 1).bit_length() - 1
        merged: dict[Labels, Value] = {}
        for half in (sources[:middle], sources[middle:]):
            labels = sorted(label for source in half for label in source)
            parts = [tuple(labels[start : start + width]) for start in range(0, len(labels), width)]
            merged |= zip(parts, regroup({source: vectors[source] for source in half}, parts, width), strict=True)
        vectors = merged
    return [_gather(vectors, labels, width) for labels in wanted]


def _gather(vectors: Mapping[Labels, Value], wanted: Labels, width: int) -> Value:
    held, *others = (labels for labels in vectors if set(labels) & set(wanted))
    result = vectors[held]
    for other in others or [held]:
        lane_of = {label: n + first for first, own in ((result.lanes, other), (0, held)) for n, label in enumerate(own)}
        picks = [*(lane_of.get(label, n) for n, label in enumerate(wanted)), *range(len(wanted), width)]
        starts = range(0, result.lanes, width)
        result = result.take((start + pick for start in starts for pick in picks), vectors[other])
        held = tuple(label if label in lane_of else None for label in wanted)
    return result
