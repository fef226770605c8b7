"""The benchmark's results, as text."""

from collections.abc import Iterator, Mapping

from tilewright.bench.results import RATIO_CAP, Row, Table, Unit
from tilewright.cli.output import console, print_fields, print_table, printable

_WORST_ROWS = 10  # of a table that is meant for a scatter plot


def print_conditions(machine: Mapping[str, object], versions: Mapping[str, str]) -> None:
    print_fields(
        {
            "Machine": "{cpu}; usable cores: {cores}; {isa}; {system}".format(**machine),
            "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
        }
    )


def print_results(table: Table) -> None:
    rows = [row for _, row in table.ranking[:_WORST_ROWS]] if table.chart == "scatter" else table.rows
    names = table.contenders
    conclusions = [_conclusions(row) for row in rows]
    columns = list(dict.fromkeys(name for row in conclusions for name in row))
    errors = [table.worst_errors(name) for name in names]
    footer = [
        [f"{kind} error", *(f"{worst[kind]:.2%}" if kind in worst else "" for worst in errors)]
        for kind in dict.fromkeys(kind for worst in errors for kind in worst)
    ]
    footer += [[label, *(str(figures.get(name, "")) for name in names)] for label, figures in table.footer.items()]

    shown = f", the worst {len(rows)}" if len(rows) < len(table.rows) else ""
    console().print(f"\n{printable(table.heading)} ({table.unit.name}{shown})", style="bold")
    print_table(
        ["", *names, *columns],
        [
            [
                row.label,
                *(_cell(row, name, table.unit) for name in names),
                *(found.get(c, "") for c in columns),
            ]
            for row, found in zip(rows, conclusions, strict=True)
        ],
        footer=footer,
    )
    for line in _remarks(table):
        console().print(printable(line), soft_wrap=True)


def _conclusions(row: Row) -> dict[str, str]:
    found = {name: str(figure) for name, figure in row.figures.items()}
    if row.ratio is not None:
        found["ratio"] = f"{row.ratio:.2f}x"
    if row.share_of_peak is not None:
        found["of peak"] = f"{row.share_of_peak:.0%}"
    return found


def _cell(row: Row, name: str, unit: Unit) -> str:
    if name not in row.results:
        return ""
    result = row.results[name]
    text = _three_digits(row.speed(name) / unit.size) if unit.size else _duration(result.seconds)
    return f"({text})" if result.unscored else text


def _remarks(table: Table) -> Iterator[str]:
    if table.summary:
        details = {"score": f" (geometric mean of the ratios, each counted as {RATIO_CAP} at most)"}
        details["worst"] = f" ({table.ranking[0][1].label})" if table.ranking else ""
        text = "; ".join(f"{name} {figure}{details.get(name, '')}" for name, figure in table.summary.items())
        yield f"{text[0].upper()}{text[1:]}."
    if table.peaks and table.unit.size:
        peaks = (f"{name} {_three_digits(peak / table.unit.size)}" for name, peak in table.peaks.items())
        yield f"Peak, in {table.unit.name}: {', '.join(peaks)}."
    unscored = {name: r.unscored for row in table.rows for name, r in row.results.items() if r.unscored}
    yield from (f"Shown and not scored: {name}, as {reason}." for name, reason in unscored.items())
    yield from (f"Absent: {name}, as {reason}." for name, reason in table.absent.items())
    yield from table.notes


def _duration(seconds: float) -> str:
    size, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "us")
    return f"{_three_digits(seconds / size)} {name}"


def _three_digits(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
