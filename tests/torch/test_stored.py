"""What earlier releases stored loads to the bits that they computed. Never make those files again."""

import copy
import hashlib
import io
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import tilewright as tw

DATA = Path(__file__).parents[1] / "data"
SIZES = {"n_embd": 4, "n_inner": 136, "n_layer": 1, "n_head": 1, "n_positions": 4, "vocab_size": 7}
FOLDER = DATA / "converted-version1"  # a GPT-2 with the default of its time: groups, and a float table with a mirror


def digest(model):
    """Of what each table and linear layer gives. Two terms have the same sum in any order."""
    outputs = []
    for layer in model.modules():
        if isinstance(layer, nn.Embedding):
            outputs.append(layer(torch.arange(layer.num_embeddings)))
        elif type(layer).__name__.startswith("Packed"):
            eye = torch.eye(getattr(layer, "in_features", len(layer.weight)))
            outputs.append(layer(3 * eye + eye.flip(0) / 64))
    return hashlib.sha256(b"".join(y.detach().numpy().tobytes() for y in outputs)).hexdigest()[:16]


def test_what_the_first_release_stored_opens_whole(transformers):
    x = torch.arange(4.0)
    expected = {
        "body": [-1.3929011821746826, 0.8685615062713623, 1.7696497440338135, -0.40401625633239746],
        "conv": [-0.1692381650209427, -0.02227303571999073, 0.011090943589806557, 0.04884182661771774],
        "lm_head": [-1.0887887477874756, -0.5878998041152954, -0.7521291375160217],
        "tied": [-2.954833984375, -6.28564453125, 3.52734375, 0.25274658203125, 5.431732177734375, -9.044677734375],
    }
    model = torch.load(DATA / "version1-model.pt", weights_only=False)
    state = safetensors.torch.load_file(DATA / "version1-state.safetensors")
    assert {name: model[name](x).tolist() for name in expected} == expected
    torch.testing.assert_close(dict(model.state_dict()), state, rtol=0, atol=0)
    assert model.tied.weight is model.embed.weight

    model.embed.weight.detach().numpy()[3] = 16
    assert model.tied(x)[3] == 96
    for parameter in model.parameters():
        parameter.data.zero_()
    assert not any(model[name](x).any() for name in expected)
    model.load_state_dict(state)
    assert {name: model[name](x).tolist() for name in expected} == expected


def test_a_pickle_of_the_second_release_with_each_of_its_formats():
    assert digest(torch.load(DATA / "version2-model.pt", weights_only=False)) == "60b769009d87ee2c"


@pytest.mark.parametrize("how", ["from_pretrained", "load_sharded_checkpoint", "load_state_dict"])
def test_a_folder_of_the_old_default_keeps_its_bits_through_every_later_trip(transformers, tmp_path, how):
    auto = transformers.AutoModelForCausalLM

    def fresh():
        return tw.torch.quantize(auto.from_config(transformers.GPT2Config(**SIZES)).eval())

    model = auto.from_pretrained(FOLDER) if how == "from_pretrained" else fresh()
    if how == "load_sharded_checkpoint":
        transformers.trainer_utils.load_sharded_checkpoint(model, FOLDER)
    if how == "load_state_dict":
        model.load_state_dict(auto.from_pretrained(FOLDER).state_dict())
    model.save_pretrained(tmp_path)
    torch.save(model, file := io.BytesIO())
    (again := fresh()).load_state_dict(model.state_dict())
    pickled = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for each in (model, again, pickled, copy.deepcopy(model), auto.from_pretrained(tmp_path)):
        assert digest(each) == "e4f082bf4f0d3bfa"
