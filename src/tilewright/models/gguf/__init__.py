"""Reading a GGUF file, llama.cpp's format, as if it were a folder of transformers: the same files, the same names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewright.models.config import Config
from tilewright.models.files import Files
from tilewright.models.gguf.header import read_header
from tilewright.models.gguf.settings import ledger, model_config
from tilewright.models.gguf.tensors import NAMES, GgufTensors
from tilewright.models.gguf.vocabulary import tokenizer_files

_FOLDED_ROTATION = "prism.hadamard.version"  # its tensors have the usual names and shapes, and other values


@contextmanager
def open_gguf(path: Path, name: str) -> Iterator[tuple[Files, GgufTensors]]:
    with path.open("rb") as file:
        try:
            header = read_header(file)
        except ValueError as error:
            raise ValueError(f"{name} is not a sound GGUF file: {error}") from None
        settings = Config(name, header.settings)
        architecture = settings.choice("general.architecture", NAMES)
        if settings.get("split.count", int, 1) > 1:
            raise settings.error("it is one part of a split model; join the parts with `llama-gguf-split --merge`")
        if _FOLDED_ROTATION in settings:
            raise settings.error(f"it has {_FOLDED_ROTATION}, and weights that were rotated so are not supported")

        tensors = GgufTensors(file, header, settings, architecture)
        contents = tokenizer_files(settings)
        contents["config.json"] = json.dumps(model_config(settings, architecture, tensors))
        settings.account(ledger(architecture))
        yield Files.of_mapping(name, {file: text.encode() for file, text in contents.items()}), tensors
        tensors.check_all_were_read()
