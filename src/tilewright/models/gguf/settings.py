"""A GGUF file's settings, as the config.json that transformers would have for the model."""

from typing import Any

from tilewright.models.config import Config
from tilewright.models.gguf.tensors import GgufTensors
from tilewright.models.ledger import Ledger
from tilewright.models.rotation import TRAINED_LENGTH
from tilewright.models.windows import FULL, SLIDING

_GEMMA_27B_LAYERS = 62  # llama.cpp knows by this the one model whose scores have another scale


def ledger(architecture: str) -> Ledger:
    """llama.cpp gains settings every month, so one that we do not know is refused, wherever it would look for one."""
    own = architecture
    return Ledger(
        harmless={
            rf"(?!({own}|tokenizer|adapter|general\.sampling)\.).*": "it tells of the file, and of who made it",
            r"general\.sampling\.temp": "the call's temperature says whether and how to sample",
            r"general\.sampling\.(mirostat_\w+|xtc_threshold)": "it is for a sampler that is off",
            rf"{own}\.vocab_size": "the table of embeddings has it",
            rf"{own}\.rope\.scaling\.(finetuned|original_context_length)": "only the scalings that read it use it",
            rf"{own}\.attention\.sliding_window": "llama.cpp gives a window only to the architectures that read it",
            r"tokenizer\.ggml\.(seperator|padding|cls|mask|fim_(pre|suf|mid)|prefix|suffix|middle)_token_id": (
                "no text gets the token unless it spells it"
            ),
            r"tokenizer\.ggml\.(token_type_count|add_sep_token)": "it is for pairs of texts",
            r"tokenizer\.ggml\.(remove_extra_whitespaces|precompiled_charsmap|normalizer\.\w+)": (
                "llama.cpp reads it for other kinds of vocabulary"
            ),
            r"tokenizer\.ggml\.(pre|scores|merges|add_space_prefix)": "it is for the other kind of vocabulary",
            r"tokenizer\.ggml\.clean_spaces": "it would tidy decoded text, which stays as the model wrote it",
            r"tokenizer\.(chat_templates|chat_template\.\w+)": "a template that nothing asks for",
            r"tokenizer\.(huggingface\.json|rwkv\.world)": "llama.cpp does not read it",
        },
        refused={
            "general.type": ["model"],
            "general.sampling.mirostat": [0],
            "general.sampling.xtc_probability": [0],
            "tokenizer.ggml.metaspace.prepend_scheme": ["never"],
            f"{own}.pooling_type": [0],
            f"{own}.expert_used_count": [0],
            f"{own}.nextn_predict_layers": [0],
        },
    )


def model_config(settings: Config, architecture: str, tensors: GgufTensors) -> dict[str, Any]:
    settings.choice(f"{architecture}.attention.causal", (True,), True)
    settings.choice(f"{architecture}.expert_count", (0,), 0)
    table = "wte.weight" if architecture == "gpt2" else "embed_tokens.weight"
    if table not in tensors.shapes:
        raise settings.error("the tensor 'token_embd.weight' is missing")
    shared = {
        "model_type": architecture,
        "vocab_size": tensors.shapes[table][0],
        "tie_word_embeddings": "lm_head.weight" not in tensors.shapes,
    }
    if architecture == "gpt2":
        return shared | _gpt2(settings)
    config = shared | _llama(settings, architecture, tensors)
    if architecture == "gemma3":
        return config | _gemma3(settings, config)
    return config | _phi3(settings, config, tensors) if architecture == "phi3" else config


def _gpt2(settings: Config) -> dict[str, Any]:
    return {
        "n_positions": settings.size("gpt2.context_length"),
        "n_layer": settings.size("gpt2.block_count"),
        "n_embd": settings.size("gpt2.embedding_length"),
        "n_inner": settings.size("gpt2.feed_forward_length"),
        "n_head": settings.size("gpt2.attention.head_count"),
        "layer_norm_epsilon": settings.number("gpt2.attention.layer_norm_epsilon"),
    }


def _llama(settings: Config, prefix: str, tensors: GgufTensors) -> dict[str, Any]:
    width = settings.size(f"{prefix}.embedding_length")
    heads = settings.size(f"{prefix}.attention.head_count")
    head_size = settings.size(f"{prefix}.attention.key_length", width // heads)
    settings.choice(f"{prefix}.attention.value_length", (head_size,), head_size)
    if prefix != "phi3":
        settings.choice(f"{prefix}.rope.dimension_count", (head_size,), head_size)
        settings.choice(f"{prefix}.rope.scaling.attn_factor", (1,), 1)
    return {
        "max_position_embeddings": settings.size(f"{prefix}.context_length"),
        "num_hidden_layers": settings.size(f"{prefix}.block_count"),
        "hidden_size": width,
        "intermediate_size": settings.size(f"{prefix}.feed_forward_length"),
        "num_attention_heads": heads,
        "num_key_value_heads": settings.size(f"{prefix}.attention.head_count_kv", heads),
        "head_dim": head_size,
        "rms_norm_eps": settings.number(f"{prefix}.attention.layer_norm_rms_epsilon"),
        "attention_bias": "layers.0.self_attn.q_proj.bias" in tensors.shapes,
        "mlp_bias": "layers.0.mlp.up_proj.bias" in tensors.shapes,
        "rope_parameters": _rope(settings, f"{prefix}.rope", tensors),
    }


def _rope(settings: Config, prefix: str, tensors: GgufTensors) -> dict[str, Any]:
    rope: dict[str, Any] = {"rope_theta": settings.number(f"{prefix}.freq_base", 10_000.0)}
    kind = settings.choice(f"{prefix}.scaling.type", ("none", "linear", "yarn"), "linear")
    factor = settings.number(f"{prefix}.scaling.factor", settings.number(f"{prefix}.scale_linear", 0))
    if kind != "none" and factor:
        rope |= {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        rope[TRAINED_LENGTH] = settings.size(f"{prefix}.scaling.original_context_length", None)
    if divisors := tensors.rope_divisors("rope_freqs.weight"):
        rope["gguf_divisors"] = divisors
    return rope


def _gemma3(settings: Config, config: dict[str, Any]) -> dict[str, Any]:
    window = settings.get("gemma3.attention.sliding_window", int, 0)
    pattern = settings.get("gemma3.attention.sliding_window_pattern", (int, list), 6)
    is_27b = config["num_hidden_layers"] == _GEMMA_27B_LAYERS
    return {
        "model_type": "gemma3_text",
        "query_pre_attn_scalar": config["hidden_size"] // config["num_attention_heads"]
        if is_27b
        else config["head_dim"],
        "final_logit_softcapping": settings.number("gemma3.final_logit_softcapping", None),
        "sliding_window": window or None,
        **_gemma3_windows(pattern if window else 1),
        "rope_parameters": {
            FULL: config["rope_parameters"],
            SLIDING: {"rope_theta": settings.number("gemma3.rope.freq_base_swa", 10_000.0)},
        },
    }


def _gemma3_windows(pattern: int | list[Any]) -> dict[str, Any]:
    """A period, of which the last layer has no window, or a truth value for each layer."""
    if isinstance(pattern, int):
        return {"sliding_window_pattern": pattern}
    return {"layer_types": [SLIDING if slides else FULL for slides in pattern]}


def _phi3(settings: Config, config: dict[str, Any], tensors: GgufTensors) -> dict[str, Any]:
    """Within the trained length, llama.cpp too takes the short factors."""
    settings.choice("phi3.rope.scaling.type", ("none", "linear"), "none")
    size = config["head_dim"]
    turning = settings.size("phi3.rope.dimension_count", size)
    rope = config["rope_parameters"] | {
        "partial_rotary_factor": (turning + 0.5) / size
    }  # a half, as it is rounded down
    if short := tensors.rope_divisors("rope_factors_short.weight"):
        gain = settings.number("phi3.rope.scaling.attn_factor", 1)
        rope |= {"rope_type": "longrope", "short_factor": short, "attention_factor": gain}
    else:
        settings.choice("phi3.rope.scaling.attn_factor", (1,), 1)
    trained_length = settings.size("phi3.rope.scaling.original_context_length", config["max_position_embeddings"])
    return {"rope_parameters": rope, TRAINED_LENGTH: trained_length}
