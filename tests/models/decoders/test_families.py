"""Each family, setting and kind of checkpoint gives transformers' logits, or is refused by name."""

import pickle
import re

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tilewright.models import checkpoint

IDS = np.random.default_rng(1).integers(300, size=40)
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 150}
LONGROPE = {"short_factor": [1, 1.5, 2, 2, 3, 5], "long_factor": [9] * 6, "partial_rotary_factor": 0.75}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 5}
FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "gpt2", "gemma3_text", "phi3", "smollm3"]


def error(folder, bits=32):
    found = folder.load(bits=bits).context().feed(IDS, all_logits=True)
    expected = folder.expected(IDS)
    assert found.dtype == np.float32
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def change_tensors(folder, change):
    file = folder.path / "model.safetensors"
    save_file(change(load_file(file)), file, {"format": "pt"})
    return folder


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("tied", [False, True])
def test_families(random_model, family, tied):
    assert error(random_model(family, tie_word_embeddings=tied)) < 1e-3


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("tied", [False, True])
def test_fewer_bits_cost_accuracy(random_model, family, tied):
    folder = random_model(family, tie_word_embeddings=tied)
    assert error(folder, 16) < 0.003 < error(folder, 8) < 0.05 < error(folder, 4) < 0.4


@pytest.mark.parametrize(("family", "dtype"), [("gpt2", np.float32), ("llama", ml_dtypes.bfloat16)])
@pytest.mark.parametrize("bits", [4, 8, 16])
def test_a_matrix_that_stays_in_its_file_gives_the_same_bits(random_model, monkeypatch, family, dtype, bits):
    folder = random_model(family, tie_word_embeddings=False)
    change_tensors(folder, lambda tensors: {name: tensor.astype(dtype) for name, tensor in tensors.items()})
    expected = folder.load(bits=bits).context().feed(IDS)
    monkeypatch.setattr(checkpoint, "_LARGE_BYTES", 0)
    assert np.array_equal(folder.load(bits=bits).context().feed(IDS), expected)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"head_dim": 24}),
        ("llama", {"num_key_value_heads": 1}),
        ("llama", {"num_key_value_heads": 4}),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("llama", {"rms_norm_eps": 0.1}),
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 4.0}}),
        ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 50.0, **LLAMA3}}),
        ("llama", {"sliding_window": 5}),  # which Llama ignores
        ("llama", {"vocab_size": 333}),
        ("qwen3", {"rope_parameters": YARN}),
        ("llama", {"rope_parameters": YARN | {"beta_fast": 8, "beta_slow": 2, "truncate": False}}),
        ("llama", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
        ("llama", {"rope_parameters": YARN | {"attention_factor": 0.7}}),
        ("gemma3_text", {"query_pre_attn_scalar": 50, "final_logit_softcapping": 2.0, "attention_bias": True}),
        ("phi3", {"sliding_window": 5}),
        ("phi3", {"rope_parameters": {"rope_type": "longrope", **LONGROPE}, "original_max_position_embeddings": 40}),
        ("smollm3", {**QWEN_WINDOW, "no_rope_layers": [0, 1]}),
        ("mistral", {"sliding_window": 5}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"sliding_window": 5, "max_window_layers": 0}),
        ("qwen2", {**QWEN_WINDOW, "max_window_layers": 1}),
        ("qwen3", {**QWEN_WINDOW, "layer_types": ["sliding_attention", "full_attention"]}),
        ("qwen3", {"attention_bias": True, "head_dim": 32}),
        ("gpt2", {"n_inner": 80, "layer_norm_epsilon": 0.1}),
        ("gpt2", {"scale_attn_weights": False}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ],
    ids=str,
)
def test_settings(random_model, family, settings):
    assert error(random_model(family, **settings)) < 3e-3


@pytest.mark.parametrize(
    ("family", "built_with", "without", "settings"),
    [
        ("llama", {}, ["rope_parameters", "head_dim"], {}),
        ("llama", {}, ["rope_parameters"], {"rope_theta": 50, "rope_scaling": None}),
        ("llama", {}, ["rope_parameters"], {"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("llama", {}, ["rope_parameters"], {"rope_theta": 50, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
        ("qwen2", {**QWEN_WINDOW, "max_window_layers": 1}, ["layer_types"], {}),
        (
            "gemma3_text",
            {},
            ["rope_parameters", "layer_types"],
            {"rope_theta": 50, "rope_local_base_freq": 9, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
        ("smollm3", {}, ["rope_parameters", "no_rope_layers", "layer_types"], {}),
        ("gpt2", {}, ["n_head"], {"num_attention_heads": 2}),
        ("mistral", {"sliding_window": 5}, [], {"layer_types": ["full_attention", "sliding_attention"]}),
    ],
    ids=str,
)
def test_configs_of_other_releases(random_model, family, built_with, without, settings):
    assert error(random_model(family, **built_with).edit(without=without, **settings)) < 1e-3


@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")
@pytest.mark.parametrize(
    ("family", "modules"),
    [("gpt2", ["c_attn", "c_proj"]), ("llama", ["embed_tokens", "v_proj"]), ("llama", ["lm_head"])],
)
def test_an_adapter_is_merged_into_only_one_of_a_tied_pair(random_model, add_adapter, family, modules):
    folder = random_model(family, tie_word_embeddings=True)
    add_adapter(folder.network, folder.path, {"target_modules": modules})
    assert error(folder) < 1e-3


def test_longrope_ends_where_earlier_tokens_would_turn_anew(random_model):
    rope = {"rope_type": "longrope", **LONGROPE}
    assert random_model("phi3", rope_parameters=rope, original_max_position_embeddings=40).load().max_length == 40


def test_gemmas_activations_may_outgrow_float16(random_model):
    def enlarged(tensors):
        return {name: t * 1e6 if re.search(r"post_\w+norm|v_proj|up_proj", name) else t for name, t in tensors.items()}

    folder = change_tensors(random_model("gemma3_text"), enlarged)
    assert error(folder) < 1e-3
    assert error(folder, 8) < 0.1


def test_a_tensor_that_nothing_reads(reciting):
    folder = change_tensors(reciting("EN"), lambda tensors: tensors | {"lm_head.bias": np.ones(300, np.float32)})
    with pytest.raises(ValueError, match=r"the tensor 'lm_head\.bias' is no part of the model"):
        folder.load()


@pytest.mark.parametrize("name", ["v_head.summary.weight", "multiple_choice_head.summary.bias"])
def test_a_head_for_training_is_passed_over(reciting, name):
    folder = change_tensors(reciting("EN"), lambda tensors: tensors | {name: np.ones(1, np.float32)})
    assert folder.load().generate("Go", max_tokens=1) == "EN"


def test_a_saved_model_keeps_what_an_alias_said(random_model):
    decoder = random_model("gpt2").edit(num_attention_heads=2).load()
    assert np.array_equal(pickle.loads(pickle.dumps(decoder)).context().feed(IDS), decoder.context().feed(IDS))


def test_the_two_forms_of_gelu_differ(random_model):
    folder = random_model("gpt2")
    for activation in ("gelu", "gelu_new"):
        assert error(folder.edit(activation_function=activation)) < 1e-5


def test_shards_of_bfloat16(random_model):
    folder = random_model("qwen2")
    (folder.path / "model.safetensors").unlink()
    folder.network.bfloat16().save_pretrained(folder.path, max_shard_size="40KB")
    assert len(list(folder.path.glob("model-*"))) > 3
    assert error(folder) < 1e-3


def test_the_first_gpt2_checkpoints_have_no_prefix_and_hold_their_masks(random_model):
    def as_published(tensors):
        mask = {"h.0.attn.bias": np.tri(8, dtype=np.float32)[None, None]}
        return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | mask

    assert error(change_tensors(random_model("gpt2"), as_published)) < 1e-3


@pytest.mark.parametrize("factor", [1, 2])
def test_a_tied_head_that_is_present_all_the_same(random_model, factor):
    folder = random_model(tie_word_embeddings=True)
    one_copy = folder.load().nbytes
    change_tensors(folder, lambda tensors: tensors | {"lm_head.weight": factor * tensors["model.embed_tokens.weight"]})
    assert error(folder) < 1e-3
    assert (folder.load().nbytes == one_copy) == (factor == 1)


def test_a_tied_head_and_its_embedding_are_one_copy(random_model):
    tied, untied = (random_model(tie_word_embeddings=tied).load() for tied in (True, False))
    assert untied.nbytes - tied.nbytes >= 300 * 64


def test_scores_beyond_float16(random_model):
    def enlarged(tensors):
        return {name: t * 300 if ".q_proj" in name or ".k_proj" in name else t for name, t in tensors.items()}

    folder = change_tensors(random_model(num_hidden_layers=1), enlarged)
    found = folder.load(bits=32).context().feed(IDS, all_logits=True)
    assert np.isfinite(found).all()
    assert np.median(abs(found - folder.expected(IDS))) < 1e-3  # rounding may break a near tie between two keys


@pytest.mark.parametrize("power", [16, -16])
@pytest.mark.parametrize(("up", "down"), [(".v_proj", ".o_proj"), (".k_proj", ".q_proj")])
def test_keys_and_values_beyond_float16_give_the_same_logits(random_model, up, down, power):
    def rescaled(tensors):
        return {name: t * 2.0 ** (power * ((up in name) - (down in name))) for name, t in tensors.items()}

    def logits(folder, bits):
        return folder.load(bits=bits).context().feed(IDS, all_logits=True)

    plain, folder = random_model(), change_tensors(random_model(), rescaled)
    expected = logits(plain, 32)
    assert np.array_equal(logits(folder, 32), expected)
    for bits in (16, 8, 4):
        found, usual = (np.linalg.norm(logits(model, bits) - expected) for model in (folder, plain))
        assert found < 1.5 * usual


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gemma"}, 'model_type is "gemma", which is not supported'),
        ({"hidden_act": "mish"}, 'hidden_act is "mish"'),
        ({"is_causal": False}, "is_causal is false"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, 'type is "dynamic"'),
        ({"rope_scaling": {"type": "linear"}}, "factor must be a positive number"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 50}}}, "each type of layer"),
        ({"rope_theta": 1e-300}, "frequencies overflow"),
        ({"rope_scaling": {"type": "linear", "factor": 1e-320}}, "frequencies overflow"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"num_key_value_heads": 3}, "4 attention heads cannot share 3"),
        ({"eos_token_id": ["2"]}, "eos_token_id must be a token's id"),
        ({"num_hidden_layers": 2**31 - 1}, "calls for 2147483647 layers"),
        ({"vocab_size": 2**31 - 1}, r"has shape \(300, 64\)"),
        ({"hidden_size": 2**30}, r"has shape \(64,\)"),
        ({"intermediate_size": 2**31 - 1}, r"has shape \(96, 64\)"),
        ({"head_dim": 2**30}, r"has shape \(64, 64\)"),
        ({"max_position_embeddings": 2**40}, "max_position_embeddings is 1099511627776"),
    ],
    ids=str,
)
def test_refusals(reciting, settings, message):
    with pytest.raises(ValueError, match=message):
        reciting("EN", **settings).load()
