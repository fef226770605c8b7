"""Code that LLVM is known to get wrong, and that the language keeps from it."""

import re

import pytest

from tilewright.dtypes import i32, i64
from tilewright.ir import Function, Ptr, select
from tilewright.isa import ISAS
from tilewright.runtime import compiler


@pytest.mark.parametrize("dtype", [i32, i64])
@pytest.mark.parametrize("isa", [isa for isa in ISAS if isa.name in ("avx512vnni", "neon")], ids=lambda isa: isa.name)
def test_no_masked_ternary_logic_reads_memory(isa, dtype):
    lanes = isa.lanes(dtype)
    fn = Function("merge", (Ptr(dtype),), isa.target)
    [data] = fn.args
    a, b = data.load(lanes) * 3, (data + lanes).load(lanes) * 5
    data.store(select(a > b, a & 0xFFF | b & ~0xFFF, a))
    fn.finish()
    assert not re.search(r"vpternlog.*\(.*\{%k", compiler.optimize(fn, isa).assembly())
