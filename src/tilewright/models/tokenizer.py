"""A model's tokenizer, built from its files by the `tokenizers` package."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.models.config import Config
from tilewright.models.extra import needed
from tilewright.models.files import Files

_WORDPIECE_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "cls": "[CLS]", "pad": "[PAD]", "mask": "[MASK]"}
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_tokenizer(files: Files) -> Any:
    """A `tokenizers.Tokenizer` that neither pads nor cuts, or None for a model that comes without one."""
    for file, build in (("tokenizer.json", _from_json), ("vocab.txt", _from_wordpieces)):
        text = files.text(file)
        if text is None:
            continue
        settings = files.config("tokenizer_config.json")
        package = needed("tokenizers")
        try:
            tokenizer = build(package, text, settings)
        except BaseException as error:  # the package raises nothing more specific than Exception
            if not (isinstance(error, Exception) or _is_panic(error)):
                raise
            raise files.error(file, f"it is cut short, damaged or not a tokenizer ({str(error)[:200]})") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    return None


@contextmanager
def tokenizing() -> Iterator[None]:
    """Some faults in a tokenizer's file show only with the text that reaches them."""
    try:
        yield
    except BaseException as error:
        if not (type(error) is Exception or _is_panic(error)):  # which is all that the package raises
            raise
        raise ValueError(f"the model's tokenizer is damaged ({str(error)[:200]})") from None


def _is_panic(error: BaseException) -> bool:
    """A failed check in the package's Rust. Its class is no `Exception`, and cannot be imported."""
    return type(error).__name__ == "PanicException"


def check_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} has type {type(text).__name__}; it must be a str")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name} is not valid Unicode: character {error.start} is a lone surrogate") from None
    return text


def _from_json(package: Any, text: str, settings: Config) -> Any:
    """Where tokenizer_config.json differs from the file on BERT's normalizer, it wins, as it does in transformers."""
    tokenizer = package.Tokenizer.from_str(text)
    if isinstance(tokenizer.normalizer, package.normalizers.BertNormalizer):
        for key, option in _BERT_OPTIONS.items():
            if key in settings:
                setattr(tokenizer.normalizer, option, settings.flag(key))
    return tokenizer


def _from_wordpieces(package: Any, text: str, settings: Config) -> Any:
    """BERT's tokenizer, for the many checkpoints that have only its vocabulary."""
    pieces = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    built = package.BertWordPieceTokenizer(
        {piece: index for index, piece in enumerate(pieces)},
        **{f"{role}_token": special_token(settings, role) or usual for role, usual in _WORDPIECE_TOKENS.items()},
    )
    return _from_json(package, built.to_str(), settings)


def special_token(settings: Config, role: str) -> str | None:
    """The text of a token such as "bos", which tokenizer_config.json gives bare or inside an object."""
    key = f"{role}_token"
    token = settings.get(key, (str, dict), None)
    text: str | None = settings.section(key).get("content", str) if isinstance(token, dict) else token
    return text
