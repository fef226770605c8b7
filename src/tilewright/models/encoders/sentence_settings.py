"""sentence-transformers' two files of settings: the whole model's, and its transformer's."""

from tilewright.models.config import Config
from tilewright.models.encoders.network import Network
from tilewright.models.encoders.of_decoder import OfDecoder
from tilewright.models.encoders.texts import Cutter, TemplateCutter
from tilewright.models.encoders.vectors import SIMILARITIES
from tilewright.models.files import Files
from tilewright.models.ledger import Ledger
from tilewright.models.templates import ChatTemplate
from tilewright.models.tokenizer import Tokenizer, check_text

_AS_SET = "limit_as_set.json"

# Early releases named the transformer's file for its family.
TRANSFORMER_FILES = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]

# What the transformer gives for each task, by its name in transformers and in sentence-transformers.
TASKS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", "scores"),
    "text-generation": ("logits", "causal_logits"),
}

MODEL_LEDGER = Ledger(
    harmless={
        "__version__|requirements": "it is about sentence-transformers' own releases",
        "keep_in_fp32_modules": "`bits` sets the precision",
        "activation_fn": "it is for scores, and the model has no head",
    },
    refused={"model_type": ["SentenceTransformer", "CrossEncoder"]},
    allows_strays=True,
)
_LOADING_LEDGER = Ledger(
    {
        "(torch_)?dtype|attn_implementation|device_map|low_cpu_mem_usage|use_safetensors": "it is about how to run it",
        "add_pooling_layer|trust_remote_code": "sentence-transformers uses neither",
        "revision|token|cache_dir|local_files_only": "the call that loads a model overrules them",
    }
)
_TEMPLATE_LEDGER = Ledger(  # the others are the template's own variables
    refused={"restore_suffix": [True], **dict.fromkeys(["max_length", "padding", "truncation", "chat_template"], ())},
    allows_strays=True,
)


def transformer_ledger(task: str) -> Ledger:
    output, name = TASKS[task]
    plain = {"method": "forward", "method_output_name": output}
    passed_on = ["config_args", "config_kwargs", "tokenizer_args", "processor_kwargs"]
    return Ledger(
        harmless={"backend|unpad_inputs": "it changes only the speed"},
        refused={
            "modality_config": [{"text": plain}, {"text": plain, "message": plain | {"format": "flat"}}],
            "module_output_name": [name],
            **dict.fromkeys([*passed_on, "tokenizer_name_or_path", "query_expansion"], ()),
        },
    )


class SentenceSettings:
    """`limit` is the most tokens of a text, and `limits` may have another for a "query" or a "document"."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self.of_model = model = files.config("config_sentence_transformers.json")
        prompts = model.section("prompts")
        self.prompts = {"query": "", "document": ""} | {name: prompts.get(name, str) for name in prompts}
        self.default_prompt_name = model.choice("default_prompt_name", self.prompts, None)
        self.dimension: int | None = model.size("truncate_dim", None)
        similarity = model.get("similarity_fn_name", str, "")
        self.similarity = similarity if similarity in SIMILARITIES else "cosine"
        model.account(MODEL_LEDGER)

        config = files.config()
        self.is_cross_encoder = (  # its mark has been in three places over the years
            model.get("model_type", str, "") == "CrossEncoder"
            or "activation_fn" in config.section("sentence_transformers")
            or "sbert_ce_default_activation_function" in config
        )

        self._transformer = transformer = _transformer_settings(files)
        of_tokenizer = files.config("tokenizer_config.json").number("model_max_length", 1e30)  # which stands for none
        self.limit: int = files.kept(_AS_SET).get("limit") or transformer.size("max_seq_length", int(of_tokenizer))
        self.limits: dict[str | None, int] = {
            task: transformer.size(f"{task}_length", 0) for task in ("query", "document")
        }
        self.folds_case = transformer.flag("do_lower_case", False)
        processing = transformer.section("processing_kwargs")
        self._template_options = processing.get("chat_template", dict, {})
        processing.section("chat_template").account(_TEMPLATE_LEDGER)
        processing.account(Ledger())
        if not files.is_saved:
            for key in ("model_args", "model_kwargs"):
                transformer.section(key).account(_LOADING_LEDGER)
            transformer.account(transformer_ledger(transformer.choice("transformer_task", TASKS, "feature-extraction")))

    def keep_limit(self, limit: int) -> None:
        """For a saved model, and a pickle."""
        self._files.keep(_AS_SET, {"limit": limit})

    def cutter(self, tokenizer: Tokenizer | None, network: Network) -> Cutter:
        """A decoder with no modules follows its chat template if that was written for a reranker."""
        files = self._files
        settings = files.config("tokenizer_config.json")
        is_asked = "message" in self._transformer.section("modality_config")
        if is_asked or (isinstance(network, OfDecoder) and not files.json("modules.json", list)):
            cutter = TemplateCutter(settings, ChatTemplate(files, tokenizer), self._template_options)
            if is_asked or cutter.shows_pairs():
                return cutter
        return Cutter(settings, network.type_count)

    def choose_prompt(self, prompt: str | None, name: str | None) -> str:
        if prompt is not None:
            if name is not None:
                raise ValueError("give prompt or prompt_name, not both")
            return check_text(prompt, "prompt")
        name = self.default_prompt_name if name is None else check_text(name, "prompt_name")
        if name is not None and name not in self.prompts:
            raise ValueError(f"prompt_name is {name!r}, and the model's prompts are {list(self.prompts)}")
        return "" if name is None else self.prompts[name]


def _transformer_settings(files: Files) -> Config:
    """Each name is a request to the hub, so the old ones are tried only for a folder that lists modules."""
    names = TRANSFORMER_FILES if files.json("modules.json", list) else TRANSFORMER_FILES[:1]
    return files.config(next((name for name in names if files.json(name, dict)), names[0]))
