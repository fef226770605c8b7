"""`Repository`: a model on Hugging Face, as a folder in its client's cache that fills as files are looked for.

A load lists no repository, which many mirrors cannot do, unless it must find a GGUF file by its tag.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tilewright.models.extra import needed
from tilewright.models.folder import ONNX_ADVICE, Folder

_PATIENCE = 3  # seconds to wait for news of a model that is in the cache


class Repository(Folder):
    """All files come from one commit. That is asked of the first of the `marks` that the repository has."""

    def __init__(self, name: str, revision: str | None, marks: Sequence[str]) -> None:
        self._hub = needed("huggingface_hub")
        self._errors = needed("huggingface_hub.errors")
        self._revision = revision
        self.name = name
        snapshot = next(filter(None, map(self._cached_snapshot, marks)), None)
        try:
            snapshot = self._latest_snapshot(marks, snapshot)
            self._is_online = True
        except Exception as error:  # the client lets its HTTP library's own errors through
            if snapshot is None:
                raise self._explained(error, marks) from error
            self._is_online = False
        super().__init__(snapshot, name)

    def fetch(self, file: str) -> None:
        if self._is_known_absent(file):
            return
        if not self._is_online:
            if file in (self._cached_listing() or ()):
                raise self._partial(file)
            return
        try:
            self._hub.hf_hub_download(self.name, file, revision=self.path.name)
        except Exception as error:
            if _status(error) != 404:
                raise OSError(f"Hugging Face did not give {self.name}'s {file}: {_cause(error)}") from error
            with suppress(OSError):  # a cache may be read-only
                self._absence(file).parent.mkdir(parents=True, exist_ok=True)
                self._absence(file).touch()

    def confirm_absent(self, file: str) -> None:
        """Another library fetches only what it needs: transformers leaves an encoder without its pooling."""
        if not (self._is_online or self._is_known_absent(file) or self._cached_listing()):
            raise self._partial(file)

    def _latest_snapshot(self, marks: Sequence[str], cached: Path | None) -> Path:
        for mark in marks[:-1]:
            try:
                return self._snapshot_with(mark, cached)
            except self._errors.HfHubHTTPError as error:
                is_final = isinstance(error, self._errors.RepositoryNotFoundError | self._errors.RevisionNotFoundError)
                if is_final or _status(error) != 404:
                    raise
        return self._snapshot_with(marks[-1], cached)

    def _snapshot_with(self, file: str, cached: Path | None) -> Path:
        """A download would wait for a silent server as long as the environment says, so the commit is asked first."""
        url = self._hub.hf_hub_url(self.name, file, revision=self._revision)
        commit = self._hub.get_hf_file_metadata(url, **({"timeout": _PATIENCE} if cached else {})).commit_hash
        if cached and cached.name == commit:
            return cached
        return _snapshot(self._hub.hf_hub_download(self.name, file, revision=self._revision), file)

    def _cached_snapshot(self, file: str) -> Path | None:
        found = self._hub.try_to_load_from_cache(self.name, file, revision=self._revision)
        return _snapshot(found, file) if isinstance(found, str) else None

    def _cached_listing(self) -> set[str] | None:
        """A client that copied the whole repository may have kept a list of its files. Older ones never do."""
        if hasattr(self._hub, "get_cached_repo_tree"):
            with suppress(self._errors.CachedRepoTreeNotFoundError):
                return {entry.path for entry in self._hub.get_cached_repo_tree(self.name, revision=self._revision)}
        return None

    def _is_known_absent(self, file: str) -> bool:
        noted = self._hub.try_to_load_from_cache(self.name, file, revision=self.path.name)
        return noted is self._hub._CACHED_NO_EXIST or self._absence(file).exists()

    def _absence(self, file: str) -> Path:
        """The client notes an absent file only if the answer has the hub's own headers, so we keep notes beside its."""
        return self.path.parents[1] / ".no_exist" / self.path.name / ".tilewright" / file

    def _partial(self, file: str) -> OSError:
        return OSError(
            f"{self.name} may be only partly in the cache, and Hugging Face cannot be asked for its {file}; "
            f"load it once with a network, or take it as it is from {self.path}"
        )

    def _explained(self, error: Exception, marks: Sequence[str]) -> OSError:
        name = self.name
        if isinstance(error, self._errors.RevisionNotFoundError):
            return FileNotFoundError(f"{name} has no revision {self._revision!r} on Hugging Face")
        if isinstance(error, self._errors.GatedRepoError):
            return PermissionError(f"{name} is gated: accept its terms on Hugging Face, and run `hf auth login`")
        if isinstance(error, self._errors.RepositoryNotFoundError) or _status(error) == 404:
            wanted = f"{name}/{marks[0]} is neither a file" if len(marks) == 1 else f"{name} is neither a folder"
            has_other_files = len(marks) > 1 and not isinstance(error, self._errors.RepositoryNotFoundError)
            advice = f"; {ONNX_ADVICE}" * has_other_files
            at = f" at revision {self._revision!r}" if self._revision else ""  # a mirror's 404 may be about that
            return FileNotFoundError(f"{wanted} nor a model that you can see on Hugging Face{at}{advice}")
        return OSError(f"{name} is not a folder or in the cache, and Hugging Face did not give it: {_cause(error)}")


def gguf_with_tag(name: str, tag: str, revision: str | None) -> str:
    """The one GGUF file whose name ends in a tag such as Q4_K_M. Only if none is cached is the repository listed."""
    hub = needed("huggingface_hub")
    is_tagged = re.compile(rf"(?!(.*/)?mmproj)(.*[-._/])?{re.escape(tag)}\.gguf", re.IGNORECASE).fullmatch
    cache = needed("huggingface_hub.constants").HF_HUB_CACHE
    snapshots = Path(cache, f"models--{name.replace('/', '--')}", "snapshots")
    cached = {"/".join(path.relative_to(snapshots).parts[1:]) for path in snapshots.rglob("*.gguf")}
    files = {file for file in cached if isinstance(hub.try_to_load_from_cache(name, file, revision=revision), str)}
    if not any(map(is_tagged, files)):
        try:
            files = {file for file in hub.list_repo_files(name, revision=revision) if file.endswith(".gguf")}
        except Exception as error:
            raise OSError(f"Hugging Face did not list {name}, so name {name}/FILE.gguf: {_cause(error)}") from error
    if len(tagged := list(filter(is_tagged, files))) != 1:
        choices = ", ".join(sorted(tagged or files)) or "none"
        raise FileNotFoundError(f"{name} has {len(tagged)} GGUF files that end in {tag}; name one of these: {choices}")
    return tagged[0]


def _snapshot(path: str, file: str) -> Path:
    return Path(path).parents[file.count("/")]


def _status(error: BaseException) -> int | None:
    """The client wraps an answer that it does not know in an error of its own."""
    responses = [getattr(each, "response", None) for each in (error, error.__cause__)]
    return next((response.status_code for response in responses if response is not None), None)


def _cause(error: BaseException) -> str:
    return " ".join(str(error.__cause__ or error).split())[:300]
