"""`tilewright bench`."""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tilewright.atomic import atomic_file
from tilewright.bench import Settings, Shape, Table, suites
from tilewright.bench.settings import PARTS
from tilewright.cli.output import print_json, progress
from tilewright.cli.report import print_conditions, print_results
from tilewright.runtime.queue import MAX_THREADS

HELP = "Time tilewright beside NumPy and, if installed, PyTorch, ONNX Runtime and others."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(suites.NAMES)
    parser.add_argument("suites", metavar="SUITE", nargs="*", help=f"any of {names} (default: headline)")
    parser.add_argument(
        "--shape",
        metavar="MxNxK",
        action="append",
        default=[],
        help="time (M, K) @ (K, N) instead of a suite's own products; may be repeated",
    )
    parser.add_argument(
        "--model", metavar="NAME", action="append", default=[], help="for a suite of whole models; may be repeated"
    )
    parser.add_argument("--part", action="append", help="of those suites; may be repeated")
    parser.add_argument("--threads", metavar="N", type=int, help="only this many threads (default: 1, then all cores)")
    parser.add_argument("--quick", action="store_true", help="shorter turns, for a rough figure")
    parser.add_argument("--plot", metavar="FILE", type=Path, help="also draw a .png, .svg or .pdf file")


def run(args: argparse.Namespace) -> None:
    from tilewright.bench import machine, plot

    shapes = [Shape.parse(text) for text in args.shape]
    if unknown := [name for name in args.suites if name not in suites.NAMES]:
        raise ValueError(f"there is no suite {unknown[0]!r}; choose from {', '.join(suites.NAMES)}")
    if (args.model or args.part) and args.suites not in ([name] for name in PARTS):
        raise ValueError(f"--model and --part are for one suite at a time, of {', '.join(PARTS)}")
    for part in args.part or ():
        if part not in (parts := PARTS[args.suites[0]]):
            raise ValueError(f"{args.suites[0]} has no part {part!r}; choose from {', '.join(parts)}")
    if args.threads is not None and not 1 <= args.threads <= MAX_THREADS:
        raise ValueError(f"--threads must be from 1 to {MAX_THREADS}, not {args.threads}")
    if "OPENBLAS_CORETYPE" in os.environ:
        # It can halve NumPy's speed, and OpenBLAS has read it already: only a new process is rid of it.
        environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
        command = [sys.executable, "-m", "tilewright", *args.argv]
        if os.name == "posix":  # in this process's place, so that a signal reaches it
            os.execve(sys.executable, command, environment)
        sys.exit(subprocess.call(command, env=environment))

    with ExitStack() as stack:
        if args.plot:
            plot_format = plot.format_of(args.plot)
            plot_file = stack.enter_context(atomic_file(args.plot))
        conditions, versions = machine.describe(), machine.versions()
        if not args.json:
            print_conditions(conditions, versions)
        results: dict[str, list[Table]] = {}
        for name in args.suites or ["headline"]:
            with progress() as announce:
                settings = Settings(shapes, args.threads, args.quick, announce, args.model, args.part or Settings.parts)
                results[name] = list(suites.run(name, settings))
            if not args.json:
                for table in results[name]:
                    print_results(table)
        if args.json:
            tables = {name: [table.to_json() for table in tables] for name, tables in results.items()}
            print_json({"machine": conditions, "versions": versions, "quick": args.quick, "suites": tables})
        if args.plot:
            caption = f"{conditions['cpu']}, {conditions['isa']}"
            plot.draw([table for tables in results.values() for table in tables], caption, plot_file, plot_format)
