import json
import os
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import tilewright as tw

pytest.importorskip("tokenizers")


@pytest.fixture
def index(tiny_bert):
    """The model, in two shards."""
    tensors = load_file(tiny_bert / "model.safetensors")
    (tiny_bert / "model.safetensors").unlink()
    places = {name: f"model-{1 + number % 2}-of-2.safetensors" for number, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == shard}, tiny_bert / shard)
    (tiny_bert / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return "tiny-bert/model.safetensors.index.json"


@pytest.mark.parametrize("bits", [None, 4])
def test_a_folder_or_its_index_gives_what_save_writes(cli, index, bits):
    tw.models.load("tiny-bert", bits=bits).save("saved")
    expected = Path("saved/tilewright.safetensors").read_bytes()
    for source in ("tiny-bert", index, "saved"):
        report = cli("quantize", source, "out", "--json", *(["--bits", str(bits)] if bits else [])).json
        assert report == {"output": "out", "kind": "Encoder", "bytes_after": len(expected)}
        assert Path("out/tilewright.safetensors").read_bytes() == expected
    assert_array_equal(tw.models.load("out").encode("moon"), tw.models.load("tiny-bert", bits=bits).encode("moon"))


@pytest.mark.parametrize("option", [["--per", "row"], ["--block", "32"], ["--rotate"], ["--skip", "*"]])
def test_a_files_options_are_errors(cli, index, option):
    assert f"{option[0]} is for one safetensors file" in cli("quantize", index, "out", *option).failure
    assert os.listdir() == ["tiny-bert"]


def test_a_checkpoint_is_never_overwritten(cli, tiny_bert):
    assert "it holds a checkpoint already" in cli("quantize", "tiny-bert", "tiny-bert/").failure


def test_an_index_is_never_called_damaged(cli, index, tiny_bert):
    assert "it is not a shard index" in cli("quantize", "tiny-bert/config.json", "out").failure
    (tiny_bert / "model-2-of-2.safetensors").unlink()
    assert "model-2-of-2.safetensors: No such file" in cli("quantize", index, "out").failure
    (tiny_bert / "config.json").unlink()
    assert "it has no config.json" in cli("quantize", index, "out").failure
    assert os.listdir() == ["tiny-bert"]
