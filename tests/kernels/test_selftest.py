from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.calls.control import forcing
from tilewright.isa import baseline

DOT = baseline().integers.dot


@pytest.mark.parametrize(
    ("instruction", "error", "message"),
    [
        (lambda acc, a, b: DOT(acc, a, b) & -2, RuntimeError, r"faulty gives wrong sums.*TILEWRIGHT_ISA"),
        (lambda acc, a, b: acc.fn.intrinsic("llvm.misspelt", acc, a, b), NameError, "no intrinsic llvm.misspelt"),
    ],
    ids=["unlike its twin", "unknown to LLVM"],
)
def test_a_faulty_instruction_is_refused(instruction, error, message):
    isa, faulty = baseline(), replace(DOT, name="faulty", instruction=instruction)
    ones = np.ones((2, 2), np.int8)
    with forcing(replace(isa, integers=replace(isa.integers, dot=faulty))):
        with pytest.raises(error, match=message):
            tw.matmul(ones, ones)
