"""`tw.ncnn.Gemm` against ncnn's own Gemm layer: int8, with a constant B, on the headline shapes."""

from collections.abc import Iterator

import numpy as np

import tilewright as tw
from tilewright.bench import GOPS, OURS, Call, Settings, Table
from tilewright.bench.linear import linear_row
from tilewright.bench.peers import ncnn_int8
from tilewright.bench.suites.headline import SHAPES
from tilewright.dtypes import Array


def our_layer(x: Array, w: Array, threads: int) -> Call:
    b, out = tw.quantize(w, per="tensor"), np.empty((len(x), w.shape[1]), np.float32)
    layer = tw.ncnn.Gemm(int8_scale_term=2, B_data=b.codes, B_data_int8_scale=1 / b.scales)
    return lambda: layer(x, out=out)


def run(settings: Settings) -> Iterator[Table]:
    layers = {OURS: our_layer, "ncnn": ncnn_int8}
    for threads in settings.thread_counts:
        rows = [linear_row(shape, layers, settings, threads) for shape in settings.shapes or SHAPES]
        yield Table("ncnn's int8 Gemm layer with a constant B, MxNxK", GOPS, threads, rows)
