"""`calibrate=` and `--calibrate`."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import tilewright as tw
from tilewright.bench.decoder_quality import divergence, log_softmax
from tilewright.bench.prose import paragraphs
from tilewright.cli import main
from tilewright.models import calibration

TEXTS, UNSEEN = paragraphs()[30:40], paragraphs()[0]


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(calibration, "_OWN_TOKENS", 1)


@pytest.fixture(scope="module")
def folder(random_model):
    return random_model()


def logits(model):
    return model.context().feed(model.tokenize(UNSEEN), all_logits=True)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text"])
def test_it_errs_less_than_plain_4_bits_and_keeps_its_bits(random_model, family, tmp_path):
    folder = random_model(family)
    exact, plain, model = folder.load(), folder.load(bits=4), folder.load(bits=4, calibrate=TEXTS)
    ours, theirs = (divergence(log_softmax(logits(exact)), log_softmax(logits(each))) for each in (model, plain))
    assert ours < 0.7 * theirs
    products = [part for part in model._parts.values() if isinstance(part, tw.Packed)]
    assert sorted(part.steps is not None for part in products) == [False] + 8 * [True]  # the head keeps 8 bits
    model.save(tmp_path)
    for same in (tw.models.load(tmp_path), tw.models.load(tmp_path, bits=4), pickle.loads(pickle.dumps(model))):
        assert_array_equal(logits(same), logits(model))
    with pytest.raises(ValueError, match="converted already"):
        tw.models.load(tmp_path, bits=4, calibrate=True)


def test_a_channel_that_is_always_zero_does_no_harm(random_model):
    folder = random_model()
    tensors = load_file(folder.path / "model.safetensors")
    tensors["model.layers.0.input_layernorm.weight"][:8] = 0
    tensors["model.layers.1.mlp.up_proj.weight"][:] = 0
    save_file(tensors, folder.path / "model.safetensors")
    found = logits(folder.load(bits=4, calibrate=True))
    assert divergence(log_softmax(logits(folder.load())), log_softmax(found)) < 0.1


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"bits": 4, "calibrate": ["one two"]}, ValueError, r"have \d+ tokens.*needs at least 96"),
        ({"bits": 4, "calibrate": []}, ValueError, "have 0 tokens"),
        ({"bits": 4, "calibrate": "texts.txt"}, TypeError, "a list of strings"),
        ({"calibrate": True}, ValueError, "pass bits=4"),
    ],
)
def test_bad_arguments(folder, options, kind, message):
    with pytest.raises(kind, match=message):
        folder.load(**options)


def test_an_encoder_is_refused(tiny_bert):
    with pytest.raises(ValueError, match="only decoders"):
        tw.models.load(tiny_bert, bits=4, calibrate=True)


def test_the_command_reads_a_file_and_reports_the_divergence(folder, tmp_path, capsys):
    (tmp_path / "texts").write_text("\r\n".join(TEXTS), "utf-8-sig", newline="")
    command = ["quantize", str(folder.path), str(tmp_path / "out"), "--bits", "4", "--json", "--calibrate"]
    assert not main([*command, str(tmp_path / "texts")])
    assert 0 < json.loads(capsys.readouterr().out)["divergence"] < 0.1
    expected = logits(folder.load(bits=4, calibrate=["\n".join(TEXTS)]))
    assert np.array_equal(logits(tw.models.load(tmp_path / "out")), expected)


def test_ctrl_c_leaves_nothing(folder, tmp_path, monkeypatch):
    def interrupted(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(calibration, "calibrated", interrupted)
    assert main(["quantize", str(folder.path), str(tmp_path / "out"), "--bits", "4", "--calibrate"])
    assert not list(tmp_path.iterdir())
