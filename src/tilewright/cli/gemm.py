"""`tilewright gemm`."""

import argparse
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright.atomic import atomic_file
from tilewright.bench import relative_error
from tilewright.cli.inputs import check_distinct, load_array
from tilewright.cli.output import print_fields, print_json
from tilewright.formats import BLOCKS

HELP = "Multiply two .npy files, with B quantized, and report the error against float32."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Two int8 or uint8 files give their exact int32 product."
    parser.add_argument("a", metavar="A.npy", type=Path, help="the inputs, (..., K) floats")
    parser.add_argument("b", metavar="B.npy", type=Path, help="the weights, (K, N) floats")
    parser.add_argument("-o", "--output", metavar="Y.npy", type=Path, required=True, help="the result")
    parser.add_argument(
        "--inputs",
        choices=("row", "group", "float"),
        default="row",
        help="quantize A by row (the default) or in groups of 128, or keep it float",
    )
    parser.add_argument("--bits", type=int, choices=(4, 8), default=8, help="of a weight (default: 8)")
    parser.add_argument("--block", metavar="N", type=int, choices=BLOCKS, help="weights to a scale")
    parser.add_argument("--rotate", action="store_true", help="spread outliers before rounding")


def run(args: argparse.Namespace) -> None:
    check_distinct(args.output, args.a, args.b)
    with atomic_file(args.output) as file:
        a, b = load_array(args.a), load_array(args.b)
        if b.ndim != 2 or a.shape[-1:] != b.shape[:1]:
            raise ValueError(f"A must be (..., K) and B (K, N), but {args.a} is {a.shape} and {args.b} {b.shape}")
        types = {a.dtype.name, b.dtype.name}
        exact = types <= {"int8", "uint8"}
        if not (exact or types <= {"float16", "float32", "float64"}):
            raise TypeError(
                f"A and B must both be floats, or both int8 or uint8, but {args.a} is {a.dtype.name} "
                f"and {args.b} {b.dtype.name}"
            )
        if exact and args.inputs != "row":
            raise ValueError(f"--inputs {args.inputs} is for floats, and {args.a} is {a.dtype.name}")
        if exact and (args.bits == 4 or args.block or args.rotate):
            raise ValueError(f"--bits 4, --block and --rotate are for floats, and {args.b} is {b.dtype.name}")
        if args.inputs == "group" and (args.bits == 4 or args.block or args.rotate):
            raise ValueError("--inputs group cannot go with --bits 4, --block or --rotate; leave it out")
        weights = b if exact else tw.quantize(b, per="column", bits=args.bits, block=args.block, rotate=args.rotate)
        y = tw.matmul(a, tw.pack(weights, inputs=args.inputs))
        with np.errstate(all="ignore"):
            error = relative_error(y, np.matmul(a, b, dtype=np.float32))
        np.save(file, y)
    if args.json:
        print_json({"output": str(args.output), "shape": y.shape, "dtype": y.dtype.name, "relative_error": error})
    else:
        print_fields({"Wrote": f"{args.output}: {y.shape} {y.dtype}", "Error against float32": f"{error:.3%}"})
