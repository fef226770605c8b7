"""`Defaults`: what a model's generation_config.json says of its answers."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from tilewright.models.config import Config
from tilewright.models.files import Files
from tilewright.models.ledger import Ledger
from tilewright.models.options import Options

_FILE = "generation_config.json"
_AS_READ = "generation_as_read.json"
_OPTIONS = ("top_k", "top_p", "min_p", "repetition_penalty")

SETTINGS = Ledger(
    harmless={
        "do_sample|temperature": "the call's temperature says whether and how to sample",
        "max_length|max_new_tokens|max_time": "the call says how long an answer may be",
        "early_stopping|length_penalty|num_beam_groups|diversity_penalty|low_memory": "only a search by beams reads it",
        "use_cache|cache_\\w+|max_cache_len|\\w+_compile|compile_config": "it changes only the speed",
        "prefill_chunk_size|continuous_batching_config": "it changes only the speed",
        "\\w*assistant\\w*|target_lookbehind|speculation_type|use_mtp": "guessing ahead changes no text",
        "prompt_lookup_num_tokens|max_matching_ngram_size": "guessing ahead changes no text",
        "output_\\w+|return_dict_in_generate|num_return_sequences": "it shapes what transformers returns",
        "renormalize_logits|remove_invalid_values": "it changes no choice among finite logits",
        "pad_token_id|decoder_start_token_id": "nothing is padded, and no encoder comes first",
        "transformers_version|_\\w+": "it tells of the file",
    },
    refused={
        **dict.fromkeys(("num_beams", "typical_p", "guidance_scale", "encoder_repetition_penalty"), (1,)),
        **dict.fromkeys(("min_length", "min_new_tokens", "epsilon_cutoff", "eta_cutoff", "penalty_alpha"), (0,)),
        **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "token_healing"), (0,)),
        **dict.fromkeys(("top_h", "bad_words_ids", "sequence_bias", "exponential_decay_length_penalty"), ()),
        **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "force_words_ids", "constraints"), ()),
        **dict.fromkeys(("watermarking_config", "dola_layers"), ()),
    },
    allows_strays=True,
)


@dataclass(frozen=True)
class Defaults:
    start_ids: list[int] = field(default_factory=list)
    end_ids: list[int] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    suppressed: list[int] = field(default_factory=list)
    suppressed_first: list[int] = field(default_factory=list)  # as an answer's first token
    penalty_window: int = 0  # how many of the latest tokens `repetition_penalty` looks at, or 0 for all
    refusal: str = ""  # a setting that we cannot follow. It stops only generation, since logits do not depend on it.

    @classmethod
    def read(cls, files: Files) -> Self:
        """Old models have these settings in config.json."""
        if kept := files.kept(_AS_READ):
            return cls(**kept)
        config, generation = files.config(), files.config(_FILE)
        starts, ends = (
            _ids(generation if key in generation else config, key) for key in ("bos_token_id", "eos_token_id")
        )
        if files.is_saved:  # by an older release, which read no more
            return cls(starts[:1], ends)

        settings = config if files.text(_FILE) is None else generation
        try:
            defaults = cls(
                starts[:1],
                ends,
                _options(settings),
                _ids(settings, "suppress_tokens"),
                _ids(settings, "begin_suppress_tokens"),
                settings.size("gguf_penalty_window", 0),
            )
            settings.account(SETTINGS)
        except ValueError as error:  # a saved model keeps the cause, and not the folder's path
            defaults = cls(starts[:1], ends, refusal=str(error).removeprefix(f"{files.name}/"))
        files.keep(_AS_READ, asdict(defaults))
        return defaults


def _options(settings: Config) -> dict[str, Any]:
    options = {name: settings.get(name, (int, float)) for name in _OPTIONS if name in settings}
    if options.get("top_k", 1) <= 0:  # which stands for all
        del options["top_k"]
    if "stop_strings" in settings:
        options["stop"] = settings.get("stop_strings", (str, list))
    try:
        Options.checked({}, options)
    except (TypeError, ValueError) as error:
        raise settings.error(str(error)) from None
    return options


def _ids(settings: Config, key: str) -> list[int]:
    """One id or a list of them."""
    value = settings.get(key, (int, list), [])
    ids = value if isinstance(value, list) else [value]
    if not all(type(token) is int for token in ids):
        raise settings.error(f"{key} must be a token's id, or a list of them")
    return ids
