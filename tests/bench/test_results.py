import pytest

from tilewright.bench import GOPS, Figure, Result, Row, Shape, Table


def row(label, ours, peak=None, **peers):
    results = {"ours": Result(ours)} | {name: Result(seconds) for name, seconds in peers.items()}
    return Row(label, 8e9, results, {"dot": peak} if peak else {})


def test_the_ratio_is_to_the_fastest_scored_peer():
    contest = row("a", 2.0, peak=16e9, slow=8.0, fast=3.0, cheat=1.0)
    contest.results["cheat"].unscored = "its sums saturate"
    assert (contest.best_peer, contest.ratio, contest.share_of_peak) == ("fast", pytest.approx(1.5), 0.25)


def test_no_one_row_carries_the_score():
    table = Table("t", GOPS, 1, [row("won", 1.0, peer=24.0), row("lost", 3.0, peer=2.0)])
    found = table.to_json()
    assert found["summary"] == pytest.approx({"score": 1.0, "uncapped": 4.0, "worst": 2 / 3})
    assert found["worst_row"] == "lost"
    assert found["rows"][0]["results"]["ours"]["rate"] == 8.0


def test_without_a_peer_there_is_no_score():
    table = Table("t", GOPS, 1, [row("alone", 1.0)], figures={"gain": Figure(2.0)})
    assert table.rows[0].ratio is None
    assert table.to_json()["summary"] == {"gain": 2.0}


def test_a_table_reports_each_contenders_worst_error():
    rows = [row("a", 1.0), row("b", 1.0)]
    rows[0].results["ours"].errors = {"Gaussian": 0.01, "uniform": 0.3}
    rows[1].results["ours"].errors = {"Gaussian": 0.02, "uniform": 0.1}
    assert Table("t", GOPS, 1, rows).worst_errors("ours") == {"Gaussian": 0.02, "uniform": 0.3}


@pytest.mark.parametrize("text", ["1x20x300", "1X20X300", "1\u00d720\u00d7300"])
def test_shapes_parse(text):
    assert Shape.parse(text) == Shape(m=1, n=20, k=300)


@pytest.mark.parametrize("text", ["", "1x2", "1x2x3x4", "0x2x3", "1x-2x3", "1.5x2x3", "MxNxK"])
def test_bad_shapes_are_refused(text):
    with pytest.raises(ValueError, match="MxNxK with positive sizes"):
        Shape.parse(text)
