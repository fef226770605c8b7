"""What a suite reports: tables of rows, each row a contest on one workload."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

RATIO_CAP = 1.5  # the most that one row adds to a score, so that no one shape carries it


@dataclass(frozen=True)
class Unit:
    """A rate, `size` units of work a second. With no size, the time of a call is shown."""

    name: str
    size: float | None = 1.0


GOPS = Unit("GOP/s", 1e9)
GFLOPS = Unit("GFLOP/s", 1e9)
GBPS = Unit("GB/s", 1e9)
TIME = Unit("time per call", None)


class Figure(NamedTuple):
    """A number, and the `str.format` template that shows it."""

    value: float
    template: str = "{:.2f}x"

    def __str__(self) -> str:
        return self.template.format(self.value)


@dataclass
class Result:
    seconds: float
    errors: dict[str, float] = field(default_factory=dict)  # relative errors, by name
    unscored: str = ""  # the reason, if this one is only shown


@dataclass
class Row:
    """The first of `results` is the subject, and the others are its peers."""

    label: str
    work: float  # operations, bytes or tokens in one call
    results: dict[str, Result]
    peaks: dict[str, float] = field(default_factory=dict)  # work a second, by instruction; ours is first
    absent: dict[str, str] = field(default_factory=dict)  # peers that could not run, and why
    figures: dict[str, Figure] = field(default_factory=dict)  # further columns

    @property
    def subject(self) -> str:
        return next(iter(self.results))

    @property
    def best_peer(self) -> str | None:
        scored = [name for name in list(self.results)[1:] if not self.results[name].unscored]
        return max(scored, key=self.speed, default=None)

    @property
    def ratio(self) -> float | None:
        """The subject's speed over that of the fastest scored peer."""
        return self.speed(self.subject) / self.speed(self.best_peer) if self.best_peer else None

    @property
    def share_of_peak(self) -> float | None:
        return self.speed(self.subject) / next(iter(self.peaks.values())) if self.peaks else None

    def speed(self, name: str) -> float:
        return self.work / self.results[name].seconds


@dataclass
class Table:
    title: str
    unit: Unit
    threads: int
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)  # further conclusions
    chart: Literal["bars", "scatter"] = "bars"  # "scatter" suits more rows than one would read
    scored: bool = True  # whether a mean over the rows' ratios means anything
    footer: dict[str, dict[str, Figure]] = field(default_factory=dict)  # further rows, of a figure for each contender

    @property
    def heading(self) -> str:
        return f"{self.title}, {self.threads} thread{'s' * (self.threads != 1)}"

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.results))

    @property
    def ranking(self) -> list[tuple[float, Row]]:
        """The rows that have a ratio, worst first."""
        return sorted(((row.ratio, row) for row in self.rows if row.ratio), key=lambda pair: pair[0])

    @property
    def summary(self) -> dict[str, Figure]:
        ratios = [ratio for ratio, _ in self.ranking]
        if not (self.scored and ratios):
            return self.figures
        return {
            "score": Figure(statistics.geometric_mean(min(ratio, RATIO_CAP) for ratio in ratios)),
            "uncapped": Figure(statistics.geometric_mean(ratios)),
            "worst": Figure(ratios[0]),
        } | self.figures

    @property
    def peaks(self) -> dict[str, float]:
        return _merge([row.peaks for row in self.rows], statistics.median)

    @property
    def absent(self) -> dict[str, str]:
        return {name: reason for row in self.rows for name, reason in row.absent.items()}

    def worst_errors(self, name: str) -> dict[str, float]:
        return _merge([row.results[name].errors for row in self.rows if name in row.results], max)

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "unit": self.unit.name,
            "threads": self.threads,
            "summary": {name: figure.value for name, figure in self.summary.items()},
            "worst_row": self.ranking[0][1].label if self.ranking else None,
            "absent": self.absent,
            "notes": self.notes,
            "footer": {label: {name: f.value for name, f in figures.items()} for label, figures in self.footer.items()},
            "rows": [self._row_to_json(row) for row in self.rows],
        }

    def _row_to_json(self, row: Row) -> dict[str, Any]:
        size = self.unit.size
        return {
            "label": row.label,
            "work": row.work,
            "results": {
                name: {"rate": size and row.speed(name) / size, **asdict(result)}
                for name, result in row.results.items()
            },
            "best_peer": row.best_peer,
            "ratio": row.ratio,
            "peaks": {name: peak / (size or 1) for name, peak in row.peaks.items()},
            "share_of_peak": row.share_of_peak,
            "figures": {name: figure.value for name, figure in row.figures.items()},
        }


def speed_over(rows: Sequence[Row], rivals: Sequence[str]) -> dict[str, Figure]:
    """The subject's speed over that of the fastest of these, in the geometric mean of the rows that have one."""
    speeds = [(row.speed(row.subject), [row.speed(name) for name in rivals if name in row.results]) for row in rows]
    ratios = [ours / max(theirs) for ours, theirs in speeds if theirs]
    return {f"over {' or '.join(rivals)}": Figure(statistics.geometric_mean(ratios))} if ratios else {}


def _merge(parts: list[dict[str, float]], combine: Callable[[list[float]], float]) -> dict[str, float]:
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: combine([part[key] for part in parts if key in part]) for key in keys}
