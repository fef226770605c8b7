"""From a model's files to its tokenizer, as transformers reads them."""

from collections.abc import Iterator

from tilewright.forks import cached_property
from tilewright.models.config import Config
from tilewright.models.files import Files
from tilewright.models.ledger import Ledger
from tilewright.models.tokenizer import specs, verbatim
from tilewright.models.tokenizer.classes import BERT, GENERIC, LLAMA, TokenizerClass, bert_options, class_of
from tilewright.models.tokenizer.codec import Tokenizer
from tilewright.models.tokenizer.specs import Spec

AS_READ = "tokenizer_as_read.json"  # the roles, and the spec less its vocabulary

SETTINGS = Ledger(
    harmless={
        "chat_template|chat_control_tokens": "a decoder reads them",
        "model_max_length|max_len|truncation_side|model_input_names": "an encoder reads them",
        "pad(ding)?_\\w+|max_length|stride|truncation_strategy": "a call's own padding and cut overrule them",
        "\\w+_files?|name_or_path|is_local|files_loaded|backend|processor_class|verbose": "they tell of the files",
        "vocab|merges|unk_id|tokenizer\\w*|post_processor|_\\w+": "transformers fills them in from the files",
        "clean_up_tokenization_spaces\\w*|errors": "they would tidy decoded text, which stays as the model wrote it",
        "sanitize_control_tokens": "a message's content always stays text",
        "response_(template|schema)": "they are for a parser of answers",
        "auto_map": "code is never run, and a class that only it defines is refused",
        "use_default_system_prompt|do_basic_tokenize|never_split": "transformers 5 only stores them",
        "add_(bos|eos)_token": "a tokenizer.json overrules them",
        "add_prefix_space|legacy|trim_offsets|do_lower_case|strip_accents|tokenize_chinese_chars": "the class has none",
    },
    refused={
        "split_special_tokens": [False],
        "fix_mistral_regex": [False],
        "return_token_type_ids": [False],
        "init_inputs": [],
        "fast_tokenizer_files": [],
    },
    allows_strays=True,
)

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))


def read_tokenizer(files: Files) -> Tokenizer | None:
    """None for a model that comes without one."""
    file = next((name for name in ("tokenizer.json", "vocab.txt", "vocab.json") if files.text(name) is not None), None)
    if file is None:
        return None
    try:
        if kept := files.kept(AS_READ):
            found = _spec_in(files, file, GENERIC)
            return Tokenizer(found | kept["spec"] | {"model": found["model"] | kept["spec"]["model"]}, kept["roles"])
        spec, roles = _as_older_releases_read(files, file) if files.is_saved else _read(files, file)
        tokenizer = Tokenizer(spec, roles)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:  # from a spec of any shape
        if str(error).startswith(files.name):
            raise
        raise files.error(file, f"it is cut short, damaged or not a tokenizer ({str(error)[:200]})") from None
    model = {key: value for key, value in spec["model"].items() if key not in verbatim.TABLES}
    files.keep(AS_READ, {"spec": spec | {"model": model}, "roles": roles})
    return tokenizer


def _read(files: Files, file: str) -> tuple[Spec, dict[str, str]]:
    settings = files.config("tokenizer_config.json")
    kind = class_of(settings, files.config())
    if file == "vocab.txt" and kind is GENERIC:
        kind = BERT
    found = _spec_in(files, file, kind)
    if kind is LLAMA and specs.is_byte_level(found):  # many such models name that class
        kind = GENERIC
    roles = _roles(files, kind)
    texts = {role: _text(token) for role, token in roles.items()}
    is_rebuilt = _model_type(found["model"]) == kind.model
    if file != "tokenizer.json" and not is_rebuilt:
        raise files.error(file, "the model's tokenizer_class does not read this file, and there is no tokenizer.json")
    spec = kind.build(found, settings, texts) if is_rebuilt else found
    if spec["model"].get("dropout"):  # it is for training, and would give a text other ids each time
        spec["model"]["dropout"] = None

    added = _AddedTokens(found)
    for token in _listed_tokens(files, set(texts.values()), set(added.tokens)):
        added.add(token)
    for token in (*roles.values(), *_unnamed_special_tokens(files)):
        if _text(token) not in added.tokens and (is_rebuilt or kind is GENERIC or _text(token) in added.ids):
            added.add(token | {"special": True})
    spec["added_tokens"] = sorted(added.tokens.values(), key=lambda token: token["id"])

    def token_of(role: str) -> specs.Token:
        return texts[role], added.id_of(texts[role])

    if is_rebuilt and kind.frame:
        frame, first, last = kind.frame
        spaces = {"trim_offsets": settings.flag("trim_offsets", True), "add_prefix_space": False}
        options = spaces if frame == "RobertaProcessing" else {}
        spec["post_processor"] = {"type": frame, "cls": list(token_of(first)), "sep": list(token_of(last)), **options}
    elif file != "tokenizer.json":
        ends = {role: settings.flag(f"add_{role}", False) and role in texts for role in ("bos_token", "eos_token")}
        spec["post_processor"] = specs.framing(*(token_of(role) if ends[role] else None for role in ends))
    settings.account(SETTINGS)
    return spec, texts


def _as_older_releases_read(files: Files, file: str) -> tuple[Spec, dict[str, str]]:
    """For the models that they saved, which must give the ids that they gave."""
    settings = files.config("tokenizer_config.json")
    sources = (files.config("special_tokens_map.json"), settings)
    roles = {role: _text(_token(source, role)) for source in sources for role in _ROLES if role in source}
    if file == "vocab.txt":
        roles = {role: roles.get(role, usual) for role, usual in BERT.roles.items()}
        spec = BERT.build(_spec_in(files, file, BERT), settings, roles)
        ids = spec["model"]["vocab"]
        known = [text for text in roles.values() if text in ids]
        spec["added_tokens"] = [specs.added_token(text, ids[text], special=True) for text in known]
        first, last = ([roles[role], ids[roles[role]]] for role in ("cls_token", "sep_token"))
        return spec | {"post_processor": {"type": "BertProcessing", "cls": first, "sep": last}}, roles
    spec = _spec_in(files, file, GENERIC)
    if (spec.get("normalizer") or {}).get("type") == "BertNormalizer":
        spec["normalizer"] |= bert_options(settings)
    return spec, roles


def _spec_in(files: Files, file: str, kind: TokenizerClass) -> Spec:
    if file == "tokenizer.json":
        return verbatim.parsed(files.text(file) or "")
    if file == "vocab.txt":
        vocabulary = {token: index for index, token in enumerate(_lines(files, file))}
        return specs.spec_of({"type": "WordPiece", "vocab": vocabulary}, None, None, None)
    merges = [line.split(" ") for line in _lines(files, "merges.txt") if line and not line.startswith("#version")]
    spec = specs.byte_level({"vocab": files.json(file, dict), "merges": merges}, [kind.words] if kind.words else [])
    return spec | {"normalizer": {"type": "NFC"}} if kind.words else spec  # which is Qwen's


def _lines(files: Files, file: str) -> list[str]:
    text = files.text(file)
    if text is None:
        raise files.error(file, "it is missing")
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def _model_type(model: Spec) -> str:
    """Old files leave it out."""
    signs = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram"}
    return str(model.get("type") or next((kind for key, kind in signs.items() if key in model), "WordLevel"))


class _AddedTokens:
    """A token that the vocabulary lacks gets the next id, whatever a file says, as in transformers."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.tokens = {token["content"]: token for token in spec.get("added_tokens", [])}

    @cached_property
    def ids(self) -> dict[str, int]:
        """Most files list all their added tokens, and then it is never needed."""
        return verbatim.ids_of(self._spec) | {text: token["id"] for text, token in self.tokens.items()}

    def id_of(self, text: str) -> int:
        return int(self.tokens[text]["id"]) if text in self.tokens else self.ids.setdefault(text, len(self.ids))

    def add(self, token: Spec) -> None:
        text = _text(token)
        flags = {"special": False} | {flag: token[flag] for flag in _FLAGS if flag in token}
        self.tokens[text] = specs.added_token(text, self.id_of(text), **flags)


def _listed_tokens(files: Files, special: set[str], known: set[str]) -> Iterator[Spec]:
    """The added tokens that a folder lists beside those that its tokenizer.json has, in the order of their ids."""
    settings = files.config("tokenizer_config.json")
    if "added_tokens_decoder" in settings:
        listed = settings.get("added_tokens_decoder", dict)
        for index in sorted(listed, key=int):
            yield listed[index] | ({"special": True} if _text(listed[index]) in special else {})
    elif ids := files.json("added_tokens.json", dict):
        special |= {_text(token) for token in _unnamed_special_tokens(files)}
        for text in sorted(ids.keys() - known, key=ids.__getitem__):
            yield {"content": text, "special": text in special}


def _sources(files: Files) -> list[Config]:
    """The files that name special tokens. The later overrules the earlier."""
    settings = files.config("tokenizer_config.json")
    return [settings] if "added_tokens_decoder" in settings else [settings, files.config("special_tokens_map.json")]


def _roles(files: Files, kind: TokenizerClass) -> dict[str, Spec]:
    roles: dict[str, Spec] = {role: {"content": text} for role, text in kind.roles.items()}
    for source in _sources(files):
        roles = {role: token for role, token in roles.items() if not source.is_null(role)}
        named = {key: source.get(key, (str, dict, bool, int, list)) for key in source if key.endswith("_token")}
        roles |= {role: _token(source, role) for role in named if isinstance(named[role], str | dict)}
        for key in (*_LISTS, "model_specific_special_tokens"):
            if isinstance(source.get(key, (list, dict), []), dict):
                roles |= {role: _token(source.section(key), role) for role in source.section(key)}
    return {role: token for role, token in roles.items() if _text(token)}


def _unnamed_special_tokens(files: Files) -> Iterator[Spec]:
    for source in _sources(files):
        for tokens in (source.get(key, (list, dict), []) for key in _LISTS):
            if isinstance(tokens, list):
                yield from ({"content": token} if isinstance(token, str) else token for token in tokens)


def _token(source: Config, role: str) -> Spec:
    """A file gives its text bare, or inside an object with its flags."""
    token = source.get(role, (str, dict))
    return (
        {"content": token} if isinstance(token, str) else token | {"content": source.section(role).get("content", str)}
    )


def _text(token: Spec) -> str:
    text: str = token["content"]
    return text
