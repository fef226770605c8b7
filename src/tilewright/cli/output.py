"""Printing and writing, for every command. Text from outside is never read as markup or terminal codes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def printable(value: object) -> str:
    """`str(value)`, with control characters written as Python's escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def readable_size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    class Raising(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit by itself, with the status of a failure

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 1000  # a file has no edge to wrap at
    return Raising(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    strict = json.loads(json.dumps(value), parse_constant=lambda _: None)  # JSON has no NaN or infinity
    print(json.dumps(strict, indent=2))


def print_fields(fields: Mapping[str, object]) -> None:
    """A name and a value on each line."""
    width = max(map(len, fields))
    for name, value in fields.items():
        console().print(f"{name:{width}}  {printable(value)}", soft_wrap=True)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], footer: Iterable[Sequence[object]] = ()
) -> None:
    """The first column holds names, and the others figures."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(printable(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    for row in footer:
        table.add_row(*map(printable, row), style="dim")
    out = console()
    if out.measure(table, options=out.options.update(width=1000)).maximum > out.width:
        table.padding = (0, 0)
        for column in table.columns:
            column.header = str(column.header).replace(" ", "\n")
    out.print(table)


@contextmanager
def progress(total: int | None = None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal's standard error. Call what this yields as each step starts, with its name and any size."""
    if not sys.stderr.isatty():  # in rich 13, even a disabled bar prints a blank line
        yield lambda name, size=1: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    # No thread redraws it, as that would disturb a timing.
    with Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        console=console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda name, size=1: bar.update(task, description=printable(name), advance=size, refresh=True)
