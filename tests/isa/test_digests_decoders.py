"""The logits of tiny decoders, as an x86 machine gives them, from the conversion of their weights on.

Every CPU and every later release must match them. This needs nothing but NumPy, so it runs under emulation too.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.models.options import Options
from tilewright.models.sampling import Sampler

SAVED = Path(__file__).parents[1] / "data" / "decoder-version1"
DIGESTS = {("qwen3", 4): "1d3239ee1735b75f", ("gpt2", 8): "a2de73057b23aa78"}

ROPE = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "rope_theta": 500_000}
QWEN3 = {"hidden_size": 96, "intermediate_size": 40, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
QWEN3 |= {"num_hidden_layers": 1, "rope_parameters": ROPE, "tie_word_embeddings": True}
CONFIGS = {"qwen3": QWEN3, "gpt2": {"n_embd": 72, "n_inner": 40, "n_head": 3, "n_layer": 1, "n_positions": 160}}

QWEN3_LAYER = {"input_layernorm": [96], "post_attention_layernorm": [96]}
QWEN3_LAYER |= {"self_attn.q_proj": [32, 96], "self_attn.k_proj": [16, 96], "self_attn.v_proj": [16, 96]}
QWEN3_LAYER |= {"self_attn.q_norm": [8], "self_attn.k_norm": [8], "self_attn.o_proj": [96, 32]}
QWEN3_LAYER |= {"mlp.gate_proj": [40, 96], "mlp.up_proj": [40, 96], "mlp.down_proj": [96, 40]}
GPT2_LAYER = {"ln_1": [72], "attn.c_attn": [72, 216], "attn.c_proj": [72, 72]}
GPT2_LAYER |= {"ln_2": [72], "mlp.c_fc": [72, 40], "mlp.c_proj": [40, 72]}
SHAPES = {
    "qwen3": {"embed_tokens": [50, 96], "norm": [96]} | {f"layers.0.{k}": v for k, v in QWEN3_LAYER.items()},
    "gpt2": {"wte": [50, 72], "wpe": [160, 72], "ln_f": [72]} | {f"h.0.{k}": v for k, v in GPT2_LAYER.items()},
}


def noise(name, shape):
    """From a source that no NumPy release or math library can change."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape))), "<i2")
    return words.reshape(shape) / np.float32(2**15 if len(shape) == 1 else 2**17)


def converted(folder, family, bits):
    tensors = {f"{name}.weight": noise(name, shape) for name, shape in SHAPES[family].items()}
    if family == "gpt2":
        biased = {name: shape for name, shape in SHAPES[family].items() if name not in ("wte", "wpe")}
        tensors |= {f"{name}.bias": noise(f"{name}.bias", shape[-1:]) for name, shape in biased.items()}
    tw.save(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps({"model_type": family, "vocab_size": 50, **CONFIGS[family]}))
    return tw.models.load(folder, bits=bits)


def digest(decoder):
    """Of a prompt's logits, and of those of the tokens that a seed then draws."""
    tw.set_num_threads(3)
    sampler = Sampler(Options(temperature=2.0, top_k=30, top_p=0.9, seed=1))
    context = decoder.context()
    logits = list(context.feed([index * index % 50 for index in range(135)], all_logits=True))
    for _ in range(9):
        logits.append(context.feed([sampler.choose(logits[-1])]))
    return hashlib.sha256(np.array(logits)).hexdigest()[:16]


@pytest.mark.parametrize("name", tw.isas())
@pytest.mark.parametrize(("family", "bits"), DIGESTS)
def test_decoders_have_the_same_bits_everywhere(tmp_path, family, bits, name):
    with tw.use_isa(name):
        assert digest(converted(tmp_path, family, bits)) == DIGESTS[family, bits]


def test_a_decoder_that_an_earlier_release_saved():
    assert digest(tw.models.load(SAVED)) == DIGESTS["qwen3", 4]
