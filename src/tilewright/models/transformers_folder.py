"""Opening a folder that transformers or sentence-transformers saved: which of its files make the model."""

from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from tilewright import storage
from tilewright.models import lora
from tilewright.models.checkpoint import PICKLE_SUFFIXES, Checkpoint, Tensors
from tilewright.models.encoders.modules import WEIGHTED_MODULES, listed_modules
from tilewright.models.files import Files
from tilewright.models.folder import ONNX_ADVICE, Folder
from tilewright.models.unread import ALIASES

_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_OF_THE_WHOLE_MODEL = ("modules.json", "config_sentence_transformers.json")

_NO_PICKLES = (
    "Pickled weights, such as pytorch_model.bin, can run code and are never read; "
    "load them with transformers and call save_pretrained"
)


class TransformersFolder:
    """`files` shows the transformer's own files at the top, even if modules.json puts them in a folder of their own.

    `weights_file` is the checkpoint or the shard index, if the user named one.
    """

    def __init__(self, folder: Folder, weights_file: str | None) -> None:
        self._folder = folder
        self._weights_file = weights_file
        self._modules = listed_modules(Files.of_paths(folder.name, folder.find))
        self._root = PurePosixPath(self._modules[0].path if self._modules else "")
        self.files = Files.of_paths(folder.name, self._find)
        _resolve_aliases(self.files)

    def open_tensors(self, stack: ExitStack) -> Tensors:
        """Every header is checked now, so a cut shard is found at once."""
        has_adapter = self.files.text(lora.CONFIG_FILE) is not None
        adapter = lora.Lora(self.files.config(lora.CONFIG_FILE)) if has_adapter else None
        checkpoint = Checkpoint()
        for shard in self._shards():
            checkpoint.add(self._open(stack, shard))
        for module in self._modules:
            if module.kind in WEIGHTED_MODULES:
                checkpoint.add(self._open(stack, self._first_of(f"{module.path}/{_WHOLE}")), prefix=f"{module.path}.")
        if adapter is None:
            return checkpoint
        changes = Checkpoint()
        changes.add(self._open(stack, self._first_of(self._own(lora.WEIGHTS_FILE))))
        return lora.Adapted(checkpoint, changes, adapter)

    def _find(self, file: str) -> Path | None:
        return self._folder.find(file if file in _OF_THE_WHOLE_MODEL or "/" in file else self._own(file))

    def _own(self, file: str) -> str:
        return str(self._root / file)

    def _shards(self) -> list[str]:
        named = self.files.config().get("transformers_weights", str, None)
        main = self._weights_file or self._first_of(*map(self._own, [named] if named else [_WHOLE, _INDEX]))
        if not main.endswith(".json"):
            return [main]
        places = storage.read_index(self._folder.path / main)
        if places is None:
            raise ValueError(f"{self._folder.name}/{main} has no weight_map, so it is not a shard index")
        return sorted({place.relative_to(self._folder.path).as_posix() for place in places.values()})

    def _first_of(self, *files: str) -> str:
        for file in files:
            if file.endswith(PICKLE_SUFFIXES) or self._folder.find(file):  # a pickle is refused, and not fetched
                return file
        self._folder.confirm_absent(files[0])
        raise ValueError(f"{self._folder.name} has no {' or '.join(files)}. {_NO_PICKLES}; {ONNX_ADVICE}")

    def _open(self, stack: ExitStack, file: str) -> storage.Source:
        if file.endswith(PICKLE_SUFFIXES):
            raise ValueError(f"{self._folder.name}/{file} is a pickle. {_NO_PICKLES}")
        return stack.enter_context(storage.reading(self._folder.find(file) or self._folder.path / file))


def _resolve_aliases(files: Files) -> None:
    settings = files.json("config.json", dict)
    aliases = ALIASES.get(str(settings.get("model_type")), {})
    if renamed := {own: settings[alias] for alias, own in aliases.items() if alias in settings}:
        files.keep("config.json", settings | renamed)
