from dataclasses import dataclass

import numpy as np
import pytest

from tilewright.calls import run_once
from tilewright.dtypes import DType, bf16, f16, f32, i32, i64
from tilewright.ir import Function, Target
from tilewright.isa import runnable
from tilewright.runtime import In, Job, Kernel, Out
from tilewright.testing import guarded
from tilewright.testing.case import Case


@dataclass(frozen=True)
class Convert(Kernel):
    source: DType
    target: DType

    @property
    def signature(self):
        return In("x", self.source, "n"), Out("y", self.target, "n")

    def plan(self, fn, args, machine):
        return Job(tasks=1, nanoseconds=0)

    def task(self, fn, args, job, index, scratch):
        for i, count in fn.sweep(args.n, 16):
            (args.y.data + i).store((args.x.data + i).load(16, count).to(self.target), count)


def convert(isa, x, source, target):
    y = guarded(np.empty(len(x), target.numpy))
    run_once(Convert(isa, source, target), x=guarded(x), y=y)
    with np.errstate(all="ignore"):
        assert Case("", y, x.astype(target.numpy)).fault() is None


@pytest.mark.parametrize("half", [f16, bf16])
@pytest.mark.parametrize("isa", runnable(), ids=lambda isa: isa.name)
def test_16_bit_floats_convert_as_in_numpy(isa, half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half.numpy)
    convert(isa, every, half, f32)
    half_step = 1 << (12 if half is f16 else 15)
    near_ties = every.astype(np.float32).view(np.uint32)[:, None] + np.uint32(
        [0, half_step - 1, half_step, half_step + 1]
    )
    subnormal_ties = (np.arange(4096, dtype=np.float32) * 2.0**-25).view(np.uint32)[:, None] + np.uint32([0, 1])
    anything = np.random.default_rng(0).integers(0, 1 << 32, 100_000, np.uint32)
    convert(isa, np.concatenate([near_ties.ravel(), subnormal_ties.ravel(), anything]).view(np.float32), f32, half)
    for length in range(33):
        convert(isa, every[15000 : 15000 + length], half, f32)
        convert(isa, anything[:length].view(np.float32), f32, half)


def test_types_never_mix_by_themselves():
    fn = Function("f", (i32, i64, f16), Target(16))
    narrow, wide, half = fn.args
    with pytest.raises(TypeError, match="1 x int32 with 1 x int64"):
        narrow + wide
    with pytest.raises(TypeError, match="float16 has no"):
        half * half
    with pytest.raises(TypeError, match=r"fn\.when"):
        bool(narrow > 0)


def test_a_launch_refuses_an_unknown_or_missing_argument():
    kernel, x = Convert(runnable()[0], f32, f32), np.ones(3, np.float32)
    with pytest.raises(TypeError, match=r"Convert takes \(x, y\), and is given \(x, y, z\)"):
        run_once(kernel, x=x, y=x.copy(), z=1)
    with pytest.raises(TypeError, match=r"is given \(x\)"):
        run_once(kernel, x=x, y=None)
    y = np.zeros(3, np.float32)
    run_once(kernel, x=x, y=y, z=None)
    assert y.tolist() == [1, 1, 1]
