"""Detection, on the real CPU and on stand-ins for the systems that it has special cases for."""

import os

import pytest

import tilewright as tw
from tilewright.isa import host

# What `make test-arm` must find, or it would pass without running the kernels that it is there for.
EMULATED = {"cortex-a53": ["neon", "portable"], "max": ["i8mm", "dotprod", "neon", "portable"]}


def test_the_sets_that_run_here():
    assert tw.isas()[-1] == "portable"
    if expected := EMULATED.get(os.environ.get("QEMU_CPU", "").partition(",")[0]):
        assert tw.isas() == expected


@pytest.mark.parametrize(
    ("answers", "found"),
    [
        ({"hw.optional.arm.FEAT_DotProd": 1}, {"neon", "dotprod"}),
        ({"hw.optional.arm.FEAT_DotProd": 1, "hw.optional.arm.FEAT_I8MM": 1}, {"neon", "dotprod", "i8mm"}),
    ],
    ids=["M1", "M2"],
)
def test_features_on_macos(monkeypatch, answers, found):
    monkeypatch.setattr(host.llvm, "get_process_triple", lambda: "arm64-apple-darwin23.0.0")
    monkeypatch.setattr(host.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(host, "_sysctl", lambda name: answers.get(name, 0))
    assert host.features.__wrapped__() == found


def test_a_system_without_proc_or_affinity(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert host.usable_cores(tmp_path) == os.cpu_count()
