"""`tilewright quantize`."""

import argparse
from pathlib import Path
from typing import Any

from tilewright.cli.inputs import text_of
from tilewright.cli.models import add_model_options, load_model
from tilewright.cli.output import print_fields, print_json, readable_size
from tilewright.cli.tensors import quantize_file
from tilewright.formats import BLOCKS

_JUDGED_TOKENS = 512

HELP = "Quantize a whole model, or the matrices of one safetensors file with a report of each one's error."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="MODEL",
        help="a folder, a shard index, a .gguf file or OWNER/NAME on Hugging Face; or one safetensors file",
    )
    parser.add_argument("output", metavar="OUT", type=Path, help="a folder for tw.models.load, or a file for tw.load")
    add_model_options(parser)
    parser.add_argument(
        "--calibrate",
        metavar="TEXTS",
        nargs="?",
        type=Path,
        const=True,
        help="with --bits 4, fit a decoder's weights to a UTF-8 file of text, or else to text that it writes itself",
    )
    of_file = parser.add_argument_group("for one safetensors file")
    of_file.add_argument(
        "--per",
        choices=("row", "column", "tensor"),
        help="what shares a scale; the default, row, suits PyTorch's (N, K) weights",
    )
    of_file.add_argument("--block", metavar="N", type=int, choices=BLOCKS, help="weights to a scale")
    of_file.add_argument("--rotate", action="store_true", help="spread outliers before rounding")
    of_file.add_argument(
        "--skip",
        metavar="GLOB",
        action="append",
        default=[],
        help="leave the tensors that match, such as '*embed*', as they are; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    is_model = _names_a_model(args.input)
    if args.calibrate and not is_model:
        raise ValueError(f"--calibrate is for a whole model, and {args.input} is one file; name its folder")
    (_quantize_model if is_model else quantize_file)(args)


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
    model = load_model(args.input, args, _texts(args.calibrate))
    model.save(args.output)
    size = (args.output / saved.SAVED_FILE).stat().st_size
    report = {"output": str(args.output), "kind": type(model).__name__, "bytes_after": size}
    fields = {"Wrote": args.output, "Size": readable_size(size)}
    if args.calibrate:
        report["divergence"] = divergence = _divergence(model, args)
        fields["Divergence"] = f"{divergence:.4f} (KL from the 8-bit model, on text that it has not seen)"
    if args.json:
        print_json(report)
    else:
        print_fields(fields)


def _texts(option: Path | bool | None) -> list[str] | bool:
    """A file is one text, which the model reads in windows."""
    if not isinstance(option, Path):
        return bool(option)
    with option.open(encoding="utf-8", errors="surrogateescape") as file:
        return ["\n".join(text_of(line, str(option), number) for number, line in enumerate(file, 1))]


def _divergence(model: Any, args: argparse.Namespace) -> float:
    """On prose that comes with Python. A model with no tokenizer takes its bytes for ids."""
    import tilewright as tw
    from tilewright.bench.decoder_quality import divergence, log_softmax
    from tilewright.bench.prose import paragraphs

    text = "\n\n".join(paragraphs()[:20])
    vocabulary = model._runner.network.vocabulary
    ids = model.tokenize(text) if model._found_tokenizer else [byte % vocabulary for byte in text.encode()]
    ids = ids[: min(_JUDGED_TOKENS, model.max_length)]
    contexts = tw.models.load(args.input, bits=8, revision=args.revision).context(), model.context()
    total = 0.0
    for start in range(0, len(ids), 16):  # a token's logits take a megabyte
        some = ids[start : start + 16]
        total += len(some) * divergence(*(log_softmax(each.feed(some, all_logits=True)) for each in contexts))
    return total / len(ids)
