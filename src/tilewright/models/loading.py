"""`load`: from a name or a path to a model."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any

import tilewright as tw
from tilewright.models import calibration, encoders, lora, saved, unread
from tilewright.models.checkpoint import PICKLE_SUFFIXES, Deferred
from tilewright.models.decoder import Decoder
from tilewright.models.encoder import Encoder
from tilewright.models.extra import needed
from tilewright.models.files import Files
from tilewright.models.folder import ONNX_ADVICE, Folder
from tilewright.models.model import Model
from tilewright.models.source import Source, find
from tilewright.models.tokenizer import check_text
from tilewright.models.transformers_folder import TransformersFolder
from tilewright.models.weights import Weights
from tilewright.storage.other_files import is_gguf

BITS = (4, 8, 16, 32)


def load(
    source: str | os.PathLike[str],
    *,
    bits: int | None = None,
    revision: str | None = None,
    calibrate: bool | Sequence[str] = False,
) -> Any:
    """An `Encoder` or a `Decoder`, from a name on Hugging Face, a folder, or a GGUF file.

    A GGUF file on Hugging Face is "owner/repo/file.gguf", or "owner/repo:Q4_K_M" by the end of its name.

    `bits` is the size of a weight: 4 or 8 for integers, and 16 or 32 for floats. By default a quantized source stays
    as it is, and any other becomes 8. `revision` is a branch, a tag or a commit on Hugging Face.

    With `bits=4`, `calibrate` fits a decoder's weights to a list of texts, or with True to text that it writes itself.
    That takes minutes, so `save` the result.
    """
    if bits is not None and not (isinstance(bits, Integral) and bits in BITS):
        raise (ValueError if isinstance(bits, Integral) else TypeError)(f"bits is {bits!r}; it must be 4, 8, 16 or 32")
    if calibrate is not False:
        check_calibration(bits, calibrate)
        return load_calibrated(find(source, revision), os.fspath(source), calibrate, _show_progress)
    return load_from(find(source, revision), os.fspath(source), bits, announce=lambda tensor: None)


def load_from(source: Source, name: str, bits: int | None, announce: Callable[[str], None]) -> Model:
    """The model that messages call `name`. `announce` is called before each tensor is converted."""
    try:
        with _opened(source, name, bits, announce) as (files, weights):
            return _kind(files)(files, weights)
    finally:
        source.folder.check_unchanged()  # which would also be the cause of any other error


def check_calibration(bits: int | None, texts: object) -> None:
    if not (texts is True or (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts))):
        raise TypeError(f"calibrate is a {type(texts).__name__}; it must be True, False or a list of strings")
    if bits != 4:
        raise ValueError("calibration is for 4 bits; pass bits=4, or --bits 4")
    for text in () if texts is True else texts:
        check_text(text, "a text")


def load_calibrated(source: Source, name: str, texts: Any, announce: Callable[[str], None]) -> Decoder:
    """A plain load comes first, so that whatever is wrong with the model is found before the long work."""
    if (source.file or _saved_file(source.folder)) == saved.SAVED_FILE:
        raise ValueError(f"{name} is converted already; calibrate the model that it came from")
    plain = load_from(source, name, 8, lambda tensor: None)
    if not isinstance(plain, Decoder):
        raise ValueError(f"{name} is an encoder, and only decoders are calibrated")
    ids = calibration.own_texts(plain, announce) if texts is True else calibration.given_texts(plain, texts)
    try:
        with _opened(source, name, 8, lambda tensor: None) as (files, weights):
            weights.parts.update(plain._parts)
            del plain  # so that each matrix is freed as it is replaced
            return calibration.calibrate(files, weights, ids, announce)
    finally:
        source.folder.check_unchanged()


def _show_progress(step: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"tilewright: {step}", file=sys.stderr)


@contextmanager
def _opened(
    source: Source, name: str, bits: int | None, announce: Callable[[str], None]
) -> Iterator[tuple[Files, Weights]]:
    folder, file = source
    file = file or _saved_file(folder)
    path = folder.find(file) if file else None
    if path and file == saved.SAVED_FILE:
        files, weights = saved.from_contents(name, tw.load(path))
        if bits not in (None, weights.bits):
            raise ValueError(f"{name} was saved with {weights.bits} bits; for {bits}, load the model that it came from")
        yield files, weights
    elif path and (path.suffix.lower() == ".gguf" or is_gguf(path)):
        with needed("tilewright.models.gguf").open_gguf(path, name) as (files, tensors):
            yield files, Weights(name, tensors, bits, announce)
    elif file is None or (path and path.suffix in (".json", ".safetensors", *PICKLE_SUFFIXES)):
        checkpoint = TransformersFolder(folder, file)
        files = checkpoint.files
        is_encoder = _kind(files) is Encoder
        if is_encoder and files.text("modules.json") is None:
            folder.confirm_absent("modules.json")
        with ExitStack() as stack:
            weights = Weights(name, Deferred(lambda: checkpoint.open_tensors(stack)), bits, announce)
            yield files, weights
            files.config().account(unread.CONFIG)
            weights.account(unread.ENCODER_TENSORS if is_encoder else unread.DECODER_TENSORS)
    else:
        raise ValueError(f"{name} is not a model: that is a folder, a shard index, or a .safetensors or GGUF file")


def _saved_file(folder: Folder) -> str | None:
    """Nothing is ever saved beside a checkpoint, but a checkpoint may be written there later."""
    if not folder.find(saved.SAVED_FILE):
        return None
    if mark := next(filter(folder.find, saved.CHECKPOINT_MARKS), None):
        raise ValueError(
            f"{folder.name} holds two models, {saved.SAVED_FILE} and a checkpoint with {mark}; "
            "delete the one that is out of date, or name the .safetensors file to load"
        )
    return saved.SAVED_FILE


def _kind(files: Files) -> type[Model]:
    if files.text("config.json") is None:
        if files.text(lora.CONFIG_FILE) is not None:
            raise ValueError(f"{files.name} holds only an adapter; copy its files into the folder of its base model")
        raise ValueError(f"{files.name} is not a model: it has no config.json or {saved.SAVED_FILE}; {ONNX_ADVICE}")
    config = files.config()
    if "quantization_config" in config:
        raise config.error("it has a quantization_config, which is not supported; load the model's float weights")
    return Encoder if encoders.is_encoder(files) else Decoder
