"""`Folder`: where a model's files lie."""

from pathlib import Path, PureWindowsPath

ONNX_ADVICE = "an ONNX model runs with tw.onnx.InferenceSession, from the path of its .onnx file"


class Folder:
    """It notes the state of each file that is looked for, since a trainer may be writing the next checkpoint there."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        self._states: dict[Path, tuple[int, ...] | None] = {}

    def find(self, file: str) -> Path | None:
        """The path of a file, if there is one. The name may come from the model, and must not lead out of it."""
        parts = PureWindowsPath(file)  # it knows both kinds of separator, and drives
        if parts.anchor or ".." in parts.parts:
            raise ValueError(f"{self.name} names the file {file!r}, which is outside that folder")
        path = self.path / file
        if not path.exists():
            self.fetch(file)
        if path.is_symlink() and not path.exists():
            raise ValueError(f"{path} is a link to a file that is gone; copy a cached model with `cp -rL`")
        self._states.setdefault(path, _state(path))
        return path if path.is_file() else None

    def fetch(self, file: str) -> None:
        """Brings a file to `path`, for a folder that is a copy of another."""

    def confirm_absent(self, file: str) -> None:
        """Refuses to go on if a file that was not found may exist all the same."""

    def check_unchanged(self) -> None:
        for path, state in self._states.items():
            if _state(path) != state:
                raise ValueError(f"{path} changed while the model was loading; load it again once it is written")


def _state(path: Path) -> tuple[int, ...] | None:
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
