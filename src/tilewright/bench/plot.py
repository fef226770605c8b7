"""Tables as one picture, a plot each."""

import math
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.bench.results import Table

_FORMATS = ("png", "svg", "pdf")
_SUBJECT = "#e4572e"
_PEERS = ("#c3c9d1", "#2f4b73", "#62a8d6", "#9b7fc0", "#5fae8a", "#c9b178", "#7d5a50")
_INK = "#30343b"
_STYLE = {
    "font.size": 9,
    "text.color": _INK,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa0a8",
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "svg.hashsalt": "tilewright",  # the same figures give the same file
}


def format_of(path: Path) -> str:
    """Checks, before the measuring starts, that a plot of this name can be drawn."""
    name = path.suffix.lower().removeprefix(".")
    if name not in _FORMATS:
        raise ValueError(f"a plot's name must end in .png, .svg or .pdf, and {path} does not")
    if find_spec("matplotlib") is None:
        raise ImportError("a plot needs matplotlib: pip install matplotlib")
    return name


def draw(tables: Sequence[Table], caption: str, file: BinaryIO, file_format: str) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    style: Any = _STYLE
    with rc_context(style):
        figure = Figure(figsize=(12, 0.3 + 3.6 * len(tables)), layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.1))
        figure.supxlabel(caption, x=0.995, ha="right", fontsize=8, color="#6b7280")
        for table, axes in zip(tables, figure.subplots(len(tables), squeeze=False)[:, 0], strict=True):
            subject, *peers = table.contenders
            unscored = {name for row in table.rows for name, result in row.results.items() if result.unscored}
            peers.sort(key=lambda name: name in unscored)  # the others keep their colors where it is left out
            colors = {subject: _SUBJECT} | {name: _PEERS[i % len(_PEERS)] for i, name in enumerate(peers)}
            (_scatter if table.chart == "scatter" else _bars)(axes, table, colors)
            summary = ",  ".join(f"{name} {figure}" for name, figure in table.summary.items())
            heading = f"{table.heading}\n" if summary else table.heading  # a long one would run into the summary
            axes.set_title(heading, loc="left", fontweight="bold", fontsize=11)
            axes.set_title(summary, loc="right", fontsize=9)
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, handlelength=1.4)
        figure.savefig(file, format=file_format, dpi=150)


def _bars(axes: Any, table: Table, colors: dict[str, str]) -> None:
    """A group of bars for each row, with the subject's ratio to the best peer beneath."""
    size, width = table.unit.size, 0.84 / max(len(colors), 4)
    labelled = set()
    for place, row in enumerate(table.rows):
        for slot, (name, result) in enumerate(row.results.items()):
            x = place + (slot - (len(row.results) - 1) / 2) * width
            height = row.speed(name) / (size or row.speed(row.best_peer or row.subject))
            look = {"color": colors[name]}
            if result.unscored:
                look = {"facecolor": "white", "edgecolor": colors[name], "hatch": "/////"}
            label = f"{name} (not scored)" if result.unscored else name
            axes.bar(x, height, width * 0.9, label=None if label in labelled else label, **look)
            labelled.add(label)
        if row.ratio:
            beneath = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
            text = {"ha": "center", "color": _SUBJECT, "fontweight": "bold"}
            axes.annotate(f"{row.ratio:.2f}x", (place, 0), (0, -12), **beneath, **text)
    if size:
        for (name, peak), dashes in zip(table.peaks.items(), ("--", ":", "-."), strict=False):
            axes.axhline(peak / size, color=_INK, linestyle=dashes, linewidth=0.8, label=f"peak, {name}")
    labels = [textwrap.fill(row.label, 140 // len(table.rows)) for row in table.rows]
    axes.set_xticks(range(len(table.rows)), labels, fontsize=7.5)
    axes.tick_params(axis="x", length=0, pad=17 if table.ranking else 4)
    axes.set_xlim(-0.6, len(table.rows) - 0.4)
    axes.margins(y=0.1)
    axes.set_ylabel(table.unit.name if size else "speed over the best peer's")


def _scatter(axes: Any, table: Table, colors: dict[str, str]) -> None:
    """Each row's ratio against its work, in the color of the peer that was best there."""
    for name, color in colors.items():
        if points := [(row.work, ratio) for ratio, row in table.ranking if row.best_peer == name]:
            x, y = zip(*points, strict=True)
            axes.scatter(x, y, s=22, color=color, edgecolor=_INK, linewidth=0.3, label=f"best peer: {name}")
    axes.axhline(1, color=_SUBJECT, linewidth=1, label="level with it")
    axes.set(xscale="log", yscale="log", xlabel="operations in one call", ylabel="speed over the best peer's")
    axes.xaxis.set_major_formatter(lambda value, _: f"1e{math.log10(value):.0f}")
    low, high = axes.get_ylim()
    ticks = [tick for tick in (0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5, 10, 20) if low <= tick <= high]
    axes.set_yticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
