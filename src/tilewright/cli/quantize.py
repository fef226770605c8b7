"""`tilewright quantize`."""

import argparse
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import tilewright as tw
from tilewright.cli.output import print_fields, print_json, print_table, progress
from tilewright.dtypes import Array, from_numpy

if TYPE_CHECKING:
    from tilewright.storage import Entry, Source

HELP = "Quantize a safetensors checkpoint's matrices to int8, and report the size and error of each."

_ERROR_BLOCK = 2**18  # elements widened to float64 at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN.safetensors", type=Path, help="the checkpoint")
    parser.add_argument("output", metavar="OUT.safetensors", type=Path, help="the result, for tw.load")
    parser.add_argument(
        "--per",
        choices=("row", "column", "tensor"),
        default="row",
        help="what shares a scale; the default, row, suits PyTorch's (N, K) weights",
    )
    parser.add_argument(
        "--skip",
        metavar="GLOB",
        action="append",
        default=[],
        help="leave the tensors that match, such as '*embed*', as they are; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    from tilewright import storage

    if args.output.exists() and args.output.samefile(args.input):
        raise ValueError(f"{args.output} is the input too, and quantizing cannot be undone; name another file")
    with storage.reading(args.input) as source:
        before = source.entries
        kept = {name: _reason_to_keep(name, entry, args.skip) for name, entry in before.items()}
        after = {name: entry if kept[name] else _quantized(entry, args.per) for name, entry in before.items()}
        rows = []
        with storage.writing(args.output, after, source.metadata) as write, progress(len(before)) as step:
            for name, entry in before.items():
                step(name)
                arrays, error = (source.arrays(name), 0.0) if kept[name] else _quantize(source, name, args.per)
                write(name, arrays)
                del arrays  # before the next is read
                rows.append(
                    {
                        "name": name,
                        "shape": entry.shape,
                        "dtype": entry.parts[0].dtype.name,
                        "bytes_before": entry.nbytes,
                        "bytes_after": after[name].nbytes,
                        "relative_error": error,
                        "kept": kept[name],
                    }
                )
    report = {
        "output": str(args.output),
        "bytes_before": sum(entry.nbytes for entry in before.values()),
        "bytes_after": sum(entry.nbytes for entry in after.values()),
        # Not an error: one command may serve every shard of a checkpoint.
        "unmatched": [glob for glob in args.skip if not any(_matches(name, glob) for name in before)],
        "tensors": rows,
    }
    (print_json if args.json else _print)(report)


def _matches(name: str, glob: str) -> bool:
    return name == glob or fnmatchcase(name, glob)  # a name may hold brackets


def _reason_to_keep(name: str, entry: "Entry", skip: Sequence[str]) -> str | None:
    values = entry.parts[0]
    if len(entry.parts) > 1 or entry.packed:
        return "quantized or packed already"
    if len(values.shape) != 2 or 0 in values.shape:
        return "not a matrix"
    if not ((dtype := from_numpy(values.dtype)) and dtype.is_float):
        return "not floats"
    return "skipped" if any(_matches(name, glob) for glob in skip) else None


def _quantized(entry: "Entry", per: str) -> "Entry":
    from tilewright.storage import Entry, Part

    rows, columns = entry.parts[0].shape
    scales = (rows if per == "row" else 1, columns if per == "column" else 1)
    return Entry((Part(np.dtype(np.int8), (rows, columns)), Part(np.dtype(np.float32), scales)))


def _quantize(source: "Source", name: str, per: Any) -> tuple[list[Array], float]:
    [matrix] = source.arrays(name)
    quantized = tw.quantize(matrix, per)
    if np.isnan(quantized.scales).any():
        raise ValueError(f"{name!r} holds a NaN or an infinity, which int8 cannot; leave it out with --skip")
    return [quantized.codes, quantized.scales], _relative_error(quantized, matrix)


def _relative_error(quantized: tw.Quantized, matrix: Array) -> float:
    lost = total = 0.0
    blocks = np.nditer(
        [matrix, quantized.codes, quantized.scales],
        ["external_loop", "buffered"],
        op_dtypes=[np.float64] * 3,
        buffersize=_ERROR_BLOCK,
    )
    for exact, codes, scales in blocks:
        lost += np.square(codes * scales - exact).sum()
        total += np.square(exact).sum()
    return math.sqrt(lost / total) if total else 0.0


def _print(report: dict[str, Any]) -> None:
    rows = report["tensors"]
    print_table(
        ["tensor", "shape", "type", "before", "after", "error"],
        [
            [
                row["name"],
                "x".join(map(str, row["shape"])),
                row["dtype"],
                _size(row["bytes_before"]),
                _size(row["bytes_after"]),
                row["kept"] or f"{row['relative_error']:.3%}",
            ]
            for row in rows
            if len(row["shape"]) > 1  # biases and norms would double the table
        ],
    )
    fields = {
        "Wrote": report["output"],
        "Quantized": f"{sum(not row['kept'] for row in rows)} of {len(rows)} tensors",
        "Size": f"{_size(report['bytes_before'])} to {_size(report['bytes_after'])}",
    }
    if report["unmatched"]:
        fields["No tensor matches"] = ", ".join(report["unmatched"])
    print_fields(fields)


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
