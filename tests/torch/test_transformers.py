"""Small random Hugging Face models."""

import copy

import pytest
import safetensors.torch
import torch

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("error:tilewright.torch.quantize")

TOKENS = torch.arange(3, 17).reshape(2, 7)
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 160}
MODELS = {
    "gpt2": ("AutoModelForCausalLM", SIZES),
    "llama": ("AutoModelForCausalLM", SIZES | {"tie_word_embeddings": False}),
    "bert": ("AutoModelForMaskedLM", SIZES),
    "t5": (
        "AutoModelForSeq2SeqLM",
        SIZES | {"d_ff": 160, "num_decoder_layers": 1, "decoder_start_token_id": 0},
    ),
}


@pytest.fixture
def make(transformers):
    def make(name):
        auto, sizes = MODELS[name]
        config = transformers.AutoConfig.for_model(name, vocab_size=90, bos_token_id=1, eos_token_id=2, **sizes)
        return getattr(transformers, auto).from_config(config).eval()

    return make


@torch.no_grad()
def logits(model):
    return model(TOKENS, **{"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}).logits


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_close_and_describes_itself_as_before(make, name, dtype, error, monkeypatch):
    model = make(name).to(dtype)
    expected, parameters = logits(model), model.num_parameters()
    tw.torch.quantize(model)
    monkeypatch.delattr("tilewright.torch.matrix.Matrix.values")  # nothing may be unpacked
    assert 0 < error(logits(model), expected) < 0.04
    assert (model.dtype, model.device.type, model.num_parameters()) == (dtype, "cpu", parameters)
    assert not {"Linear", "Conv1D"} & {type(module).__name__ for module in model.modules()}
    assert repr(model).count("16-bit") == repr(model.get_output_embeddings()).count("16-bit") == 1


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
def test_saving(make, name, tmp_path):
    model = tw.torch.quantize(make(name))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "state.safetensors")
    model.save_pretrained(tmp_path)
    for file in ("state.safetensors", "model.safetensors"):
        other = tw.torch.quantize(make(name))
        other.load_state_dict(safetensors.torch.load_file(tmp_path / file))
        assert torch.equal(logits(other), logits(model))
    assert torch.equal(logits(copy.deepcopy(model)), logits(model))


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_tie_weights_changes_nothing(make, name):
    model = tw.torch.quantize(make(name))
    expected = logits(model)
    model.tie_weights()
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_resizing_the_vocabulary(make, name, error):
    model = tw.torch.quantize(make(name))
    expected = logits(model)
    model.resize_token_embeddings(95)
    assert logits(model).shape[-1] == 95
    assert error(logits(model)[..., :90], expected) < 1e-3


def test_compiling(make):
    model = tw.torch.quantize(make("gpt2"))
    assert torch.equal(logits(torch.compile(model, backend="eager", fullgraph=True)), logits(model))
