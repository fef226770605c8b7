"""The cache's key covers all that shapes a kernel's code."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.calls import run_once
from tilewright.dtypes import i64
from tilewright.ir import Pointer
from tilewright.isa import baseline, x86
from tilewright.kernels.selftest import Trial
from tilewright.kernels.square_abs import SquareAbs
from tilewright.runtime import Job, Kernel, Out, Subroutine
from tilewright.runtime.fingerprint import fingerprint


def test_two_dots_that_differ_only_in_their_instruction():
    instructions = (x86.VNNI_512.instruction, x86.VDPBF16PS.instruction, None, lambda acc, a, b: acc, lambda *x: x[0])
    trials = [Trial(x86.AVX512VNNI, replace(x86.VNNI_512, instruction=each)) for each in instructions]
    assert len({trial.symbol for trial in trials}) == len(trials)
    assert [fingerprint(trial)[1] for trial in trials] == [True, True, True, False, False]


@pytest.mark.parametrize(("module", "matters"), [("dtypes", True), ("kernels/staging", True), ("cli/show", False)])
def test_an_edit_to_any_module_that_a_generator_reaches(python, tmp_path, module, matters):
    copy = shutil.copytree(Path(tw.__file__).parent, tmp_path / "tilewright", ignore=shutil.ignore_patterns("*.pyc"))
    script = "from tilewright.isa import baseline; print(tw.ops.power.SquareAbs(baseline()).symbol)"
    before = python(script, PYTHONPATH=tmp_path).stdout
    with (copy / f"{module}.py").open("a") as source:
        source.write("EDITED = True\n")
    assert before.strip() == SquareAbs(baseline()).symbol  # wherever the package lies
    assert (python(script, PYTHONPATH=tmp_path).stdout != before) == matters


@dataclass(frozen=True)
class Seven(Subroutine):
    def emit(self, fn, out: Pointer):
        out.view(i64)[0] = 7


@dataclass(frozen=True)
class Calls(Kernel):
    by_name: bool
    signature = (Out("out", i64, "1"),)

    def plan(self, fn, args, machine):
        return Job(1, 0)

    def task(self, fn, args, job, index, scratch):
        if self.by_name:
            fn.run("forgotten", args.out.data)
        else:
            Seven(self.isa).call(fn, out=args.out.data)


def test_a_callee_needs_no_listing_and_an_unknown_one_is_refused():
    out = np.zeros(1, np.int64)
    run_once(Calls(baseline(), False), out=out)
    assert out == 7
    with pytest.raises(NameError, match="forgotten"):
        run_once(Calls(baseline(), True), out=out)
