"""`tilewright quantize`."""

import argparse
from pathlib import Path

from tilewright.cli.models import add_model_options, load_model
from tilewright.cli.output import print_fields, print_json, readable_size
from tilewright.cli.tensors import quantize_file

HELP = "Quantize a whole model, or the matrices of one safetensors file with a report of each one's error."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="MODEL",
        help="a folder, a shard index, a .gguf file or OWNER/NAME on Hugging Face; or one safetensors file",
    )
    parser.add_argument("output", metavar="OUT", type=Path, help="a folder for tw.models.load, or a file for tw.load")
    add_model_options(parser)
    of_file = parser.add_argument_group("for one safetensors file")
    of_file.add_argument(
        "--per",
        choices=("row", "column", "tensor"),
        help="what shares a scale; the default, row, suits PyTorch's (N, K) weights",
    )
    of_file.add_argument("--block", metavar="N", type=int, choices=(16, 32, 64, 128, 256), help="weights to a scale")
    of_file.add_argument("--rotate", action="store_true", help="spread outliers before rounding")
    of_file.add_argument(
        "--skip",
        metavar="GLOB",
        action="append",
        default=[],
        help="leave the tensors that match, such as '*embed*', as they are; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    (_quantize_model if _names_a_model(args.input) else quantize_file)(args)


def _names_a_model(text: str) -> bool:
    from tilewright.models.source import is_hub_name
    from tilewright.storage.other_files import is_gguf

    path = Path(text)
    if path.is_dir() or path.suffix in (".gguf", ".json"):
        return True
    return is_gguf(path) if path.is_file() else "/" in text and is_hub_name(text)


def _quantize_model(args: argparse.Namespace) -> None:
    from tilewright.models import saved

    for option in ("per", "block", "rotate", "skip"):
        if getattr(args, option):
            raise ValueError(f"--{option} is for one safetensors file, and {args.input} is a whole model")
    saved.check_destination(args.output)  # before the long work
    model = load_model(args.input, args)
    model.save(args.output)
    size = (args.output / saved.SAVED_FILE).stat().st_size
    if args.json:
        print_json({"output": str(args.output), "kind": type(model).__name__, "bytes_after": size})
    else:
        print_fields({"Wrote": args.output, "Size": readable_size(size)})
