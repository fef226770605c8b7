"""The ledgers of a checkpoint: what config.json and the tensors may hold that no family reads."""

from tilewright.models.ledger import Ledger

CONFIG = Ledger(
    harmless={
        r"\w*(dropout|pdrop)\w*|initializer_\w+|pretraining_tp|problem_type|sparse_pred\w+": "it is for training",
        "sinusoidal_pos_embds": "it gives the first values of a table that the checkpoint holds",
        r"summary_\w+|decoder_bias|tie_word_embeddings": "it is for a head that is not run",
        "architectures|id2label|label2id|num_labels": "a model with no head has no use for it",
        "(pad|bos|eos|cls|sep)_token_id": "nothing is padded, and the tokenizer adds the special tokens",
        r"use_cache|return_dict|output_\w+|transformers_version": "it is about transformers' own interface",
        "dtype|reorder_and_upcast_attn": "`bits` sets the precision",
        "chunk_size_feed_forward|_attn_implementation|deterministic_flash_attn": "it changes only the speed",
        "auto_map": "transformers too runs its own code for a model_type that it knows",
        "sliding_window|max_window_layers|layer_types": "a family that does not ask has no windows",
    },
    refused={
        **dict.fromkeys(["add_cross_attention", "is_encoder_decoder", "is_causal"], (False,)),
        **dict.fromkeys(["attention_chunk_size", "configuration_files", "fusion_config", "per_layer_config"], ()),
    },
    allows_strays=True,
)

# Other names for a family's settings, by `model_type`. Where a config has both, transformers takes the other name's.
ALIASES = {
    "distilbert": {"hidden_size": "dim", "num_attention_heads": "n_heads", "num_hidden_layers": "n_layers"},
    "gpt2": {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
}

_BUFFERS = {
    r"(.+\.)?(embeddings\.(position|token_type)_ids|rotary_emb\.inv_freq|attn\.(masked_)?bias)": (
        "older releases of transformers saved this constant, and none reads it"
    ),
}
DECODER_TENSORS = Ledger({**_BUFFERS, r"(v_head|multiple_choice_head)\.summary\..+": "a head for training"})
ENCODER_TENSORS = Ledger(
    {
        **_BUFFERS,
        r"(cls\.(predictions|seq_relationship)|lm_head|vocab_(transform|layer_norm|projector))\..+": (
            "a head for pretraining"
        ),
        r"((discriminator|generator)_predictions|generator_lm_head|head\.(dense|norm))\..+|decoder\.(weight|bias)": (
            "a head for pretraining"
        ),
        r"(electra\.)?embeddings_project\..+": "ELECTRA's larger checkpoints hold it, though there is nothing to widen",
        r"((\w+\.)?pooler\.dense|(pre_)?classifier|qa_outputs)\..+": "part of a head that the config does not name",
    }
)
