"""The suite `decoders` runs, and judges accuracy rightly. Its speeds are not a test's business."""

import copy
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright.bench import OURS, Pace, Settings, conversions
from tilewright.bench.decoder_peers import KINDS
from tilewright.bench.decoder_quality import divergence, log_softmax, perplexity
from tilewright.bench.suites import serving
from tilewright.bench.suites.decoders import Lengths, model_tables


class Brief(Settings):
    pace = Pace(1, 0)


def test_the_tables_of_a_tiny_model(random_model, monkeypatch, tmp_path):
    monkeypatch.setattr(conversions, "user_cache_path", lambda *args, **options: tmp_path)
    for peer in ("llama_cpp", "ctranslate2"):
        monkeypatch.setitem(sys.modules, peer, None)
    model = str(random_model(max_position_embeddings=2048).path)
    lengths = Lengths(prompts=(8,), cached=20, decoded=2, answer=2, guessed=3, judged=30, rounds=1)
    speeds, together, guessing, quality = model_tables(model, Brief(threads=1, quick=True), lengths)

    assert speeds.contenders == [OURS]
    assert speeds.absent.keys() == {"llama.cpp", "CTranslate2"}
    assert [row.work for row in speeds.rows] == [2, 2, 8] * 3
    assert speeds.rows[0].figures["of bandwidth"].value > 0
    assert [row.work for row in together.rows] == [16] * 3
    assert (len(guessing.rows), guessing.contenders) == (12, ["guessing", "plain"])
    eight_bits, *four_bits = (row.figures[f"KL of {OURS}, prose"].value for row in quality.rows)
    assert 0 < eight_bits < 0.002 < min(four_bits) <= max(four_bits) < 0.2

    (speeds,) = model_tables(model, Brief(threads=1, parts=["prompts"]), lengths)
    assert [row.label.removesuffix(", a prompt of 8") for row in speeds.rows] == list(KINDS)


def test_the_tables_of_a_server(decoder, tiny_bert):
    pytest.importorskip("uvicorn")
    writing, embedding = serving.tables(copy.copy(decoder), tw.models.load(tiny_bert), Brief(threads=1), length=2)
    assert (writing.rows[0].work, embedding.rows[0].work, writing.contenders) == (16, 16, ["8 clients", "one client"])


def test_divergence_and_perplexity():
    expected, found = log_softmax(np.log([[[1, 1], [1, 3]], [[1, 3], [1, 3]]]))
    assert divergence(expected, found) == pytest.approx((np.log(2) + np.log(2 / 3)) / 4)
    assert perplexity(found, [1, 0]) == pytest.approx(4)
