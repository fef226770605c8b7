"""The command line. A command is a module with `HELP`, `add_arguments(parser)` and `run(args)`.

Every command gets `--json`. `run` reports a failure by raising, and imports what is slow only once it runs.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from tilewright import __version__
from tilewright.cli import bench, chat, check, embed, gemm, info, onnx, quantize, serve, show, tune
from tilewright.cli.ending import status_of
from tilewright.cli.output import printable

COMMANDS = (
    embed,
    onnx,
    info,
    check,
    show,
    gemm,
    chat,
    serve,
    quantize,
    bench,
    tune,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    return status_of(partial(_run, sys.argv[1:] if argv is None else argv))


def _run(argv: Sequence[str]) -> None:
    args, extra = _parser().parse_known_args(argv, argparse.Namespace(argv=argv))
    if extra:  # argparse would blame the program, whose --help lists no command's options
        args.parser.error(f"unrecognized arguments: {' '.join(extra)}")
    args.run(args)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tilewright",
        description="Fast, exact int8 and 16-bit matrix products, and other low-precision kernels.",
        epilog="`tilewright COMMAND --help` shows a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"tilewright {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.HELP, description=module.HELP)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print JSON, for scripts")
        command.set_defaults(run=module.run, parser=command)
    return parser
