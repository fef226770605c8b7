"""sentence-transformers' two files of settings: the whole model's, and its transformer's."""

from tilewright.models.config import Config
from tilewright.models.files import Files
from tilewright.models.ledger import Ledger
from tilewright.models.tokenizer import check_text

# Early releases named the transformer's file for its family.
TRANSFORMER_FILES = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]

# What the transformer gives for each task, by its name in transformers and in sentence-transformers.
TASKS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", "scores"),
}

MODEL_LEDGER = Ledger(
    harmless={
        "__version__|requirements": "it is about sentence-transformers' own releases",
        "keep_in_fp32_modules": "`bits` sets the precision",
        "similarity_fn_name": "it compares embeddings, and changes none",
        "activation_fn": "it is for scores, and the model has no head",
    },
    refused={"model_type": ["SentenceTransformer", "CrossEncoder"]},
    allows_strays=True,
)
_LOADING_LEDGER = Ledger(
    {
        "(torch_)?dtype|attn_implementation|device_map|low_cpu_mem_usage|use_safetensors": "it is about how to run it",
        "add_pooling_layer|trust_remote_code": "sentence-transformers uses neither",
    }
)


def transformer_ledger(task: str) -> Ledger:
    output, name = TASKS.get(task, (None, None))
    passed_on = ["config_args", "config_kwargs", "tokenizer_args", "processor_kwargs", "processing_kwargs"]
    return Ledger(
        harmless={
            "backend|unpad_inputs": "it changes only the speed",
            "query_length|document_length": "`encode` has no task",
        },
        refused={
            "modality_config": [{"text": {"method": "forward", "method_output_name": output}}],
            "module_output_name": [name],
            **dict.fromkeys([*passed_on, "tokenizer_name_or_path", "query_expansion"], ()),
        },
    )


class SentenceSettings:
    def __init__(self, files: Files) -> None:
        self.of_model = model = files.config("config_sentence_transformers.json")
        prompts = model.section("prompts")
        self.prompts = {"query": "", "document": ""} | {name: prompts.get(name, str) for name in prompts}
        self.default_prompt_name = model.choice("default_prompt_name", self.prompts, None)
        self.dimension: int | None = model.size("truncate_dim", None)
        model.account(MODEL_LEDGER)

        config = files.config()
        self.is_cross_encoder = (  # its mark has been in three places over the years
            model.get("model_type", str, "") == "CrossEncoder"
            or "activation_fn" in config.section("sentence_transformers")
            or "sbert_ce_default_activation_function" in config
        )

        transformer = _transformer_settings(files)
        self.limit: int | None = transformer.size("max_seq_length", None)
        self.folds_case = transformer.flag("do_lower_case", False)
        if not files.is_saved:
            for key in ("model_args", "model_kwargs"):
                transformer.section(key).account(_LOADING_LEDGER)
            transformer.account(transformer_ledger(transformer.choice("transformer_task", TASKS, "feature-extraction")))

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
