from dataclasses import replace

import pytest

from tilewright.dtypes import f32, u8
from tilewright.formats import GROUP
from tilewright.isa import ISAS, arm, runnable, twin, x86
from tilewright.kernels.gemm.lookahead import STRIP


@pytest.mark.parametrize(
    ("record", "change", "message"),
    [
        (arm.SMMLA, {"rows": 3}, "rows must divide lanes"),
        (arm.SMMLA, {"rows": 4}, "and columns too"),
        (arm.SMMLA, {"rows": 0}, "rows must divide lanes"),
        (arm.SDOT, {"depth": 3}, "depth must be a power of two"),
        (arm.SDOT, {"depth": 0}, "depth must be a power of two"),
        (arm.SDOT, {"depth": 8}, "wider than its accumulator"),
        (arm.SDOT, {"lanes": 12}, "lanes must be a power of two"),
        (arm.SDOT, {"acc": f32}, "its types"),
        (arm.SDOT, {"saturates_pairs": True}, "may saturate"),
        (x86.VNNI_512, {"a": u8}, "its types"),
        (arm.I8MM.integers, {"rows": 7}, "whole smmla steps"),
        (arm.I8MM.integers, {"step": 4}, "whole smmla steps"),
        (arm.I8MM.integers, {"columns": 2}, "whole smmla steps"),
        (arm.NEON.floats, {"step": 1}, "pairs"),
        (x86.AVXVNNI.integers, {"rows": 12, "columns": 8}, "1 to 8 rows"),
        (x86.AVXVNNI.integers, {"rows": 0}, "1 to 8 rows"),
        (x86.AVXVNNI.integers, {"rows": 4, "columns": 24}, "divide 64"),
        (x86.AVX512VNNI.integers, {"rows": 3, "columns": 128}, "divide 64"),
        (x86.AVXVNNI.integers, {"step": 12}, "step must be a power of two"),
        (x86.AVXVNNI.integers, {"fallback": x86.VPMADDWD}, "only a dot that saturates"),
        (x86.AVX2.integers, {"fallback": x86.PMADDWD}, "same accumulators"),
        (x86.AVX2.integers, {"fallback": x86.VPMADDUBSW}, "int16"),
        (x86.AVX2, {"integers": replace(x86.AVX2.integers, fallback=None)}, "needs a fallback"),
        (x86.AVX2, {"floats": x86.PORTABLE.floats}, "not one register"),
        (x86.AVXVNNI, {"integers": x86.AVXVNNI.signed}, "belongs in `signed`"),
        (x86.AVX2, {"shorts": x86.PMADDWD}, "not one register"),
        (x86.AVX512BF16, {"floats": x86.AVX512BF16.bfloats}, "as float32"),
        (x86.AVX512BF16, {"bfloats": x86.AVX512BF16.floats}, "as bfloat16"),
        (arm.NEON, {"floats": replace(arm.NEON.floats, step=16)}, "padded"),
        (arm.NEON, {"registers": 16}, "no registers"),
        (arm.NEON, {"integers": arm.NEON.floats}, "int32"),
        (arm.NEON.target, {"vector_bytes": 24}, "16, 32 or 64"),
        (arm.NEON.target, {"masked_loads": (4,)}, "bits"),
    ],
)
def test_impossible_records_are_refused(record, change, message):
    with pytest.raises(ValueError, match=message):
        replace(record, **change)


@pytest.mark.parametrize("record", ISAS, ids=lambda isa: isa.name)
def test_tiles_fit_the_shared_generators(record):
    for tiling in record.tilings:
        assert STRIP % tiling.columns == 0
        assert GROUP % tiling.step == 0


@pytest.mark.parametrize("record", ISAS, ids=lambda isa: isa.name)
def test_a_twin_keeps_the_tiles_and_needs_only_this_cpu(record):
    assert twin(record).features == runnable()[0].features
    for ours, theirs in zip(twin(record).tilings, record.tilings, strict=True):
        assert (ours.rows, ours.columns, ours.step) == (theirs.rows, theirs.columns, theirs.step)
        assert all(dot.instruction is None for dot in ours.dots)
