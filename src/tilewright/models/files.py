"""`Files`: a model's small files, such as its config and its tokenizer. They are data, and never executed."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from tilewright.models.config import Config

_LARGEST_FILE = 2**27  # four times the largest tokenizers


class Files:
    """Remembers in `used` each file that was read, which is all that a saved model needs of them.

    `is_saved` marks the files of a saved model. It must answer as it did when it was saved, so no ledger applies to it.
    """

    def __init__(self, name: str, read: Callable[[str], bytes | None], *, is_saved: bool = False) -> None:
        self.name = name
        self.is_saved = is_saved
        self.used: dict[str, bytes] = {}
        self._read = read
        self._is_ours = False  # whether tilewright made these files
        self._configs: dict[str, Config] = {}

    @classmethod
    def of_paths(cls, name: str, find: Callable[[str], Path | None]) -> Self:
        def read(file: str) -> bytes | None:
            path = find(file)
            if path is None:
                return None
            if path.stat().st_size > _LARGEST_FILE:
                raise ValueError(f"{path} is larger than {_LARGEST_FILE // 2**20} MiB, which no file of its kind is")
            return path.read_bytes()

        return cls(name, read)

    @classmethod
    def of_mapping(cls, name: str, contents: Mapping[str, bytes], *, is_saved: bool = False) -> Self:
        files = cls(name, contents.get, is_saved=is_saved)
        files._is_ours = True
        return files

    def text(self, file: str) -> str | None:
        """The file's text, or None if there is no such file."""
        data = self.used.get(file) or self._read(file)
        if data is None:
            return None
        self.used[file] = data
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise self.error(file, f"it is not UTF-8 text ({error})") from None

    def json(self, file: str, kind: type[dict[str, Any]] | type[list[Any]]) -> Any:
        """The object or list in a file, which is empty if there is no such file."""
        text = self.text(file)
        try:
            value = kind() if text is None else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self.error(file, f"it is cut short or is not JSON ({error})") from None
        if not isinstance(value, kind):
            raise self.error(file, f"it must hold a JSON {'object' if kind is dict else 'list'}")
        return value

    def config(self, file: str = "config.json") -> Config:
        """One object for each file, so that it knows what all its readers asked for."""
        if file not in self._configs:
            self._configs[file] = Config(f"{self.name}/{file}", self.json(file, dict), is_saved=self.is_saved)
        return self._configs[file]

    def keep(self, file: str, outcome: dict[str, Any]) -> None:
        """Adds what was worked out from the other files, so that a later release need not read them the same way."""
        self.used[file] = json.dumps(outcome).encode()
        self._configs.pop(file, None)

    def kept(self, file: str) -> dict[str, Any]:
        """What `keep` was given before the model was saved, or what a GGUF file's reader made. Empty if nothing was."""
        return dict(self.json(file, dict)) if self._is_ours else {}

    def error(self, file: str, cause: str) -> ValueError:
        return ValueError(f"{self.name}/{file}: {cause}")
