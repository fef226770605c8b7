"""`tilewright tune`, and the benchmark's suite."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tilewright import opencl
from tilewright.cli import main
from tilewright.dtypes import f32
from tilewright.opencl import Config, choice, device, driver, tuning

PLAIN = Config(work_group=(2, 2))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_tune_reports_a_checked_result(dtype, capsys, queue):
    assert main(["tune", "--shape", "100x100x100", "--dtype", dtype, "--candidates", "2", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["tried"], result["rejected"]) == (2, [])
    kind = choice.Kind.packed(dtype) if dtype == "int8" else choice.Kind.of(dtype, 100, 100, 100)
    assert choice.choose(device.traits(queue.device), kind) == Config(**result["config"])


def test_products_of_that_kind_use_what_was_remembered(queue, monkeypatch, tmp_path):
    traits, kind = device.traits(queue.device), choice.Kind.of("float32", 20, 20, 20)
    choice.remember(traits, kind, PLAIN)
    used, source = [], driver.gemm
    monkeypatch.setattr(driver, "gemm", lambda product: used.append(product.config) or source(product))
    opencl.gemm(np.ones((30, 9), np.float32), np.ones((9, 11), np.float32))
    assert used == [PLAIN]
    assert choice.choose(replace(traits, driver="another"), kind) != PLAIN

    (entry,) = tmp_path.glob("opencl-*")
    entry.write_bytes(entry.read_bytes()[:-5])
    choice.choose.cache_clear()
    assert choice.choose(traits, kind) == choice.default(traits, kind)


def test_the_search_climbs_and_rejects_a_fast_wrong_candidate(queue, monkeypatch):
    def gemm(a, b, out, config):
        return out if config.m0 == 12 else opencl.gemm(a, b, out=out, config=PLAIN)

    def seconds(problem, call):
        return 1 / call.keywords["config"].m0 + (call.keywords["config"].strategy != "plain")

    monkeypatch.setattr(tuning, "gemm", gemm)
    monkeypatch.setattr(tuning._Problem, "seconds", seconds)
    outcome = tuning.tune(queue, (9, 9, 9), f32, packed=False, candidates=8, announce=lambda config: None)
    assert (outcome.best.strategy, outcome.best.m0) == ("plain", 8)
    assert {config.m0: why for config, why in outcome.rejected.items()} == {12: "its result is wrong"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "3x4"], "MxNxK"),
        (["--candidates", "0"], "1 or more"),
        (["--shape", "9999999x9999999x1"], "split"),
    ],
)
def test_bad_arguments_give_one_line(arguments, message, capsys):
    assert main(["tune", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_suite_races_resident_data(monkeypatch):
    from tilewright.bench import Settings, Shape
    from tilewright.bench.suites import opencl as suite

    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)  # CLBlast is slow to build its kernels
    (table,) = suite.run(Settings([Shape(100, 100, 100)], quick=True))
    assert table.absent == {"CLBlast": "the clblast library is not installed"}
    assert table.worst_errors("tilewright")["Gaussian"] < 1e-6
    assert table.rows[0].figures["to NumPy"].value > 0
