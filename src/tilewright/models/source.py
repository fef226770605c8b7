"""From what the user names to a path on this machine."""

import errno
import os
import re
from pathlib import Path
from typing import Any

from tilewright.models import checkpoint, encoders
from tilewright.models.extra import needed
from tilewright.models.files import Files
from tilewright.models.saved import SAVED_FILE

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_SUFFIXES = (".gguf", ".json", ".safetensors", *checkpoint.PICKLE_SUFFIXES)
_WANTED = [*checkpoint.PATTERNS, SAVED_FILE, "*.json", "chat_template.jinja", "vocab.txt", "merges.txt"]
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*"]  # copies for other runtimes


def find(source: str | os.PathLike[str], revision: str | None) -> Path:
    """The file or folder of that name if there is one, and otherwise a Hugging Face model's folder in the cache."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source has type {type(source).__name__}; it must be a model's name or a path")
    if source == "":
        raise ValueError("source is empty; it must be a model's name or a path")
    path = Path(source).expanduser()
    if path.exists():
        if revision is not None:
            raise ValueError(f"revision is for a model on Hugging Face, and {source} is on this machine")
        return path
    if isinstance(source, str) and is_hub_name(source):
        folder = _download(source, revision)
        _check_whole(source, revision, folder)
        return folder
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(source))


def is_hub_name(text: str) -> bool:
    return bool(_HUB_NAME.fullmatch(text)) and not text.endswith(_FILE_SUFFIXES)


def _download(name: str, revision: str | None) -> Path:
    """With no network, the hub's client gives the copy that it downloaded before."""
    hub = needed("huggingface_hub")
    errors = needed("huggingface_hub.errors")
    files = {"allow_patterns": _WANTED, "ignore_patterns": _UNWANTED}
    try:
        return Path(hub.snapshot_download(name, revision=revision, tqdm_class=_patient_bar(), **files))
    except errors.RevisionNotFoundError:
        raise FileNotFoundError(f"{name} has no revision {revision!r} on Hugging Face") from None
    except errors.GatedRepoError:
        raise PermissionError(f"{name} is gated: accept its terms on Hugging Face, and run `hf auth login`") from None
    except errors.RepositoryNotFoundError:
        raise FileNotFoundError(f"{name} is neither a folder nor a model that you can see on Hugging Face") from None
    except Exception as error:  # the client lets its HTTP library's own errors through
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise OSError(f"{name} is not a folder or in the cache, and Hugging Face did not give it: {cause}") from error


def _check_whole(name: str, revision: str | None, folder: Path) -> None:
    """transformers leaves an encoder in the cache without its modules. Offline, that would pass for one with none."""
    listing = getattr(needed("huggingface_hub"), "get_cached_repo_tree", None)  # older clients keep no list of files
    is_encoder = Files.of_folder(folder, name).config().get("model_type", str, "") in encoders.FAMILIES
    if listing and is_encoder and not (folder / "modules.json").exists():
        try:
            listing(name, revision=revision)
        except needed("huggingface_hub.errors").CachedRepoTreeNotFoundError:
            raise OSError(
                f"{name} may be only partly in the cache, and Hugging Face cannot be asked; "
                f"load it once with a network, or take it as it is from {folder}"
            ) from None


def _patient_bar() -> type:
    """The hub's progress bar, shown only on a terminal and after a second, so that a cached model loads silently."""
    bar: Any = needed("huggingface_hub.utils").tqdm

    class Patient(bar):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 1, "disable": options.get("disable") or None})

    return Patient
