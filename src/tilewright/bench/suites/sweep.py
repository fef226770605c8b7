"""The headline job on random shapes, to find the cliffs that chosen shapes hide."""

from collections.abc import Iterator

import numpy as np

from tilewright.bench import GOPS, OURS, Figure, Pace, Settings, Shape, Table
from tilewright.bench.linear import linear_row, saturates
from tilewright.bench.peers import LINEARS

_SMALLEST, _LARGEST = Shape(1, 16, 16), Shape(2048, 8192, 8192)
_BEHIND = 0.95


def random_shapes(count: int) -> list[Shape]:
    """Log-uniform sizes. The seed is fixed, and a shorter list is the start of a longer one."""
    logs = np.random.default_rng(0).uniform(np.log(_SMALLEST), np.log(_LARGEST), (count, 3))
    return [Shape(*sizes) for sizes in np.rint(np.exp(logs)).astype(int).tolist()]


def run(settings: Settings) -> Iterator[Table]:
    shapes = settings.shapes or random_shapes(20 if settings.quick else 200)
    # Short turns, and none for an unsound peer or for the peak on small shapes, keep this to minutes.
    pace = Pace(rounds=3, turn=0.004)
    sound = {name: linear for name, linear in LINEARS.items() if name == OURS or not saturates(linear)}
    notes = [f"Left out: {name}, as its sums saturate on this CPU." for name in LINEARS if name not in sound]
    for threads in settings.thread_counts:
        rows = [
            linear_row(shape, sound, settings, threads, with_peak=shape.operations > 1e9, pace=pace) for shape in shapes
        ]
        table = Table(f"float32 @ int8 weights, {len(rows)} shapes", GOPS, threads, rows, notes, chart="scatter")
        behind = sum(ratio < _BEHIND for ratio, _ in table.ranking)
        table.figures[f"under {_BEHIND}x"] = Figure(behind / len(rows), "{:.1%}")
        yield table
