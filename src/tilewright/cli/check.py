"""`tilewright check`."""

import argparse
from dataclasses import asdict, dataclass
from itertools import groupby

from tilewright.cli.output import print_json, print_table, printable, progress
from tilewright.cli.show import matching

HELP = "Test every kernel that runs on this CPU against the NumPy reference."


@dataclass(frozen=True)
class _Outcome:
    name: str
    operation: str
    isa: str
    twin: bool
    cases: int
    failure: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kernel", metavar="GLOB", default="*", help="only these, such as '*avx2'; `tilewright show` lists the names"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="the seed of the data (default 0)")
    parser.add_argument(
        "--twins", action="store_true", help="also other CPUs' kernels, with plain arithmetic for their instructions"
    )


def run(args: argparse.Namespace) -> None:
    from tilewright.testing import check_kernel

    if args.seed < 0:
        raise ValueError(f"--seed must be 0 or more, not {args.seed}")
    # A full name needs no --twins, so that any failure replays by the same command.
    kernels = [k for k in matching(args.kernel) if k.runs_here or args.twins or k.name == args.kernel]
    if not kernels:
        raise ValueError(f"no kernel that matches {args.kernel!r} runs here; add --twins")

    outcomes = []
    with progress(len(kernels)) as announce:
        for kernel in kernels:
            announce(kernel.name)
            try:
                cases, failure = check_kernel(kernel.name, seed=args.seed), None
            except AssertionError as error:
                cases, failure = 0, str(error)
            outcomes.append(_Outcome(kernel.name, kernel.operation, kernel.isa, not kernel.runs_here, cases, failure))

    failed = [outcome for outcome in outcomes if outcome.failure is not None]
    if args.json:
        print_json({"seed": args.seed, "failed": len(failed), "kernels": list(map(asdict, outcomes))})
    else:
        _print(outcomes)
    if failed:
        raise RuntimeError(f"{len(failed)} of {len(outcomes)} kernels failed, first {failed[0].name}")


def _print(outcomes: list[_Outcome]) -> None:
    def family(outcome: _Outcome) -> tuple[bool, str, str]:
        return outcome.twin, outcome.isa, outcome.operation

    rows = []
    for (twin, isa, operation), members in groupby(sorted(outcomes, key=family), family):
        group = list(members)
        passed = f"{sum(outcome.failure is None for outcome in group)} of {len(group)}"
        rows.append((isa, operation, "twin" if twin else "this CPU", passed, sum(o.cases for o in group)))
    print_table(("instruction set", "operation", "ran on", "kernels passed", "cases"), rows)
    for outcome in outcomes:
        if outcome.failure is not None:
            print(f"\nFAILED {outcome.name}", *map(printable, outcome.failure.splitlines()), sep="\n")
