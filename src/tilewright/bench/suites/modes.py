"""The price of accuracy: `inputs="group"` and `inputs="float"` against `inputs="row"`."""

from collections.abc import Iterator
from functools import partial

from tilewright.bench import GOPS, Settings, Table
from tilewright.bench.linear import linear_row
from tilewright.bench.peers import tilewright_int8
from tilewright.bench.suites.headline import SHAPES


def run(settings: Settings) -> Iterator[Table]:
    shapes = settings.shapes or SHAPES
    for mode in ("group", "float"):
        linears = {inputs: partial(tilewright_int8, inputs=inputs) for inputs in (mode, "row")}
        for threads in settings.thread_counts:
            rows = [linear_row(shape, linears, settings, threads, with_peak=False) for shape in shapes]
            yield Table(f'inputs="{mode}" against inputs="row"', GOPS, threads, rows)
