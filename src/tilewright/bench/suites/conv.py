"""The distinct convolutions of three networks, in float32 and at 8 bits, beside four other libraries."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from tilewright.bench import (
    GFLOPS,
    GOPS,
    OURS,
    Call,
    Contender,
    Figure,
    Pace,
    Row,
    Settings,
    Table,
    Unit,
    contest,
    relative_error,
)
from tilewright.bench.conv_layers import NETWORKS, Layer, Work
from tilewright.bench.conv_peers import PEERS, Convolution, Run, tilewright_conv
from tilewright.bench.conv_quality import divergence_table

_PACE, _QUICK_PACE = Pace(rounds=5, turn=0.01), Pace(rounds=3, turn=0.003)
_UNCALIBRATED = "uncalibrated"
_NOTES = [
    "Each layer has a bias and a ReLU. No peer is charged for converting a layout, nor OpenVINO for its call.",
    "A network's time counts each layer as often as it occurs. Its ratio is against the peer with the least such time.",
]


def run(settings: Settings) -> Iterator[Table]:
    if unknown := [name for name in settings.models if name not in NETWORKS]:
        raise ValueError(f"conv has no model {unknown[0]!r}; choose from {', '.join(NETWORKS)}")
    for threads in settings.thread_counts:
        if "layers" in settings.parts:
            for name in settings.models or NETWORKS:
                yield from _tables(name, NETWORKS[name], settings, threads)
        if "divergence" in settings.parts:
            yield divergence_table(settings, threads)


def _tables(name: str, layers: Counter[Layer], settings: Settings, threads: int) -> Iterator[Table]:
    floats, calibrated, uncalibrated = {}, {}, {}
    for layer, count in layers.items():
        race = partial(_row, f"{layer}{f' (x{count})' * (count > 1)}", Work.typical(layer), settings, threads)
        floats[layer] = race(False, {OURS: tilewright_conv} | PEERS)
        on_floats = {_UNCALIBRATED: lambda work, _, threads: tilewright_conv(work, False, threads, bits=8)}
        row = race(True, {OURS: tilewright_conv} | on_floats | PEERS)
        result = row.results.pop(_UNCALIBRATED)
        calibrated[layer], uncalibrated[layer] = row, replace(row, results=row.results | {OURS: result})
    yield _table(f"{name} in float32", GFLOPS, threads, floats, layers)
    yield _table(f"{name} in calibrated int8", GOPS, threads, calibrated, layers)
    yield _table(f"{name} at 8 bits with no calibration, against calibrated peers", GOPS, threads, uncalibrated, layers)


def _row(
    label: str, work: Work, settings: Settings, threads: int, calibrated: bool, libraries: Mapping[str, Convolution]
) -> Row:
    runs: dict[str, Run] = {}

    def prepare(name: str) -> Call:
        runs[name] = libraries[name](work, calibrated, threads)
        return runs[name].call

    contenders = [Contender(name, partial(prepare, name)) for name in libraries]
    pace = _QUICK_PACE if settings.quick else _PACE
    row = contest(label, work.layer.operations, contenders, settings, threads=threads, pace=pace)
    for name, result in row.results.items():
        result.seconds *= runs[name].share()
        result.errors = {"Gaussian": _error(runs[name], work)}
        if calibrated and name in PEERS and _saturates(name, _small(work.layer)):
            result.unscored = "its sums saturate on this CPU"
    return row


def _error(run: Run, work: Work) -> float:
    return relative_error(run.answer(run.call()), work.expected)


def _small(layer: Layer) -> Layer:
    """One that takes the same route through a library."""
    return layer._replace(image=(14, 14), inputs=64, outputs=64, groups=64 if layer.groups > 1 else 1)


@cache
def _saturates(peer: str, layer: Layer) -> bool:
    work = Work.extreme(layer)
    return _error(PEERS[peer](work, True, 1), work) > 0.05


def _table(title: str, unit: Unit, threads: int, rows: Mapping[Layer, Row], counts: Counter[Layer]) -> Table:
    table = Table(title, unit, threads, list(rows.values()), _NOTES, scored=False)
    whole = [name for name in table.contenders if all(name in row.results for row in table.rows)]
    seconds = {name: sum(counts[layer] * row.results[name].seconds for layer, row in rows.items()) for name in whole}
    table.footer["the network"] = {name: Figure(1e3 * total, "{:.2f} ms") for name, total in seconds.items()}
    if sound := [name for name in whole[1:] if not any(row.results[name].unscored for row in table.rows)]:
        ratio = min(seconds[name] for name in sound) / seconds[OURS]
        table.figures = {"network": Figure(ratio), "worst": Figure(table.ranking[0][0])}
    return table
