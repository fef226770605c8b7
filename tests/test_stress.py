import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"


def calls_checked(tool, *arguments):
    command = [sys.executable, TOOLS / tool, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return int(result.stdout.splitlines()[-1].split()[0])


def test_a_slice_of_the_fuzzer_reaches_every_family(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    rounds = len(importlib.import_module("fuzzing").FAMILIES)  # they take turns
    options = "--rounds", str(rounds), "--calls", "70", "--placements", "2", "--no-twins"
    assert calls_checked("fuzz.py", *options) >= rounds * 70


def test_bfloat16_products_have_the_bits_of_their_order():
    options = "--family", "bfloat16_products", "--first", "2", "--rounds", "1", "--calls", "40", "--no-twins"
    assert calls_checked("fuzz.py", *options) >= 40


def test_random_graphs_have_the_same_bits_fused_and_unfused():
    options = "--family", "graphs", "--first", "2", "--rounds", "1", "--calls", "60", "--no-twins"
    assert calls_checked("fuzz.py", *options) >= 60


# Each is planted in the generated code of `minmax`, where Python's own timers and signals cannot reach.
PLANT = """
import dataclasses, runpy, sys, tilewright as tw
from tilewright.kernels.reductions import MinMaxAcross, MinMaxAlong

def plant(kernel, plan, task):
    def planted_plan(self, fn, args, machine):
        job = plan(self, fn, args, machine)
        return dataclasses.replace(job, scratch_bytes=job.scratch_bytes + {more_bytes})

    def planted_task(self, fn, args, job, index, scratch):
        with fn.loop({repeats}):
            task(self, fn, args, job, index, scratch)
            fn.barrier()

    kernel.plan, kernel.task = planted_plan, planted_task

for kernel in (MinMaxAcross, MinMaxAlong):
    plant(kernel, kernel.plan, kernel.task)
tw.argmax([1.0])  # which compiles the runtime, so that the patience is not spent on that
sys.path.insert(0, {tools!r})
runpy.run_module("fuzz", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("repeats", "more_bytes", "patience", "complaint"),
    [
        ("0", 0, 120, "values are wrong"),
        ("20_000", 0, 120, "s, and its shapes allow"),
        ("1", 50 << 20, 120, "bytes, and its shapes allow"),
        ("1 << 62", 0, 3, "Timeout"),
    ],
)
def test_the_fuzzer_finds_a_planted_fault(repeats, more_bytes, patience, complaint, tmp_path):
    script = PLANT.format(repeats=repeats, more_bytes=more_bytes, tools=str(TOOLS))
    options = ["--family", "extremes", "--rounds", "1", "--no-twins", "--patience", str(patience)]
    environment = {**os.environ, "TILEWRIGHT_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", script, *options], capture_output=True, text=True, env=environment, check=False
    )
    assert result.returncode == 1
    assert complaint in result.stderr


def test_a_slice_of_the_soak():
    pytest.importorskip("tokenizers")
    pytest.importorskip("onnx")
    assert calls_checked("soak.py", "--seconds", "3", "--callers", "3", "--idle", "0") > 0
