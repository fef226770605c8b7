"""Packed int8 weights against every peer, on shapes from real models."""

from collections.abc import Iterator

from tilewright.bench import GOPS, Settings, Shape, Table
from tilewright.bench.linear import add_uniform_errors, linear_row
from tilewright.bench.peers import LINEARS

SHAPES = (
    Shape(1, 768, 768),
    Shape(1, 4096, 4096),
    Shape(8, 3072, 768),
    Shape(32, 32, 32),
    Shape(128, 1536, 384),
    Shape(128, 768, 3072),
    Shape(512, 3072, 768),
    Shape(1024, 1024, 1024),
    Shape(37, 1000, 555),
)


def run(settings: Settings) -> Iterator[Table]:
    for threads in settings.thread_counts:
        rows = [
            add_uniform_errors(linear_row(shape, LINEARS, settings, threads), shape, LINEARS, threads)
            for shape in settings.shapes or SHAPES
        ]
        yield Table("float32 @ int8 weights, MxNxK", GOPS, threads, rows)
