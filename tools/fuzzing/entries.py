"""The tester's own cases with fresh seeds, so that a new operation is fuzzed as soon as it has an entry."""

from collections.abc import Callable
from itertools import chain, repeat

import tilewright as tw
from fuzzing.dice import Dice
from fuzzing.judge import Judge
from fuzzing.workspaces import renew_workspace
from tilewright.calls.control import current_isa


def tester_cases(dice: Dice, judge: Judge) -> Callable[[], None]:
    """A case makes its own call, so only its values are checked, and that it ends."""
    isa = current_isa().name.removesuffix("-twin")
    kernel = dice.pick(*(kernel for kernel in tw.list_kernels() if kernel.isa == isa))
    cases = chain.from_iterable(kernel.cases(kernel, rng) for rng in repeat(dice.rng))

    def draw() -> None:
        tw.set_num_threads(dice.pick(1, 1, 2, 5))
        renew_workspace()
        judge.compare(next(cases))

    return draw
