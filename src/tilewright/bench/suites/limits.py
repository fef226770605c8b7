"""How near we come to the hardware's limits: its peak, the cost of a call, and the gain from threads."""

from collections.abc import Iterator
from functools import partial

import tilewright as tw
from tilewright.bench import GOPS, OURS, TIME, Contender, Figure, Result, Row, Settings, Shape, Table, contest
from tilewright.bench.contests import thread_limit
from tilewright.bench.linear import linear_row, operands
from tilewright.bench.machine import peak_loops
from tilewright.bench.peers import tilewright_int8
from tilewright.bench.timing import Call, race
from tilewright.isa import host

_LARGE = (Shape(1024, 1024, 1024), Shape(2048, 2048, 2048))
_TINY = Shape(32, 32, 32)
_SHARED = Shape(512, 3072, 768)


def run(settings: Settings) -> Iterator[Table]:
    for isa in [name for name in tw.isas() if name != "portable"] or ["portable"]:
        yield _share_of_peak(isa, settings)
    yield _cost_of_a_call(settings)
    threads = settings.threads or min(2, host.usable_cores())
    if threads > 1:
        yield _gain_from_threads(threads, settings)


def _share_of_peak(isa: str, settings: Settings) -> Table:
    threads = settings.threads or 1
    with tw.use_isa(isa):
        shapes = settings.shapes or _LARGE
        rows = [linear_row(shape, {OURS: tilewright_int8}, settings, threads) for shape in shapes]
    for row in rows:
        for name, peak in list(row.peaks.items())[1:]:
            row.figures[f"of {name}'s peak"] = Figure(row.speed(OURS) / peak, "{:.0%}")
    return Table(f"Share of the peak with {isa}", GOPS, threads, rows)


def _cost_of_a_call(settings: Settings) -> Table:
    x, w = operands(_TINY)
    packed = tw.pack(tw.quantize(w, per="column"))
    contenders = [Contender(OURS, lambda: lambda: x @ packed), Contender("NumPy f32", lambda: lambda: x @ w)]
    threads = settings.threads or 1
    row = contest(str(_TINY), _TINY.operations, contenders, settings, threads=threads)
    return Table("x @ w, with its allocation", TIME, threads, [row], scored=False)


def _gain_from_threads(threads: int, settings: Settings) -> Table:
    """Cores may share units, power or a host with others, so the peak loop's own gain is the yardstick."""
    settings.announce(str(_SHARED))
    product = tilewright_int8(*operands(_SHARED), threads)
    instruction, loop = next(iter(peak_loops().items()))
    counts = {f"{threads} threads": threads, "1 thread": 1}
    calls: dict[str, Call] = {}
    for name, count in counts.items():
        calls[f"product, {name}"] = partial(_on_threads, count, product)
        calls[f"peak, {name}"] = partial(_on_threads, count, partial(loop, count))
    with thread_limit(threads):
        seconds = race(calls, settings.pace, threaded=True)
        loop_work = {name: calls[f"peak, {name}"]() for name in counts}
    ours = Row(str(_SHARED), _SHARED.operations, {name: Result(seconds[f"product, {name}"]) for name in counts})
    # The loop's work grows with its threads, so its row is the time of one operation.
    peak = Row(instruction, 1, {name: Result(seconds[f"peak, {name}"] / loop_work[name]) for name in counts})
    assert ours.ratio and peak.ratio
    figures = {"our gain over the peak loop's": Figure(ours.ratio / peak.ratio)}
    return Table("Gain over one thread", GOPS, threads, [ours, peak], figures=figures, scored=False)


def _on_threads(count: int, call: Call) -> object:
    tw.set_num_threads(count)
    return call()
