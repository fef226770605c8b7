"""`tilewright embed`."""

import argparse
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np

from tilewright.atomic import atomic_file
from tilewright.cli.inputs import check_distinct, text_of
from tilewright.cli.models import add_model_options, load_model
from tilewright.cli.output import print_fields, print_json, progress

HELP = "Write an embedding for each line of a text file, as the rows of a .npy file."

# A chunk of lines is all that is held in memory, and is one step of the progress bar.
_CHUNK_LINES = 256
_CHUNK_CHARACTERS = 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a name on Hugging Face, or a folder")
    parser.add_argument("texts", metavar="TEXTS", nargs="?", default="-", help="a UTF-8 file (default: standard input)")
    parser.add_argument("-o", "--output", metavar="OUT.npy", type=Path, required=True, help="the embeddings")
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("--prompt", metavar="TEXT", help="goes before each line")
    prompts.add_argument("--prompt-name", metavar="NAME", help="one of the model's own prompts, such as query")
    parser.add_argument("--normalize", action="store_true", help="scale each embedding to a length of 1")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    from tilewright.models import Encoder
    from tilewright.models.encoders.batches import grouped

    name = "standard input" if args.texts == "-" else args.texts
    with _open(args.texts) as texts, atomic_file(args.output) as output:
        check_distinct(args.output, texts.fileno())
        _check_replaceable(args.output)
        total = _count_lines(texts, name)
        encoder = load_model(args.model, args)
        if not isinstance(encoder, Encoder):
            raise ValueError(f"{args.model} is a decoder, which gives no embeddings; `tilewright chat` runs it")

        start = time.perf_counter()
        rows = 0
        _write_header(output, (rows, encoder.dimension))
        with progress(total) as step:
            for chunk in grouped(_lines(texts, name), len, _CHUNK_CHARACTERS, _CHUNK_LINES):
                vectors = encoder.encode(
                    chunk, prompt=args.prompt, prompt_name=args.prompt_name, normalize=args.normalize
                )
                output.write(vectors.data)
                rows += len(chunk)
                step("lines", len(chunk))
        _write_header(output, (rows, encoder.dimension))
        seconds = time.perf_counter() - start

    if args.json:
        print_json({"output": str(args.output), "shape": (rows, encoder.dimension), "seconds": seconds})
    else:
        print_fields({"Wrote": f"{args.output}: {(rows, encoder.dimension)} float32", "Time": f"{seconds:.2f} s"})


def _check_replaceable(path: Path) -> None:
    """The texts may come from this file through a pipe, or the model may be in it, and neither is an array."""
    if path.exists() and path.suffix != ".npy":
        with path.open("rb") as file:
            start = file.read(len(np.lib.format.MAGIC_PREFIX))
        if start not in (b"", np.lib.format.MAGIC_PREFIX):
            raise ValueError(f"{path} is not a .npy file, and may be an input; name another file, or delete it")


def _open(path: str) -> TextIO:
    """A byte that is not UTF-8 becomes a surrogate, so that `text_of` can say where it is."""
    file = sys.stdin.fileno() if path == "-" else path
    return open(file, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-")


def _count_lines(file: TextIO, name: str) -> int | None:
    """If the file can be read twice. A bad line near its end then stops the job now, and not hours later."""
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return None
    start = file.tell()
    count = sum(1 for _ in _lines(file, name))
    file.seek(start)
    return count


def _lines(file: TextIO, name: str) -> Iterator[str]:
    return (text_of(line, name, number) for number, line in enumerate(file, 1))


def _write_header(file: BinaryIO, shape: tuple[int, int]) -> None:
    """NumPy pads a header so that its length stays the same when the first axis grows."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
