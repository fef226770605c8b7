"""The encoders' suite, on a tiny model. OpenVINO and CTranslate2 run only where they are installed."""

import pytest

from tilewright.bench import OURS, Settings, conversions
from tilewright.cli.report import print_results

pytest.importorskip("sentence_transformers")
pytest.importorskip("onnxruntime")

from tilewright.bench import encoder_quality
from tilewright.bench.suites import encoders


@pytest.fixture
def model(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr(conversions, "user_cache_path", lambda *args, **options: tmp_path / "peers")
    for module in (encoders, encoder_quality):
        monkeypatch.setattr(module, "SENTENCES", 32)
    return str(tiny_bert)


def test_each_contender_has_a_time_and_a_cosine(model, capsys, monkeypatch):
    monkeypatch.setattr(encoders, "paragraphs", lambda: ["Stale bread.", "Moon tides."])
    [table] = encoders.speed_tables(model, [(2, 16)], Settings(threads=1, quick=True))
    assert all(reason.endswith(("is not installed", "for bfloat16")) for reason in table.absent.values()), table.absent
    assert [row.label for row in table.rows] == ["2x16", "8 mixed"]
    assert all(row.best_peer not in (None, encoders.CALIBRATED) for row in table.rows)
    cosines = table.footer["worst cosine"]
    assert list(cosines) == table.contenders
    # Two texts calibrate a peer poorly.
    assert all((0.9 if who == encoders.CALIBRATED else 0.999) < cosine.value < 1 for who, cosine in cosines.items())
    print_results(table)
    assert str(cosines[OURS]) in capsys.readouterr().out


def test_one_part_of_one_model(model):
    [table] = encoders.run(Settings(quick=True, models=[model], parts=["accuracy"]))
    assert (table.title, [row.label for row in table.rows]) == ("Accuracy", [model])


def test_accuracy(model):
    table = encoder_quality.accuracy_table([model], model, Settings(quick=True))
    figures = {name: figure.value for name, figure in table.rows[0].figures.items()}
    assert 0.999 < min(figures["prose"], figures["degenerate"]) < figures["both, with 32 bits"]
    assert figures["runs that differ"] == 0
