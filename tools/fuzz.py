"""A seeded differential fuzzer: the public interface against the reference, between guard pages.

    python tools/fuzz.py --first 0 --rounds 40 --calls 200

A round draws what selects code (instruction set, types, epilogue), and then makes many calls with it. A call fails if
its result is wrong, if it hangs, or if its time or memory is far beyond what its shapes need.
"""

import argparse
import faulthandler
import sys
from collections import Counter
from importlib import import_module

import numpy as np
from fuzzing import FAMILIES
from fuzzing.dice import Dice
from fuzzing.judge import Fault, Judge
from fuzzing.workspaces import guard_workspaces

import tilewright as tw
from tilewright.calls.control import forcing
from tilewright.calls.trace import _first_equal
from tilewright.isa import ISAS, runnable, twin
from tilewright.ops import packed


@np.errstate(all="ignore")
def run_round(seed: int, options: argparse.Namespace) -> Counter:
    dice = Dice(seed)
    names = [options.family] if options.family else list(FAMILIES)
    name = names[seed % len(names)]
    twins = [] if options.no_twins else [twin(isa) for isa in ISAS if isa not in runnable()]
    isa = dice.pick(runnable()[0], dice.pick(*runnable(), *twins))
    print(f"round {seed}: {name} on {isa.name}", flush=True)  # the last line names a crash or a hang

    slowness = 1 if isa in runnable()[:-1] else 10  # plain code stands in for whole instructions
    judge = Judge(dice, slowness, options.placements, options.machines)
    try:
        with forcing(isa):
            faulthandler.dump_traceback_later(options.patience, exit=True)
            draw = FAMILIES[name](dice, judge)
            while judge.counts["calls"] < options.calls:
                faulthandler.dump_traceback_later(options.patience, exit=True)  # which needs no GIL
                draw()
    except Fault as fault:
        replay = f"--family {name} --first {seed} --rounds 1 --calls {judge.counts['calls']}"
        replay += f" --placements {options.placements} --machines {options.machines}"
        sys.exit(f"{fault}. Replay it with {replay}" + " --no-twins" * options.no_twins)
    finally:
        faulthandler.cancel_dump_traceback_later()
    print(" ", ", ".join(f"{count} {name}" for name, count in judge.counts.items()))
    return judge.counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first round's seed")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--calls", type=int, default=200, help="checked calls in each round")
    parser.add_argument("--placements", type=int, default=1, help="calls on the same values, placed anew in memory")
    parser.add_argument("--machines", type=int, default=1, help="calls of each placement, with other threads or caches")
    parser.add_argument("--family", choices=FAMILIES, help="only this one; by default, they take turns")
    parser.add_argument("--no-twins", action="store_true", help="only the instruction sets that run here")
    parser.add_argument("--patience", type=float, default=120, help="seconds after which a call counts as hung")
    options = parser.parse_args()
    faulthandler.enable()
    guard_workspaces()
    allocate = packed.streamed_zeros  # packed weights get a guard page too
    packed.streamed_zeros = lambda size: tw.testing.guarded(allocate(size))
    # Keeping more prepared calls saves lowerings, and gives one with too weak a guard more calls to get wrong.
    import_module("tilewright.calls.operation")._MOST_PREPARED = 2000
    seeds = range(options.first, options.first + options.rounds)
    counts = sum((run_round(seed, options) for seed in seeds), Counter())
    print(counts["calls"], "calls matched the reference, with", _first_equal.cache_info().currsize, "kernels")


if __name__ == "__main__":
    main()
