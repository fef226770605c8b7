"""`save_pretrained` and `from_pretrained`, of transformers and of sentence-transformers."""

import copy
import json

import pytest
import safetensors.torch
import torch

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("error:tilewright.torch.quantize")


@pytest.fixture
def reload(tmp_path):
    """Saves a model and loads it again, with nothing missing and nothing to spare."""

    def reload(model, **options):
        model.save_pretrained(tmp_path, **options)
        loaded, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
        assert not any(report.values())
        assert repr(loaded) == repr(model)
        assert list(loaded.state_dict()) == list(model.state_dict())
        return loaded

    return reload


@pytest.mark.parametrize(
    ("inputs", "dtype"), [("auto", torch.float32), ("row", torch.float16), ("float", torch.bfloat16)]
)
@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "t5"])
def test_a_folder_loads_to_the_same_bits(make, logits, reload, name, inputs, dtype):
    model = tw.torch.quantize(make(name, dtype=dtype), inputs=inputs)
    loaded = reload(model)
    assert torch.equal(logits(loaded), logits(model))
    assert (loaded.get_output_embeddings().weight is loaded.get_input_embeddings().weight) == (name != "llama")


def test_shards_a_cast_model_and_a_second_trip(make, logits, reload, transformers, tmp_path):
    model = tw.torch.quantize(make("llama")).bfloat16()
    model.model.rotary_emb = make("llama").model.rotary_emb  # it is never saved, and loads as float32
    assert torch.equal(logits(reload(reload(model), max_shard_size=10_000)), logits(model))
    other = tw.torch.quantize(make("llama")).bfloat16()
    other.model.rotary_emb = model.model.rotary_emb
    assert not any(transformers.trainer_utils.load_sharded_checkpoint(other, tmp_path))
    assert torch.equal(logits(other), logits(model))
    for wrong in (make("llama"), tw.torch.quantize(make("gpt2"))):
        with pytest.raises(RuntimeError, match=r"(?s)Unexpected key.*up_proj\.weight_rotated_codes"):
            transformers.trainer_utils.load_sharded_checkpoint(wrong, tmp_path)


def test_a_model_of_which_only_parts_were_converted(make, logits, reload):
    model = make("llama")
    tw.torch.quantize(model.model.layers[0].mlp, inputs="row", skip="up_proj")
    tw.torch.quantize(model.lm_head, inputs="float")
    assert torch.equal(logits(reload(model)), logits(model))


def test_a_model_whose_checkpoints_join_and_rename_layers(transformers, reload):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 4, "patch_size": 2}
    model = transformers.Dinov2Model(transformers.Dinov2Config(use_swiglu_ffn=True, **sizes)).eval()
    image = torch.randn(1, 3, 4, 4)
    tw.torch.quantize(model)
    assert torch.equal(reload(model)(image)[0], model(image)[0])


@pytest.mark.parametrize(
    ("saved_as", "loaded_as"), [("AutoModelForCausalLM", "AutoModel"), ("AutoModel", "AutoModelForCausalLM")]
)
def test_a_folder_loads_with_another_head(make, logits, transformers, tmp_path, saved_as, loaded_as):
    model = tw.torch.quantize(make("gpt2", saved_as))
    model.save_pretrained(tmp_path)
    loaded = getattr(transformers, loaded_as).from_pretrained(tmp_path)
    assert torch.equal(logits(loaded.base_model), logits(model.base_model))


def test_saving_marks_neither_the_model_nor_a_float_one(make, logits, reload, tmp_path):
    model = tw.torch.quantize(make("gpt2"))
    loaded = reload(model)
    assert logits(loaded.half()).dtype == torch.float16
    for config in (model.config, loaded.config):
        type(model)(config).save_pretrained(tmp_path)
        assert "quantization_config" not in (tmp_path / "config.json").read_text()


def test_a_process_refuses_the_folder_until_it_has_used_tilewright(make, logits, python, tmp_path):
    model = tw.torch.quantize(make("gpt2"))
    model.save_pretrained(tmp_path, max_shard_size=10_000)
    torch.save(logits(model), tmp_path / "logits.pt")
    result = python(
        f"""
        import pytest, torch
        from transformers import AutoModelForCausalLM
        from transformers.trainer_utils import load_sharded_checkpoint
        with pytest.raises(RuntimeError, match="mismatched"):
            AutoModelForCausalLM.from_pretrained({str(tmp_path)!r})
        tw.torch
        model = AutoModelForCausalLM.from_pretrained({str(tmp_path)!r})
        assert torch.equal(model(torch.arange(3, 17).reshape(2, 7)).logits, torch.load("{tmp_path}/logits.pt"))
        load_sharded_checkpoint(model, {str(tmp_path)!r})  # which was imported before us
        """
    )
    assert "got tilewright" in result.stderr


def test_a_bare_state_dict_in_a_folder_is_refused(make, tmp_path):
    """The first release's `save_pretrained` wrote such folders, and accelerate's `save_model` does."""
    model = tw.torch.quantize(make("gpt2"))
    model.config.save_pretrained(tmp_path)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"holds codes, such as those of transformer\.h\.0\.attn\.c_attn\.weight"):
        type(model).from_pretrained(tmp_path)


def test_a_library_is_extended_when_it_is_imported_and_no_sooner(python):
    pytest.importorskip("peft")
    pytest.importorskip("sentence_transformers")
    python(
        """
        import sys, tilewright.torch
        assert not {"transformers", "sentence_transformers", "peft"} & sys.modules.keys()
        import huggingface_hub.hub_mixin, peft, sentence_transformers
        for name in ("huggingface_hub", "peft", "sentence_transformers"):
            assert f"tilewright.torch.libraries.{name}" in sys.modules
        from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
        assert "tilewright" in AUTO_QUANTIZER_MAPPING
        """
    )


LAYER = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2 of tilewright's format"),
        ({"layers": []}, "list of the layers .* is damaged"),
        ({"layers": {LAYER: {"mode": "block", "bits": 8}}}, f"record of the layer '{LAYER}' is damaged"),
        ({"layers": {"model.norm": {"mode": "row", "bits": 8}}}, "here it is a LlamaRMSNorm"),
        ({"layers": {LAYER: {"mode": "row", "bits": 8, "owner": "gone"}}}, "gone.weight cannot be loaded"),
        ({"layers": {LAYER: {"mode": "half", "bits": 8, "owner": "lm_head"}}}, r"shape \(90, 32\) in the checkpoint"),
    ],
)
def test_a_damaged_folder_is_refused_by_name(make, tmp_path, change, message):
    model = tw.torch.quantize(make("llama"))
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] |= change
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        type(model).from_pretrained(tmp_path)


@pytest.mark.parametrize("safe_serialization", [True, False])
def test_sentence_transformers(make, transformers, tmp_path, safe_serialization):
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    texts = ["a small text", "another one, a little longer"]
    make("bert", "AutoModel").save_pretrained(tmp_path)
    transformers.BertTokenizer().train_new_from_iterator(texts, 60, show_progress=False).save_pretrained(tmp_path)
    parts = [modules.Transformer(str(tmp_path)), modules.Pooling(32), modules.Dense(32, 8)]
    model = library.SentenceTransformer(modules=parts, device="cpu")
    floats = copy.deepcopy(model)
    for each in (tw.torch.quantize(model, inputs="row"), floats):  # one over the other
        each.save(str(tmp_path / "saved"), create_model_card=False, safe_serialization=safe_serialization)
        loaded = library.SentenceTransformer(str(tmp_path / "saved"), device="cpu")
        assert loaded.encode(texts).tobytes() == each.encode(texts).tobytes()


def test_a_model_that_has_its_methods_from_the_hub_mixin(tmp_path):
    hub = pytest.importorskip("huggingface_hub")

    class Model(torch.nn.Module, hub.PyTorchModelHubMixin):
        def __init__(self, width):
            super().__init__()
            self.embed, self.body = torch.nn.Embedding(9, width), torch.nn.Linear(width, width)
            self.head = torch.nn.Linear(width, 9)
            self.head.weight = self.embed.weight

        def forward(self, tokens):
            return self.head(self.body(self.embed(tokens)))

    tokens = torch.arange(9)
    for model in (Model(16), tw.torch.quantize(Model(16))):
        model.save_pretrained(tmp_path)
        assert torch.equal(Model.from_pretrained(tmp_path, strict=True)(tokens), model(tokens))
    assert "body.weight" not in model.state_dict()
    with pytest.raises(RuntimeError, match=r"size mismatch for body\.weight"):  # as it loads without tilewright
        safetensors.torch.load_model(Model(16), tmp_path / "model.safetensors", strict=False)
