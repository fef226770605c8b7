from dataclasses import replace

import pytest

from tilewright.isa import ISAS, arm, runnable, twin, x86
from tilewright.kernels.gemm.panel import MAX_ROWS
from tilewright.kernels.gemm.recipe import Summation
from tilewright.kernels.gemm.tile import strip_columns


@pytest.mark.parametrize(
    ("record", "change", "message"),
    [
        (arm.SMMLA, {"rows": 3}, "rows must divide lanes"),
        (arm.SDOT, {"depth": 3}, "power of two"),
        (arm.I8MM.integers, {"rows": 7}, "whole smmla steps"),
        (arm.I8MM.integers, {"step": 4}, "whole smmla steps"),
        (x86.AVX2.integers, {"fallback": None}, "saturates"),
        (arm.NEON, {"registers": 16}, "no registers"),
        (arm.NEON, {"integers": arm.NEON.floats}, "int32"),
    ],
)
def test_impossible_records_are_refused(record, change, message):
    with pytest.raises(ValueError, match=message):
        replace(record, **change)


@pytest.mark.parametrize("record", ISAS, ids=lambda isa: isa.name)
def test_tiles_fit_the_shared_generators(record):
    for tiling in record.tilings:
        assert tiling.rows <= MAX_ROWS
        assert strip_columns(tiling) % tiling.columns == 0
        assert Summation.GROUP.span % tiling.step == 0


@pytest.mark.parametrize("record", ISAS, ids=lambda isa: isa.name)
def test_a_twin_keeps_the_tiles_and_needs_only_this_cpu(record):
    assert twin(record).features == runnable()[0].features
    for ours, theirs in zip(twin(record).tilings, record.tilings, strict=True):
        assert (ours.rows, ours.columns, ours.step) == (theirs.rows, theirs.columns, theirs.step)
        assert all(dot.instruction is None for dot in ours.dots)
