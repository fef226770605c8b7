import pytest

from tilewright.bench import OURS, Settings, Shape, suites


def test_both_layers_do_the_same_work():
    pytest.importorskip("ncnn")
    [table] = suites.run("ncnn", Settings([Shape(5, 40, 200)], threads=1, quick=True))
    ours, theirs = (table.worst_errors(name)["Gaussian"] for name in (OURS, "ncnn"))
    assert ours == pytest.approx(theirs, 0.01)
    assert 0.002 < ours < 0.02
