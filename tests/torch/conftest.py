"""These tests need PyTorch, and some need transformers. Without them they are skipped."""

import pytest

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 160}
MODELS = {
    "gpt2": ("AutoModelForCausalLM", {}),
    "llama": ("AutoModelForCausalLM", {"tie_word_embeddings": False}),
    "bert": ("AutoModelForMaskedLM", {}),
    "t5": ("AutoModelForSeq2SeqLM", {"d_ff": 160, "num_decoder_layers": 1, "decoder_start_token_id": 0}),
    "falcon": ("AutoModelForCausalLM", {}),
    "gemma": ("AutoModelForCausalLM", {"num_key_value_heads": 2, "head_dim": 16}),
    "mixtral": ("AutoModelForCausalLM", {"num_key_value_heads": 2}),
}


def pytest_pycollect_makemodule(module_path, parent):
    return NeedsPyTorch.from_parent(parent, path=module_path)


class NeedsPyTorch(pytest.Module):
    def collect(self):
        pytest.importorskip("torch")
        return super().collect()


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def make(transformers):
    """Makes a small Hugging Face model, with new weights each time."""

    def make(name, auto=None, **options):
        usual_auto, sizes = MODELS[name]
        tokens = {"vocab_size": 90, "bos_token_id": 1, "eos_token_id": 2}
        config = transformers.AutoConfig.for_model(name, **tokens, **SIZES, **sizes)
        return getattr(transformers, auto or usual_auto).from_config(config, **options).eval()

    return make


@pytest.fixture
def logits():
    """A Hugging Face model's first output, for fixed tokens."""
    torch = pytest.importorskip("torch")
    tokens = torch.arange(3, 17).reshape(2, 7)

    @torch.no_grad()
    def logits(model):
        return model(tokens, **{"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})[0]

    return logits


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def mlp():
    """Makes a float model with a ragged K, a layer with a bias and one without. Each has new weights."""
    nn = pytest.importorskip("torch").nn
    return lambda: nn.Sequential(nn.Linear(150, 40), nn.ReLU(), nn.Linear(40, 9, bias=False)).eval()


@pytest.fixture
def error():
    return lambda y, expected: float(
        (y.double() - expected.double()).detach().norm() / expected.detach().double().norm()
    )
