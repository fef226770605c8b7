"""`tilewright onnx`."""

import argparse
import statistics
import time
from pathlib import Path
from timeit import Timer
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.cli.inputs import load_array
from tilewright.cli.output import console, print_fields, print_json, print_table
from tilewright.dtypes import Array

HELP = "Run an ONNX model: show its time, where that goes, and what 8 bits cost. Or name all that we lack for it."

_LENGTH = 64  # of a made-up input's axis that may be any length, bar the first
_SECONDS = 0.5  # for each timing, roughly
_KERNELS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="an .onnx file")
    parser.add_argument("--bits", type=int, choices=(8,), help="also run it with quantized weights")
    parser.add_argument(
        "--input",
        metavar="NAME=FILE.npy",
        action="append",
        default=[],
        help="an input's values (default: random floats, or ones); may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    from tilewright.onnx.sparing import errors

    given = dict(map(_named_array, args.input))
    start = time.perf_counter()
    session = tw.onnx.InferenceSession(args.model)
    made_up = {x.name: _made_up(x) for x in session.get_inputs() if x.name not in given}
    feed, names = given | made_up, [output.name for output in session.get_outputs()]
    try:
        outputs = session.run(None, feed)
    except (ValueError, IndexError) as error:
        raise ValueError(f"{error}{f' (with made-up {_shapes(made_up)}; see --input)' * bool(made_up)}") from error
    report: dict[str, Any] = {
        "inputs": _shapes(feed),
        "made_up": list(made_up),
        "outputs": _shapes(dict(zip(names, outputs, strict=True))),
        "seconds_to_first_result": time.perf_counter() - start,
        "seconds": _seconds(session, feed),
    }
    if args.bits:
        session = tw.onnx.InferenceSession(args.model, bits=args.bits)
        report["errors_with_8_bits"] = dict(zip(names, errors([session.run(None, feed)], [outputs]), strict=True))
        report["seconds_with_8_bits"] = _seconds(session, feed)
    report["kernels"] = _kernels(session, feed, report["seconds"])
    (print_json if args.json else _print)(report)


def _named_array(option: str) -> tuple[str, Array]:
    name, equals, file = option.partition("=")
    if not (name and equals and file):
        raise ValueError(f"--input is {option!r}; it must be NAME=FILE.npy")
    return name, load_array(Path(file))


def _made_up(declared: Any) -> Array:
    shape = [n if isinstance(n, int) else _LENGTH if axis else 1 for axis, n in enumerate(declared.shape)]
    name = declared.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype({"float": "float32", "double": "float64"}.get(name, name))
    return np.ones(shape, dtype) if dtype.kind in "iub" else np.random.default_rng(0).normal(size=shape).astype(dtype)


def _shapes(arrays: dict[str, Array]) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in arrays.items()}


def _seconds(session: Any, feed: dict[str, Array]) -> float:
    timer = Timer(lambda: session.run(None, feed))
    return statistics.median(timer.repeat(_runs(timer.timeit(1)), 1))


def _runs(seconds: float) -> int:
    return max(3, min(round(_SECONDS / seconds), 1000))


def _kernels(session: Any, feed: dict[str, Array], seconds: float) -> list[dict[str, Any]]:
    runs = _runs(seconds)
    with tw.profile() as profile:
        for _ in range(runs):
            session.run(None, feed)
    return [{"kernel": k.kernel, "launches": k.launches // runs, "seconds": k.seconds / runs} for k in profile.kernels]


def _print(report: dict[str, Any]) -> None:
    inputs = (f"{name} {shape}{' (made up)' * (name in report['made_up'])}" for name, shape in report["inputs"].items())
    fields = {
        "Inputs": ", ".join(inputs),
        "Outputs": ", ".join(f"{name} {shape}" for name, shape in report["outputs"].items()),
        "First result": f"{report['seconds_to_first_result']:.2f} s, with loading and compiling",
        "Time": f"{report['seconds'] * 1e3:.3f} ms",
    }
    if seconds := report.get("seconds_with_8_bits"):
        fields["With 8 bits"] = f"{seconds * 1e3:.3f} ms, {report['seconds'] / seconds:.2f}x as fast"
        fields["Their error"] = ", ".join(f"{name} {error:.2%}" for name, error in report["errors_with_8_bits"].items())
    print_fields(fields)
    console().print()
    total = sum(row["seconds"] for row in report["kernels"]) or 1
    rows = [(x["kernel"], x["launches"], f"{x['seconds'] / total:.1%}") for x in report["kernels"][:_KERNELS]]
    print_table(("kernel" + " (8 bits)" * bool(seconds), "launches", "share"), rows)
