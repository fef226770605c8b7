"""The yardstick for kernels that do little but move memory: the time to copy their input."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tilewright.bench.contests import Contender, contest
from tilewright.bench.results import Figure, Row
from tilewright.bench.settings import Settings
from tilewright.dtypes import Array

NOTE = "Rates count the input's bytes. The copy is `np.copyto`, on one thread, into memory that is reused."


def against_copy(label: str, x: Array, expected: Array, contenders: Sequence[Contender], settings: Settings) -> Row:
    """A row whose contenders all make `expected` from `x`, with the first one's time over the copy's."""
    spare = x.copy()
    copy = Contender("copy", lambda: partial(np.copyto, spare, x), unscored="it only copies the input")

    def judge(answer: Array | None) -> dict[str, float]:
        return {} if answer is None else {"share wrong": float(np.mean(answer != expected))}

    row = contest(label, x.nbytes, [*contenders, copy], settings, threads=settings.threads or 1, judge=judge)
    row.figures["time / copy's"] = Figure(row.speed("copy") / row.speed(row.subject))
    return row
