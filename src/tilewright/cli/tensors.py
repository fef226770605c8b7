"""`tilewright quantize` for one safetensors file, which it takes a tensor at a time."""

import argparse
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import numpy as np

import tilewright as tw
from tilewright.cli.inputs import check_distinct
from tilewright.cli.output import print_fields, print_json, print_table, progress, readable_size
from tilewright.dtypes import Array, from_numpy

if TYPE_CHECKING:
    from tilewright.storage import Entry, Source

_ERROR_BLOCK = 2**18  # elements widened to float64 at a time


def quantize_file(args: argparse.Namespace) -> None:
    from tilewright import storage

    options = _format_options(args)
    check_distinct(args.output, args.input)
    with storage.reading(args.input) as source, progress(2 * len(source.entries)) as step:
        before = source.entries
        kept = {name: _reason_to_keep(name, entry, args.skip) for name, entry in before.items()}

        # The header comes first, and the type that holds a matrix's scales depends on their values.
        after = dict(before)
        errors = dict.fromkeys(before, 0.0)
        for name in before:
            step(name)
            if not kept[name]:
                after[name], errors[name] = _try_out(source, name, options)

        with storage.writing(args.output, after, source.metadata) as write:
            for name in before:
                step(name)
                arrays = source.arrays(name)
                write(name, arrays if kept[name] else storage.to_tensors(tw.quantize(arrays[0], **options)))
                del arrays  # before the next is read
    report = {
        "output": str(args.output),
        "bytes_before": sum(entry.nbytes for entry in before.values()),
        "bytes_after": sum(entry.nbytes for entry in after.values()),
        # Not an error: one command may serve every shard of a checkpoint.
        "unmatched": [glob for glob in args.skip if not any(_matches(name, glob) for name in before)],
        "tensors": [
            {
                "name": name,
                "shape": entry.shape,
                "dtype": entry.parts[0].dtype.name,
                "bytes_before": entry.nbytes,
                "bytes_after": after[name].nbytes,
                "relative_error": errors[name],
                "kept": kept[name],
            }
            for name, entry in before.items()
        ],
    }
    (print_json if args.json else _print)(report)


def _format_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `tw.quantize`."""
    if args.revision is not None:
        raise ValueError(f"--revision is for a model on Hugging Face, and {args.input} is a file")
    if args.bits in (16, 32):
        raise ValueError(f"--bits {args.bits} is for a whole model, and {args.input} is a file; it takes 4 or 8")
    if args.per == "tensor" and (args.bits == 4 or args.block or args.rotate):
        raise ValueError("--bits 4, --block and --rotate need --per row or --per column")
    return {"per": args.per or "row", "bits": args.bits or 8, "block": args.block, "rotate": args.rotate}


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


def _try_out(source: "Source", name: str, options: dict[str, Any]) -> tuple["Entry", float]:
    """What a matrix becomes, and its error."""
    from tilewright import storage

    [matrix] = source.arrays(name)
    quantized = tw.quantize(matrix, **options)
    if np.isnan(quantized.scales).any():
        raise ValueError(f"{name!r} holds a NaN or an infinity, which integers cannot; leave it out with --skip")
    return storage.describe(quantized), _relative_error(quantized, matrix)


def _relative_error(quantized: tw.Quantized, matrix: Array) -> float:
    is_plain = quantized.block is None and quantized.rotated is None  # then no copy in floats is needed
    factors = [quantized.codes, quantized.scales] if is_plain else [quantized.dequantize(), np.ones(())]
    lost = total = 0.0
    blocks = np.nditer(
        [matrix, *factors], ["external_loop", "buffered"], op_dtypes=[np.float64] * 3, buffersize=_ERROR_BLOCK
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
                readable_size(row["bytes_before"]),
                readable_size(row["bytes_after"]),
                row["kept"] or f"{row['relative_error']:.3%}",
            ]
            for row in rows
            if len(row["shape"]) > 1  # biases and norms would double the table
        ],
    )
    fields = {
        "Wrote": report["output"],
        "Quantized": f"{sum(not row['kept'] for row in rows)} of {len(rows)} tensors",
        "Size": f"{readable_size(report['bytes_before'])} to {readable_size(report['bytes_after'])}",
    }
    if report["unmatched"]:
        fields["No tensor matches"] = ", ".join(report["unmatched"])
    print_fields(fields)
