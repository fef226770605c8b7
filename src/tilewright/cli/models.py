"""What the commands that load a whole model share."""

import argparse
from contextlib import ExitStack
from functools import cache
from typing import Any

from tilewright.cli.output import progress


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bits", type=int, choices=(4, 8, 16, 32), help="of a weight (default: as stored, or 8)")
    parser.add_argument("--revision", metavar="NAME", help="a branch, tag or commit on Hugging Face")


def load_model(source: str, args: argparse.Namespace, calibrate: list[str] | bool = False) -> Any:
    from tilewright.models.loading import check_calibration, load_calibrated, load_from
    from tilewright.models.source import find

    with ExitStack() as stack:
        bar = cache(lambda: stack.enter_context(progress()))  # it starts late, since a download has a bar of its own
        if calibrate:
            check_calibration(args.bits, calibrate)
            return load_calibrated(find(source, args.revision), source, calibrate, lambda step: bar()(step))
        return load_from(find(source, args.revision), source, args.bits, lambda tensor: bar()(tensor))
