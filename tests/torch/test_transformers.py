"""Small random Hugging Face models."""

import copy

import pytest
import safetensors.torch
import torch

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("error:tilewright.torch.quantize")

TOKENS = torch.arange(3, 17).reshape(2, 7)
MODELS = ["gpt2", "llama", "bert", "t5"]


def _has_16_bits(module):
    return repr(module).startswith("Packed") and "16-bit" in repr(module)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_close_and_describes_itself_as_before(make, logits, name, dtype, error, monkeypatch):
    model = make(name).to(dtype)
    expected, parameters = logits(model), model.num_parameters()
    tw.torch.quantize(model)
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")  # nothing may be unpacked
    assert 0 < error(logits(model), expected) < 0.04
    assert (model.dtype, model.device.type, model.num_parameters()) == (dtype, "cpu", parameters)
    assert not {"Linear", "Conv1D"} & {type(module).__name__ for module in model.modules()}
    in_16_bits = [module for module in model.modules() if _has_16_bits(module)]
    assert {id(module.weight) for module in in_16_bits} == {id(model.get_output_embeddings().weight)}


def test_conv1d_keeps_its_orientation(transformers, error):
    layer, x = transformers.pytorch_utils.Conv1D(6, 6), torch.randn(3, 6)
    weight, linear = layer.weight.clone(), torch.nn.Linear(6, 6)
    linear.weight.data, linear.bias = weight.T, layer.bias
    assert torch.equal(tw.torch.quantize(layer)(x), tw.torch.quantize(linear)(x))
    assert error(layer.weight, weight) < 0.01
    assert layer.state_dict()["weight_scales"].shape == (1, 6)
    linear.weight = layer.weight
    for y in (linear(x), torch.nn.functional.linear(x, layer.weight)):
        assert error(y, x @ weight.T) < 0.02


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_generate_agrees_with_one_pass_over_its_result(make, name):
    model = tw.torch.quantize(make(name))
    tokens = model.generate(TOKENS, max_new_tokens=5, do_sample=False, eos_token_id=None)
    assert tokens.shape == (2, 12)
    assert torch.equal(model(tokens).logits.argmax(-1)[:, 6:-1], tokens[:, 7:])


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_saving(make, logits, name, tmp_path):
    model = tw.torch.quantize(make(name))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "state.safetensors")
    model.save_pretrained(tmp_path)
    for file in ("state.safetensors", "model.safetensors"):
        other = tw.torch.quantize(make(name))
        other.load_state_dict(safetensors.torch.load_file(tmp_path / file))
        assert torch.equal(logits(other), logits(model))
    assert torch.equal(logits(copy.deepcopy(model)), logits(model))


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_tie_weights_changes_nothing(make, logits, name):
    model = tw.torch.quantize(make(name))
    expected = logits(model)
    model.tie_weights()
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_resizing_the_vocabulary(make, logits, name, error):
    model = tw.torch.quantize(make(name))
    expected = logits(model)
    model.resize_token_embeddings(95)
    assert logits(model).shape[-1] == 95
    assert error(logits(model)[..., :90], expected) < 1e-3


def test_a_tied_table_with_a_forward_of_its_own_goes_with_its_head(make, logits, error, monkeypatch):
    model = make("gemma")
    expected = logits(model)
    tw.torch.quantize(model)
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")
    assert "16-bit" in repr(model.get_input_embeddings())
    assert 0 < error(logits(model), expected) < 0.03


def test_compiling(make, logits):
    model = tw.torch.quantize(make("gpt2"))
    assert torch.equal(logits(torch.compile(model, backend="eager", fullgraph=True)), logits(model))


def test_experts_that_stay_float_are_reported(make):
    with pytest.warns(UserWarning, match=r"9\d% of the model's weights stay float.*3-D weights of MixtralExperts"):
        tw.torch.quantize(make("mixtral"))


def test_a_subclass_that_transposes_its_weight_unpacks_nothing(make, logits, transformers, error, monkeypatch):
    model = make("falcon")
    expected = logits(model)
    tw.torch.quantize(model, subclasses=[transformers.models.falcon.modeling_falcon.FalconLinear])
    assert repr(model).count("PackedFalconLinear") == 4
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")
    assert 0 < error(logits(model), expected) < 0.04
