"""Hidden states, against transformers in float32."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tilewright as tw


def sequences(*lengths):
    random = np.random.default_rng(0)
    return [random.integers(5, 60, length) for length in lengths]


@pytest.fixture
def compare(transformers):
    import torch

    def run(folder, ids=None, *, bits=32, tolerance=2e-5, source=None):
        ids = ids or sequences(9, 1, 20)
        model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
        with torch.inference_mode():
            expected = [model(torch.tensor(np.array([row]))).last_hidden_state[0].numpy() for row in ids]
        found = tw.models.load(source or folder, bits=bits).hidden_states(ids)
        assert [(states.shape, states.dtype) for states in found] == [(row.shape, row.dtype) for row in expected]
        difference = np.concatenate(found) - np.concatenate(expected)
        error = np.linalg.norm(difference) / np.linalg.norm(np.concatenate(expected))
        assert error < tolerance
        return error

    return run


def test_every_sequence_of_a_packed_batch_has_its_own_positions(checkpoint, compare, family):
    longest = (
        128 if family in ("roberta", "xlm-roberta", "camembert", "mpnet") else 130
    )  # it reaches MPNet's last bucket
    compare(folder := checkpoint(family), sequences(3, longest, 1, 17, longest, 64, longest, longest, 2))
    with pytest.raises(
        ValueError, match=f"sequence 1 has {longest + 1} ids, and the model has positions for {longest}"
    ):
        tw.models.load(folder, bits=32).hidden_states(sequences(3, longest + 1))


@pytest.mark.parametrize(("family", "padding"), [("roberta", 1), ("roberta", 3), ("mpnet", 1), ("mpnet", 3)])
def test_a_padding_token_in_a_text_takes_no_position(checkpoint, compare, family, padding):
    compare(checkpoint(family, pad_token_id=padding), [[7, 1, 3, 8, 1, 9], [1, 3, 7]])


def test_fewer_bits_lose_more(checkpoint, compare):
    folder = checkpoint()
    tolerances = {32: 2e-5, 16: 2e-3, 8: 0.03, 4: 0.25}
    errors = [compare(folder, bits=bits, tolerance=tolerance) for bits, tolerance in tolerances.items()]
    assert errors == sorted(set(errors))
    assert compare(folder, bits=None, tolerance=0.03) == errors[2]


def test_a_norms_outliers_do_not_spoil_8_bits(checkpoint, compare):
    """As in bert-base: a norm makes a few channels huge, and the next layer's weights for them are small."""
    tensors = load_file(file := (folder := checkpoint()) / "model.safetensors")
    tensors["embeddings.LayerNorm.bias"][[3, 70]] = 300
    for part in ("query", "key", "value"):
        tensors[f"encoder.layer.0.attention.self.{part}.weight"][:, [3, 70]] /= 300
    tensors["encoder.layer.0.attention.output.dense.bias"][[3, 70]] = -300  # it leaves the residual again
    save_file(tensors, file)
    compare(folder, bits=8, tolerance=0.03)


@pytest.mark.parametrize("activation", ["gelu_new", "gelu_pytorch_tanh", "relu", "silu"])
def test_activations(checkpoint, compare, activation):
    compare(checkpoint(hidden_act=activation))


@pytest.mark.parametrize(
    ("family", "head", "settings"),
    [
        ("electra", "ForPreTraining", {"embedding_size": 80}),
        ("modernbert", "", {"attention_bias": True, "mlp_bias": True, "norm_bias": True, "hidden_activation": "silu"}),
    ],
    ids=str,
)
def test_settings(checkpoint, compare, family, head, settings):
    compare(checkpoint(family, head, **settings))


def test_electras_unused_projection_is_passed_over(checkpoint, compare):
    folder = checkpoint("electra", "ForPreTraining", embedding_size=80)
    tensors = load_file(file := folder / "model.safetensors")
    unused = {"weight": np.ones((80, 80), np.float32), "bias": np.ones(80, np.float32)}
    save_file(tensors | {f"electra.embeddings_project.{name}": x for name, x in unused.items()}, file)
    compare(folder)


def test_a_family_that_cannot_see_both_ways_is_not_run_one_way(checkpoint, edit):
    edit((folder := checkpoint("qwen3")) / "config.json", use_bidirectional_attention=True)
    with pytest.raises(ValueError, match="use_bidirectional_attention is true, which is not supported"):
        tw.models.load(folder)


def test_modernberts_first_configs(checkpoint, compare, edit):
    old = {"global_rope_theta": 50, "local_rope_theta": 9, "global_attn_every_n_layers": 3}
    edit((folder := checkpoint("modernbert")) / "config.json", rope_parameters=None, layer_types=None, **old)
    compare(folder)
    compare(folder, bits=8, tolerance=0.03)


def test_distilbert_has_no_setting_for_its_norms(checkpoint, compare):
    compare(checkpoint("distilbert", layer_norm_eps=0.1))


def test_a_prefix_and_another_head_are_passed_over(checkpoint, compare, family):
    compare(folder := checkpoint(family, "ForMaskedLM"))
    assert tw.models.load(folder, bits=32).labels == []


def test_a_norms_old_names(checkpoint, compare):
    tensors = load_file(file := (folder := checkpoint()) / "model.safetensors")
    renamed = {k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in tensors.items()}
    save_file(renamed | {"embeddings.position_ids": np.arange(130)[None]}, file)
    compare(folder)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_shards_of_any_float_type(transformers, checkpoint, compare, tmp_path, dtype):
    model = transformers.AutoModel.from_pretrained(checkpoint(), dtype=dtype)
    model.save_pretrained(folder := tmp_path / "shards", max_shard_size="60KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    compare(folder)
    compare(folder, source=folder / "model.safetensors.index.json", bits=8, tolerance=0.03)


@pytest.mark.parametrize(
    "setting",
    [
        {"position_embedding_type": "relative_key"},
        {"is_decoder": True},
        {"hidden_act": "mish"},
        {"quantization_config": {"bits": 4}},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_we_lack_is_refused_by_name(tiny_bert, edit, setting):
    edit(tiny_bert / "config.json", **setting)
    with pytest.raises(ValueError, match=f"config.json: .*{next(iter(setting))}.* not supported"):
        tw.models.load(tiny_bert)


def test_the_config_names_the_weights_and_a_setting_by_its_alias(checkpoint, compare, edit):
    tensors = load_file(file := (folder := checkpoint("distilbert")) / "model.safetensors")
    save_file({name: 1.5 * tensor for name, tensor in tensors.items()}, file.with_stem("newer"), {"format": "pt"})
    edit(folder / "config.json", transformers_weights="newer.safetensors", num_attention_heads=2)
    compare(folder)


@pytest.mark.parametrize("head", ["", "ForMaskedLM"])
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["query", "dense"], "bias": "all", "alpha_pattern": {"layer.1.attention.self.query": 40}},
        {"target_modules": ["word_embeddings", "value"], "use_rslora": True, "rank_pattern": {"value": 2}},
    ],
    ids=["linear", "table"],
)
def test_an_adapter_is_merged(transformers, checkpoint, add_adapter, head, options):
    """With a head, the checkpoint's names have a prefix that the adapter's lack."""
    import torch

    adapted = add_adapter(transformers.AutoModel.from_pretrained(folder := checkpoint("bert", head)), folder, options)
    if head:  # which has no pooler
        tensors = load_file(file := folder / "adapter_model.safetensors")
        save_file({name: tensor for name, tensor in tensors.items() if "pooler" not in name}, file)
    [ids] = sequences(20)
    expected = adapted(torch.tensor(ids[None])).last_hidden_state[0].detach()
    np.testing.assert_allclose(tw.models.load(folder, bits=32).hidden_states([ids])[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"peft_type": "IA3"}, 'peft_type is "IA3"'),
        ({"use_dora": True}, "use_dora is true"),
        ({"init_lora_weights": "pissa"}, 'init_lora_weights is "pissa"'),
        ({"alpha_pattern": {".*": 2}}, "a regular expression"),
        ({}, "factors for 'classifier.weight' fit no tensor"),
    ],
)
def test_other_adapters_are_refused(tiny_bert, edit, setting, cause):
    edit(tiny_bert / "adapter_config.json", **{"peft_type": "LORA"} | setting)
    factors = {f"base_model.model.classifier.lora_{name}.weight": np.eye(2) for name in "AB"}
    save_file(factors, tiny_bert / "adapter_model.safetensors")
    with pytest.raises(ValueError, match=f"adapter_config.json: .*{cause}"):
        tw.models.load(tiny_bert)
