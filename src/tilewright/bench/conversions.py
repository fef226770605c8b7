"""Models as the peers' own tools convert them, kept on disk between runs of the benchmark."""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from tilewright.isa import host


def converted(model: str, file: str, make: Callable[[Path], object]) -> Path:
    """The path of `file`. Only the first time, `make` writes it and any files beside it. A failure leaves nothing."""
    folder = user_cache_path("tilewright-peers", appauthor=False) / re.sub(r"[^\w.-]", "--", model) / file
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            make(draft / file)
            draft.rename(folder)
    return folder / file


def ctranslate2_model(model: str) -> str:
    """The folder of a model with int8 weights. Call this before CTranslate2 is imported."""
    if "avx512bw" in host.features():  # left alone, it stops at AVX2, which is slower
        os.environ.setdefault("CT2_FORCE_CPU_ISA", "AVX512")

    def convert(path: Path) -> None:
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(model).convert(str(path), quantization="int8")

    return str(converted(model, "ctranslate2", convert))
