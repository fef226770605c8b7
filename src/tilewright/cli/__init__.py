"""The command line. A command is a module with `HELP`, `add_arguments(parser)` and `run(args)`.

Every command gets `--json`. `run` reports a failure by raising, and imports what is slow only once it runs.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tilewright import __version__
from tilewright.cli import bench, chat, check, embed, gemm, info, quantize, show, tune
from tilewright.cli.output import printable

COMMANDS = (
    embed,
    info,
    check,
    show,
    gemm,
    chat,
    quantize,
    bench,
    tune,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args, extra = _parser().parse_known_args(argv, argparse.Namespace(argv=argv))
    if extra:  # argparse would blame the program, whose --help lists no command's options
        args.parser.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, TypeError, RuntimeError, ImportError, MemoryError) as error:
        return _fail(str(error) or type(error).__name__)
    return 0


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


def _fail(cause: str, status: int = 1) -> int:
    print(f"tilewright: {printable(' '.join(cause.splitlines()))}", file=sys.stderr)
    return status
