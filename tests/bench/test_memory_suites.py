"""The suites for the reductions and layouts run on small inputs, and every contender's answer is right."""

from tilewright.bench import OURS, Pace, Settings, suites
from tilewright.bench.suites import hamming, layouts, minmax, square_abs, topk


class Brief(Settings):
    pace = Pace(1, 0)


def run(name):
    tables = list(suites.run(name, Brief([], 1)))
    for table in tables:
        assert all(reason.endswith("is not installed") for reason in table.absent.values())
        assert {error for name in table.contenders for error in table.worst_errors(name).values()} == {0}
    return tables


def test_minmax(monkeypatch):
    monkeypatch.setattr(minmax, "_LONG", (3000,))
    long, short = run("minmax")
    assert len(long.rows) == len(short.rows) == 5
    assert {*long.contenders, *long.absent} == {OURS, "NumPy", "PyTorch", "NumKong"}


def test_topk(monkeypatch):
    monkeypatch.setattr(topk, "_BEST", [topk._Problem((30, 40), axis=0)])
    monkeypatch.setattr(topk, "_TOPK", [topk._Problem((30, 40), data="falling", k=k) for k in (1, 5, 40)])
    for table in run("topk"):
        assert {*table.contenders, *table.absent} == {OURS, "NumPy", "PyTorch"}


def test_square_abs(monkeypatch):
    monkeypatch.setattr(square_abs, "_SAMPLES", (3000,))
    [table] = run("square_abs")
    [row] = table.rows
    assert row.figures["time / copy's"].value == row.speed("copy") / row.speed(OURS)


def test_layouts(monkeypatch):
    monkeypatch.setattr(layouts, "_SIDES", (50,))
    monkeypatch.setattr(layouts, "_LAYOUTS", layouts._LAYOUTS[2::7])
    assert [table.contenders for table in run("layouts")] == [[OURS, "NumPy", "copy"]] * 2


def test_hamming(monkeypatch):
    monkeypatch.setattr(hamming, "_ENTRIES", 300)
    [table] = run("hamming")
    assert [table.worst_errors(name) for name in table.contenders] == [{"uniform": 0}] * 2
