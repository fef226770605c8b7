"""PEFT's adapters, added before the conversion or after it."""

import copy

import pytest
import safetensors.torch
import torch

import tilewright as tw

pytestmark = [
    pytest.mark.filterwarnings("error:tilewright.torch.quantize"),
    pytest.mark.filterwarnings("ignore::UserWarning:peft"),
]


@pytest.fixture
def peft():
    return pytest.importorskip("peft")


@pytest.fixture
def lora(peft):
    """Its matrices are random, so that it changes the results."""
    return lambda **options: peft.LoraConfig(init_lora_weights=False, **options)


def saved_tensors(model, folder):
    model.save_pretrained(folder)
    return safetensors.torch.load_file(folder / "adapter_model.safetensors")


@pytest.mark.parametrize("kind", ["lora", "dora", "classifier", "prefix"])
def test_an_adapter_stays_float_and_reads_back(peft, lora, make, logits, tmp_path, kind):
    base = make("bert", "AutoModelForSequenceClassification") if kind == "classifier" else make("llama")
    config = {
        "lora": lora(target_modules="all-linear"),
        "dora": lora(use_dora=True),
        "classifier": lora(task_type="SEQ_CLS"),
        "prefix": peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2, prefix_projection=True),
    }[kind]
    model = peft.get_peft_model(copy.deepcopy(base), config).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)  # as training would
    floats = saved_tensors(model, tmp_path)
    tw.torch.quantize(model)
    torch.testing.assert_close(saved_tensors(model, tmp_path), floats, rtol=0, atol=0)

    converted_last = tw.torch.quantize(peft.PeftModel.from_pretrained(copy.deepcopy(base), tmp_path))
    converted_first = peft.PeftModel.from_pretrained(tw.torch.quantize(base), tmp_path)
    for other in (converted_last, converted_first):
        torch.testing.assert_close(logits(other), logits(model))  # PEFT projects a prefix once, as it saves it
        torch.testing.assert_close(saved_tensors(other, tmp_path), floats, rtol=0, atol=0)


@pytest.mark.parametrize("safe_merge", [False, True])
@pytest.mark.parametrize(("name", "target"), [("gpt2", "lm_head"), ("gpt2", "wte"), ("gpt2", "c_fc")])
def test_merging_reaches_converted_and_tied_layers(peft, lora, make, logits, error, name, target, safe_merge):
    base = make(name)
    floats = peft.get_peft_model(copy.deepcopy(base), lora(target_modules=[target]))
    model = tw.torch.quantize(copy.deepcopy(floats))
    logits(model)
    expected = logits(floats.merge_and_unload(safe_merge=safe_merge))
    assert error(logits(model.merge_and_unload(safe_merge=safe_merge)), expected) < 0.03
    assert error(logits(base), expected) > 0.3


def test_an_adapter_on_a_saved_converted_model(peft, lora, make, logits, transformers, tmp_path):
    tw.torch.quantize(make("llama")).save_pretrained(tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    without = logits(model)
    model.add_adapter(lora(task_type="CAUSAL_LM"))
    model.save_pretrained(tmp_path / "adapter")
    assert not torch.equal(logits(model), without)
    for auto in (transformers.AutoModelForCausalLM, peft.AutoPeftModelForCausalLM):
        assert torch.equal(logits(auto.from_pretrained(tmp_path / "adapter")), logits(model))
