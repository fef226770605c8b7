from collections import Counter

import pytest

from tilewright.bench import OURS, Settings, suites
from tilewright.bench.conv_layers import NETWORKS, Layer
from tilewright.bench.conv_peers import PEERS


def test_the_networks_have_their_published_sizes():
    layers = {name: counts.total() for name, counts in NETWORKS.items()}
    multiplies = {name: sum(x.operations // 2 for x in counts.elements()) for name, counts in NETWORKS.items()}
    assert (layers["ResNet-50"], layers["MobileNetV2"]) == (53, 52)
    assert multiplies["ResNet-50"] == pytest.approx(4.09e9, rel=0.005)
    assert multiplies["MobileNetV2"] == pytest.approx(300e6, rel=0.005)


def test_every_library_computes_the_same_layers_and_they_count_as_often_as_they_occur(monkeypatch):
    layers = Counter({Layer((6, 6), 64, 32, (1, 1), 2): 3, Layer((9, 9), 32, 32, (3, 3), 1, 32): 1})
    monkeypatch.setitem(NETWORKS, "tiny", layers)
    tables = list(suites.run("conv", Settings(threads=1, quick=True, models=["tiny"], parts=["layers"])))
    for table, tolerance in zip(tables, (1e-6, 0.02, 0.02), strict=True):
        assert {*table.contenders, *table.absent} == {OURS, *PEERS}
        assert all(reason.endswith("is not installed") for reason in table.absent.values())
        results = [result for row in table.rows for result in row.results.values() if not result.unscored]
        assert all(result.errors["Gaussian"] < tolerance for result in results)
        first, second = (row.results[OURS].seconds for row in table.rows)
        assert table.footer["the network"][OURS].value == pytest.approx(1e3 * (3 * first + second))
