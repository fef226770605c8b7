"""What stands between a process and the matrix unit: the system's permission, and the self-test."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.calls.control import forcing
from tilewright.isa import MatrixUnit, amx, twin, x86

# The CPU seems to have every x86 feature, and the system's answer is ours.
_PRELUDE = """
import os, tilewright as tw
from tilewright.calls.control import current_isa
from tilewright.isa import host, x86
assert host.may_use_tiles.cache_info().misses == 0, "it asked at import"
host.features = lambda: frozenset(x86.AMX.features)
asked = []
object.__setattr__(x86.AMX, "is_allowed", lambda: asked.append(1) or os.environ["ANSWER"] == "yes")
print(current_isa().name, bool(asked))
"""


@pytest.mark.parametrize(
    ("answer", "forced", "want"),
    [("yes", "", "amx True"), ("no", "", "avx512bf16 True"), ("yes", "avx2", "avx2 False")],
)
def test_the_system_is_asked_only_when_needed_and_may_refuse(python, answer, forced, want):
    assert python("", prelude=_PRELUDE, ANSWER=answer, TILEWRIGHT_ISA=forced).stdout.strip() == want


def test_a_unit_that_differs_from_its_twin_is_refused():
    def nothing(*_):
        pass

    idle = replace(amx.TDPBUSD, name="idle", unit=MatrixUnit(*[nothing] * 6))
    ones = np.ones((2, 2), np.int8)
    with forcing(replace(twin(x86.AMX), matrix_dots=(idle,))), pytest.raises(RuntimeError, match="idle gives wrong"):
        tw.matmul(ones, ones)


@pytest.mark.parametrize("threads", [1, 5])
def test_every_edge_of_a_patch_a_block_and_a_slice_is_exact(threads):
    tw.set_num_threads(threads)
    rng = np.random.default_rng(0)
    with forcing(x86.AMX if "amx" in tw.isas() else twin(x86.AMX)):
        for m, n, k in [(4, 70, 65), (5, 1, 0), (17, 33, 2200), (300, 95, 63), (33, 1500, 200)]:
            a, b = rng.integers(0, 256, (m, k), np.uint8), rng.integers(-128, 128, (k, n), np.int8)
            for out in (np.empty((m, n), np.int32), np.empty((n, m), np.int32).T):
                np.testing.assert_array_equal(tw.matmul(a, tw.pack(b), out=out), a.astype(np.int64) @ b)
