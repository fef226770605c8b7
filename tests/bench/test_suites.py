"""The suites run and compute the right answers. Their speeds are not a test's business."""

import io

import numpy as np
import pytest

from tilewright.bench import OURS, Pace, Settings, Shape, plot, suites
from tilewright.bench.peers import LINEARS
from tilewright.bench.suites import formats, limits, programs, sweep, thin


class Brief(Settings):
    pace = Pace(1, 0)


def run(name, threads=1):
    tables = list(suites.run(name, Brief([Shape(5, 40, 200)], threads)))
    assert all(reason.endswith("is not installed") for table in tables for reason in table.absent.values())
    return tables


def test_headline():
    [table] = run("headline")
    assert {*table.contenders, *table.absent} == set(LINEARS)
    errors = table.worst_errors(OURS)
    assert 0.002 < errors["uniform"] < errors["Gaussian"] < 0.02
    assert table.rows[0].share_of_peak > 0


def test_sweep():
    [table] = run("sweep")
    assert table.summary["under 0.95x"].value == (table.rows[0].ratio < 0.95)
    assert not any(result.unscored for result in table.rows[0].results.values())


def test_the_sweeps_shapes_are_seeded_and_log_uniform():
    shapes = np.array(sweep.random_shapes(200))
    assert shapes[:20].tolist() == np.array(sweep.random_shapes(20)).tolist()
    assert ((shapes >= [1, 16, 16]) & (shapes <= [2048, 8192, 8192])).all()
    np.testing.assert_allclose(np.log2(shapes).mean(0), [5.5, 8.5, 8.5], atol=0.6)


def test_products():
    for table, tolerance in zip(run("products"), [0, 1e-6, 5e-4, 4e-3], strict=True):
        plain, prepacked = table.rows
        assert {"NumPy", "PyTorch"}.isdisjoint(prepacked.results)
        assert "NumPy" in plain.results
        assert all(table.worst_errors(name)["Gaussian"] <= tolerance for name in table.contenders)


def test_modes():
    group, floats = run("modes")
    assert (group.contenders, floats.contenders) == (["group", "row"], ["float", "row"])
    errors = [table.worst_errors(name)["Gaussian"] for table in (group, floats) for name in table.contenders]
    assert errors[2] < errors[0] < errors[1] == errors[3]


def test_formats(monkeypatch):
    monkeypatch.setattr(formats, "_STREAMED_BYTES", 1 << 14)
    rotated, nibbles, streaming, *against_peer = run("formats")
    assert rotated.worst_errors("rotated")["Gaussian"] < 0.02 < nibbles.worst_errors("4 bits")["Gaussian"] < 0.1
    assert streaming.rows[0].best_peer == "8 bits"
    assert streaming.rows[0].figures["of the read"].value > 0
    for table, most_bytes in zip(against_peer, (0.57, 0.63), strict=True):
        assert [0.5 < figures[OURS].value < most_bytes for figures in table.footer.values()] == [True, True]
        assert all(table.worst_errors(name)["Gaussian"] < 0.1 for name in table.contenders)
        assert {*table.contenders, *table.absent} == {OURS, "MatMulNBits"}


def test_limits(monkeypatch):
    monkeypatch.setattr(limits, "_SHARED", Shape(8, 64, 64))
    *peaks, call, gain = run("limits", threads=2)
    assert peaks
    assert all(table.rows[0].share_of_peak > 0 for table in peaks)
    assert call.contenders == [OURS, "NumPy f32"]
    ours, peak = gain.rows
    assert [figure.value for figure in gain.summary.values()] == [ours.ratio / peak.ratio]


def test_calls():
    spellings, programs = run("calls")
    slowest = max(row.results[OURS].seconds for row in spellings.rows)
    assert spellings.summary["slowest"].value == 1e6 * slowest
    assert programs.contenders == ["program", "plain function"]
    assert programs.worst_errors("program") == {"share of other bits": 0}


def test_programs(monkeypatch):
    monkeypatch.setattr(programs, "_LENGTH", 1000)
    monkeypatch.setattr(programs, "_MATRICES", [(30, 20)])
    chains, sums = run("programs")
    assert {*chains.contenders, *chains.absent} == {OURS, "NumPy", "numexpr", "Numba"}
    assert [row.figures["launches"].value for row in chains.rows] == [1] * 5
    for table in (chains, sums):
        assert all(0 < table.worst_errors(name)["against float64"] < 1e-6 for name in table.contenders)


def test_thin(monkeypatch):
    monkeypatch.setattr(thin, "_CASES", {label: thin._CASES[label] for label in ("S @ v, 512x256", "S.T @ v")})
    [table] = run("thin")
    assert table.contenders == [OURS, "NumPy"]
    assert 0 < table.worst_errors(OURS)["uniform"] < 1e-6


def test_both_kinds_of_chart_are_drawn():
    pytest.importorskip("matplotlib")
    file = io.BytesIO()
    plot.draw(run("headline") + run("sweep"), r"a $\CPU$", file, "svg")
    for text in ("5x40x200", "best peer: ", r"a $\CPU$"):
        assert text in file.getvalue().decode()
