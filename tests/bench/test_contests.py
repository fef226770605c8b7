import importlib

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import tilewright as tw
from tilewright.bench import Contender, Pace, Settings, Shape, contest, linear, peers, relative_error

BRIEF = Pace(1, 0)


def test_absent_and_broken_peers_are_named():
    contenders = [
        Contender("ours", lambda: lambda: 3),
        Contender("absent", lambda: importlib.import_module("no_such_peer")),
        Contender("broken", lambda: 1 / 0),
        Contender("shown", lambda: lambda: 4, unscored="it is wrong"),
    ]
    row = contest("label", 1, contenders, Settings(), judge=lambda n: {"off": n - 3}, pace=BRIEF)
    assert row.absent == {
        "absent": "no_such_peer is not installed",
        "broken": "it failed with ZeroDivisionError: division by zero",
    }
    assert {name: result.errors for name, result in row.results.items()} == {
        "ours": {"off": 0},
        "shown": {"off": 1},
    }
    assert row.ratio is None


def test_our_own_failure_is_not_hidden():
    with pytest.raises(ZeroDivisionError):
        contest("label", 1, [Contender("ours", lambda: 1 / 0)], Settings())


@pytest.mark.parametrize("threads", [1, 2])
def test_every_pool_gets_the_same_threads(threads):
    seen, before = set(), tw.get_num_threads()

    def call():
        seen.update([tw.get_num_threads()], (pool["num_threads"] for pool in threadpool_info()))

    contest("label", 1, [Contender("ours", lambda: call)], Settings(), threads=threads, pace=BRIEF)
    assert seen == {threads}
    assert tw.get_num_threads() == before


def test_saturation_is_found_by_measurement():
    def pairs_in_16_bits(x, w, threads):
        """What vpmaddubsw does to unsigned inputs and signed weights."""
        products = np.rint(x * 255)[:, :, None] * np.rint(w * 127)
        return lambda: np.clip(products[:, ::2] + products[:, 1::2], -32768, 32767).sum(1) / (255 * 127)

    linears = {"ours": peers.tilewright_int8, "saturating": pairs_in_16_bits, "NumPy": peers.numpy_float32}
    row = linear.linear_row(Shape(2, 8, 16), linears, Settings(), 1, pace=BRIEF)
    assert [name for name, result in row.results.items() if result.unscored] == ["saturating"]
    assert row.best_peer == "NumPy"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", peers.LINEARS)
@pytest.mark.parametrize("shape", [Shape(1, 33, 70), Shape(16, 21, 35)], ids=str)
def test_each_peer_computes_the_product(name, shape):
    x, w = linear.operands(shape)
    w[1::2] /= 100  # so that no pair of products can saturate
    try:
        call = peers.LINEARS[name](x, w, 1)
    except ModuleNotFoundError as error:
        pytest.skip(str(error))
    assert np.asarray(call()).shape == (shape.m, shape.n)
    assert relative_error(call(), x @ w) < 0.03


def test_relative_error():
    assert relative_error([3, 5], np.array([3.0, 4.0])) == pytest.approx(0.2)
    assert relative_error([0], np.zeros(1)) == 0
    assert relative_error([0], np.array([1e30], np.float32)) == 1
