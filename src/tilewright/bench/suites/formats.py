"""The weight formats: what rotation and 4 bits cost against `"row"`, and what 4 bits save."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench import GBPS, GOPS, OURS, Call, Contender, Figure, Pace, Row, Settings, Shape, Table, contest
from tilewright.bench.linear import linear_row, operands
from tilewright.bench.peers import Linear, onnxruntime_int4, tilewright_int8
from tilewright.bench.suites import headline

_MANY_ROWS = (Shape(64, 3072, 576), Shape(128, 576, 1536), Shape(128, 4096, 4096), Shape(512, 3072, 768))
_AGAINST_PEER = tuple(Shape(m, n, k) for m in (1, 128) for n, k in ((3072, 576), (576, 1536), (4096, 4096)))
_STREAMED = (Shape(1, 3072, 576), Shape(1, 4096, 4096))
_STREAMED_BYTES = 1 << 30
_CALLS_IN_A_CYCLE = 64  # so that the plain read is long enough to use every thread
_SIZED = Shape(1, 1024, 1024)

_FOUR, _EIGHT, _READ = "4 bits", "8 bits", "plain read"


def run(settings: Settings) -> Iterator[Table]:
    rotated: dict[str, Linear] = {"rotated": partial(tilewright_int8, rotate=True), "row": tilewright_int8}
    nibbles: dict[str, Linear] = {_FOUR: partial(tilewright_int8, bits=4), "row": tilewright_int8}
    for threads in settings.thread_counts:
        yield _table('Rotated against "row"', rotated, headline.SHAPES, settings, threads)
        yield _table('4 bits against "row"', nibbles, _MANY_ROWS, settings, threads)
        yield _streaming(settings, threads)
        for offsets in (False, True):
            linears: dict[str, Linear] = {
                OURS: partial(tilewright_int8, bits=4, offsets=offsets),
                "MatMulNBits": partial(onnxruntime_int4, zero_points=offsets),
            }
            title = f"4 bits in blocks of 32, {'with' if offsets else 'without'} offsets, against ONNX Runtime"
            table = _table(title, linears, _AGAINST_PEER, settings, threads)
            table.footer = _sizes(offsets)
            yield table


def _table(
    title: str, linears: Mapping[str, Linear], shapes: Sequence[Shape], settings: Settings, threads: int
) -> Table:
    rows = [linear_row(shape, linears, settings, threads, with_peak=False) for shape in settings.shapes or shapes]
    return Table(title, GOPS, threads, rows)


def _sizes(offsets: bool) -> dict[str, dict[str, Figure]]:
    _, weights = operands(_SIZED)
    packed = tw.pack(tw.quantize(weights, "column", bits=4, offsets=offsets))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.safetensors")
        tw.save(path, {"weights": packed})
        sizes = {"in memory": packed.nbytes, "on disk": path.stat().st_size}
    return {f"bytes a weight, {place}": {OURS: Figure(size / weights.size, "{:.3f}")} for place, size in sizes.items()}


def _streaming(settings: Settings, threads: int) -> Table:
    rows = [_streaming_row(shape, settings, threads) for shape in settings.shapes or _STREAMED]
    notes = [
        f"Each contender cycles through {_STREAMED_BYTES >> 20} MiB of its own. Rates count the bytes of the 4-bit "
        "weights for all three, so the ratio is one of products a second.",
        "The plain read is `tw.max` of that many bytes: one stream for each thread.",
    ]
    return Table("4 bits against 8, with weights that stream from memory", GBPS, threads, rows, notes, scored=False)


def _streaming_row(shape: Shape, settings: Settings, threads: int) -> Row:
    x, weights = operands(shape)
    product = partial(tw.matmul, x, out=x @ weights)
    four, eight = tw.quantize(weights, "column", bits=4), tw.quantize(weights, "column", rotate=True)
    matrix_bytes = tw.pack(four).nbytes
    count = -(-_STREAMED_BYTES // _CALLS_IN_A_CYCLE // matrix_bytes)
    nbytes = count * matrix_bytes
    contenders = [
        Contender(_FOUR, partial(_cycling, product, partial(tw.pack, four), count)),
        Contender(_EIGHT, partial(_cycling, product, partial(tw.pack, eight), count)),
        Contender(_READ, partial(_cycling, tw.max, partial(np.ones, nbytes, np.uint8), 1), unscored="it only reads"),
    ]
    pace = Pace(3 * settings.pace.rounds, settings.pace.turn)  # so many pages even out their own luck
    row = contest(str(shape), nbytes, contenders, settings, threads=threads, pace=pace)
    row.figures["of the read"] = Figure(row.speed(_FOUR) / row.speed(_READ), "{:.0%}")
    return row


def _cycling(use: Callable[[Any], object], make: Callable[[], Any], count: int) -> Call:
    """Each call uses the next `count` of so many copies that no cache holds them."""
    first = make()
    copies = itertools.cycle([first, *(make() for _ in range(_STREAMED_BYTES // first.nbytes))])
    return lambda: [use(next(copies)) for _ in range(count)]
