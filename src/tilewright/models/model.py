"""`Model`: what encoders and decoders share."""

import os
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright.models import saved
from tilewright.models.files import Files
from tilewright.models.ids import as_ids
from tilewright.models.tokenizer import Tokenizer, check_text, read_tokenizer
from tilewright.models.weights import Weights


class Model:
    """A subclass reads all that it needs from `files` and `weights` in its constructor, which takes nothing else.

    What it read is then the whole model: saving and pickling keep just that, and run the constructor on it again.
    """

    def __init__(self, files: Files, weights: Weights) -> None:
        self._files = files
        self._parts = weights.parts
        self._requested_bits = weights.requested_bits
        self._found_tokenizer = read_tokenizer(files)

    @property
    def _bits(self) -> int:
        """Those that were asked for, or else the fewest that the source gave a product."""
        products = [part for part in self._parts.values() if isinstance(part, tw.Packed)]
        return self._requested_bits or min(product.bits for product in products if product.bits)

    @property
    def _tokenizer(self) -> Tokenizer:
        if self._found_tokenizer is None:
            raise ValueError(f"{self._files.name} has no tokenizer.json or vocab.txt, so it takes only ids")
        return self._found_tokenizer

    @property
    def nbytes(self) -> int:
        """The memory that its weights take."""
        return sum(part.nbytes for part in self._parts.values())

    def tokenize(self, text: str) -> list[int]:
        """The ids of a text, with the special tokens that the tokenizer adds. Nothing is cut."""
        return self._tokenizer.ids(check_text(text, "text"))

    def detokenize(self, ids: Any) -> str:
        """The text of a sequence of ids, without its special tokens."""
        return self._tokenizer.text(as_ids(ids, 2**31).tolist())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the whole model, as it was converted, to a folder that `load` reads on any CPU to the same bits."""
        saved.write(Path(folder).expanduser(), self._contents())

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self._files.name, "contents": self._contents()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, *saved.from_contents(state["name"], state["contents"]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._files.name}>"

    def _contents(self) -> dict[str, Any]:
        return saved.contents_of(self._files, self._parts, self._bits)
