"""`tilewright tune`."""

import argparse
from dataclasses import asdict

from tilewright.bench import Shape
from tilewright.cli.output import print_fields, print_json, progress
from tilewright.dtypes import FLOATS, i8
from tilewright.runtime import cache

HELP = "Find and remember the fastest OpenCL configuration for a device."

_TYPES = {dtype.name: dtype for dtype in (*FLOATS, i8)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "PYOPENCL_CTX=platform:device chooses the device. `tilewright info` lists those found."
    parser.add_argument(
        "--shape",
        metavar="MxNxK",
        action="append",
        help="tune for A @ B, of (M, K) and (K, N); may be repeated (default 1024x1024x1024)",
    )
    parser.add_argument("--dtype", choices=_TYPES, default="float32", help="the type of B (default float32)")
    parser.add_argument("--packed", action="store_true", help="for a B from tw.opencl.pack; int8 implies it")
    parser.add_argument(
        "--candidates", metavar="N", type=int, default=40, help="configurations to try for each shape (default 40)"
    )


def run(args: argparse.Namespace) -> None:
    from tilewright.opencl import choice, device, tuning

    shapes = [Shape.parse(text) for text in args.shape or ["1024x1024x1024"]]
    if args.candidates < 1:
        raise ValueError(f"--candidates must be 1 or more, not {args.candidates}")
    if cache.directory() is None:
        raise RuntimeError("there is no cache to keep the result in: set TILEWRIGHT_CACHE_DIR to a folder")
    queue, dtype = device.default_queue(), _TYPES[args.dtype]
    traits = device.traits(queue.device)
    results = []
    for shape in shapes:
        with progress(args.candidates) as announce:
            outcome = tuning.tune(
                queue,
                shape,
                dtype,
                packed=args.packed or dtype is i8,
                candidates=args.candidates,
                announce=lambda config: announce(repr(config)),
            )
        choice.remember(traits, outcome.kind, outcome.best)
        rate = shape.operations / outcome.seconds / 1e9
        gain = outcome.default_seconds and outcome.default_seconds / outcome.seconds
        results.append(
            {
                "shape": str(shape),
                "kind": str(outcome.kind),
                "config": asdict(outcome.best),
                "gops": rate,
                "over_default": gain,
                "tried": outcome.tried,
                "rejected": [{"config": asdict(c), "reason": why} for c, why in outcome.rejected.items()],
            }
        )
        if not args.json:
            print_fields(
                {
                    "Device": traits.name,
                    "Product": f"{shape} ({outcome.kind})",
                    "Tried": f"{outcome.tried}, of which {len(outcome.rejected)} did not run or were wrong",
                    "Best": outcome.best,
                    "Speed": f"{rate:.1f} GOP/s" + (f", {gain:.2f}x the default" if gain else ""),
                    "Kept in": cache.directory(),
                }
            )
    if args.json:
        print_json({"device": traits.name, "results": results})
