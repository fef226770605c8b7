"""`tilewright show`."""

import argparse
from fnmatch import fnmatchcase

import tilewright as tw
from tilewright.cli.output import print_json, print_table
from tilewright.testing.entry import KernelInfo

HELP = "List the kernels, or print one kernel's assembly or LLVM IR."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kernel", metavar="KERNEL", nargs="?", default="*", help="a name to print, or a glob such as '*avx2' to list"
    )
    parser.add_argument("--ir", action="store_true", help="print the optimized LLVM IR instead of the assembly")


def matching(glob: str) -> list[KernelInfo]:
    """The kernels whose names match: at least one."""
    kernels = tw.list_kernels()
    if matches := [kernel for kernel in kernels if fnmatchcase(kernel.name, glob)]:
        return matches
    wider = f"*{glob.strip('*').lower()}*"
    if any(fnmatchcase(kernel.name, wider) for kernel in kernels):
        raise ValueError(f"no kernel matches {glob!r}; try {wider!r}, with the quotes")
    raise ValueError(f"no kernel matches {glob!r}; `tilewright show` lists them")


def run(args: argparse.Namespace) -> None:
    matches = matching(args.kernel)
    if matches[0].name == args.kernel:
        text = matches[0].ir() if args.ir else matches[0].assembly()
        if args.json:
            print_json({"name": args.kernel, "ir" if args.ir else "assembly": text})
        else:
            print(text)
    elif args.ir:
        raise ValueError(f"--ir needs one kernel's full name, such as {matches[0].name}")
    elif args.json:
        print_json([{"name": k.name, "tile": k.tile, "runs_here": k.runs_here} for k in matches])
    else:
        rows = ((k.name, "x".join(map(str, k.tile)), "yes" if k.runs_here else "no") for k in matches)
        print_table(("kernel", "tile", "runs here"), rows)
