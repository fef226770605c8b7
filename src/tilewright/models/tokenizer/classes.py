"""transformers' classes of tokenizer. Each has special tokens by default, and most take only a file's vocabulary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tilewright.models.config import Config
from tilewright.models.tokenizer import specs
from tilewright.models.tokenizer.specs import Spec

Build: TypeAlias = Callable[[Spec, Config, Mapping[str, str]], Spec]  # from the file's spec, its settings and the roles

_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


@dataclass(frozen=True)
class TokenizerClass:
    model: str = ""  # the type of model that `build` is for. A file with another type is taken as it is.
    build: Build = lambda spec, settings, roles: spec
    roles: Mapping[str, str] = field(default_factory=dict)  # the default text of `eos_token` and its like
    frame: tuple[str, str, str] | None = None  # a post-processor's type, and the roles of its first and last tokens
    words: str | None = None  # for vocab.json, which does not say how a text is cut into words, if not as GPT-2 does


def bert_options(settings: Config) -> Spec:
    return {option: settings.flag(key) for key, option in _BERT_OPTIONS.items() if key in settings}


def _wordpiece(spec: Spec, settings: Config, roles: Mapping[str, str]) -> Spec:
    usual = {"lowercase": True, "strip_accents": None, "handle_chinese_chars": True}
    return specs.wordpiece(spec["model"]["vocab"], roles["unk_token"], usual | bert_options(settings))


def _convbert(spec: Spec, settings: Config, roles: Mapping[str, str]) -> Spec:
    """BERT's, except that transformers keeps the steps of a file that has any."""
    return spec if spec.get("pre_tokenizer") else _wordpiece(spec, settings, roles)


def _unigram(spec: Spec, settings: Config, roles: Mapping[str, str]) -> Spec:
    spaces = specs.metaspace("always" if settings.flag("add_prefix_space", True) else "never", split=True)
    words = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]}
    normalizer = next(iter(specs.steps_of(spec.get("normalizer"), "Precompiled")), None)
    return specs.spec_of(spec["model"] | {"type": "Unigram", "byte_fallback": False}, normalizer, words, spaces)


def _byte_level(spec: Spec, settings: Config, roles: Mapping[str, str]) -> Spec:
    """The file's way of cutting words stays. transformers 5 drops it, though SmolLM2 was trained with it."""
    for step in specs.steps_of(spec.get("pre_tokenizer"), "ByteLevel"):
        step["add_prefix_space"] = settings.flag("add_prefix_space", False)
    return spec


def _llama(spec: Spec, settings: Config, roles: Mapping[str, str]) -> Spec:
    adds_space = settings.flag("add_prefix_space", True)
    prepending = "never" if not adds_space else "always" if settings.flag("legacy", False) else "first"
    built = specs.sentencepiece(spec["model"], None, specs.metaspace(prepending, split=False), adds_space=adds_space)
    return built | {"post_processor": spec.get("post_processor")}


def _roles(**tokens: str) -> dict[str, str]:
    return {f"{role}_token": token for role, token in tokens.items()}


_SQUARE = _roles(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ANGLED = _roles(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
_INFILLING = _roles(prefix="▁<PRE>", middle="▁<MID>", suffix="▁<SUF>", eot="▁<EOT>", fill="<FILL_ME>")
_END = "<|endoftext|>"
_BERT_FRAME = ("BertProcessing", "cls_token", "sep_token")
_ROBERTA_FRAME = ("RobertaProcessing", "cls_token", "sep_token")

GENERIC = TokenizerClass()
BERT = TokenizerClass("WordPiece", _wordpiece, _SQUARE, _BERT_FRAME)
LLAMA = TokenizerClass("BPE", _llama, _roles(bos="<s>", eos="</s>", unk="<unk>"))
_XLM_ROBERTA = TokenizerClass("Unigram", _unigram, _ANGLED, ("RobertaProcessing", "bos_token", "eos_token"))
_ROBERTA = TokenizerClass("BPE", _byte_level, _ANGLED, _ROBERTA_FRAME)
_GPT2 = TokenizerClass("BPE", _byte_level, _roles(bos=_END, eos=_END, unk=_END))
CLASSES = {
    **dict.fromkeys(("TokenizersBackend", "PreTrainedTokenizer", "BloomTokenizer"), GENERIC),
    **dict.fromkeys(("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"), BERT),
    **dict.fromkeys(("LayoutLMTokenizer", "LxmertTokenizer", "MobileBertTokenizer", "SqueezeBertTokenizer"), BERT),
    **dict.fromkeys(("DPRContextEncoderTokenizer", "DPRQuestionEncoderTokenizer", "DPRReaderTokenizer"), BERT),
    "ConvBertTokenizer": TokenizerClass("WordPiece", _convbert, _SQUARE, _BERT_FRAME),
    **dict.fromkeys(("XLMRobertaTokenizer", "CamembertTokenizer"), _XLM_ROBERTA),
    "MPNetTokenizer": TokenizerClass("WordPiece", _wordpiece, _ANGLED | _roles(unk="[UNK]"), _ROBERTA_FRAME),
    **dict.fromkeys(("RobertaTokenizer", "BartTokenizer", "LongformerTokenizer"), _ROBERTA),
    "GPTNeoXTokenizer": TokenizerClass("BPE", _byte_level, _roles(bos=_END, eos=_END, unk=_END, pad="<|padding|>")),
    **dict.fromkeys(("GPT2Tokenizer", "CodeGenTokenizer"), _GPT2),
    "Qwen2Tokenizer": TokenizerClass("BPE", _byte_level, _roles(eos=_END, unk=_END, pad=_END), words=specs.QWEN_WORDS),
    "LlamaTokenizer": LLAMA,
    "CodeLlamaTokenizer": TokenizerClass(roles=_roles(bos="<s>", eos="</s>", unk="<unk>") | _INFILLING),
    "GemmaTokenizer": TokenizerClass(roles=_roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")),
}
# The class of each `model_type`, for files that name none.
USUAL = {
    **dict.fromkeys(("bert", "distilbert", "electra"), "BertTokenizer"),
    **dict.fromkeys(("qwen2", "qwen3"), "Qwen2Tokenizer"),
    **dict.fromkeys(("gemma3", "gemma3_text"), "GemmaTokenizer"),
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
    "camembert": "CamembertTokenizer",
    "mpnet": "MPNetTokenizer",
    "gpt2": "GPT2Tokenizer",
}
OFTEN_MISNAMED = ("mistral", "modernbert", "phi3", "qwen2")  # so transformers does not believe their files


def class_of(settings: Config, config: Config) -> TokenizerClass:
    model_type = config.get("model_type", str, "")
    usual = USUAL.get(model_type, "TokenizersBackend")
    source = settings if "tokenizer_class" in settings else config
    name = source.get("tokenizer_class", str, usual).removesuffix("Fast")
    if model_type in OFTEN_MISNAMED and name != "PreTrainedTokenizer":
        name = usual
    if name not in CLASSES:
        raise source.error(f'tokenizer_class is "{name}", which is not supported; tilewright has {", ".join(CLASSES)}')
    return CLASSES[name]
