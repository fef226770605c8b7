"""Machine code on disk. The cache is disposable: whatever goes wrong with it costs a compile, no more."""

import contextlib
import hashlib
import os
import warnings
from functools import cache
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def directory() -> Path | None:
    """Where compiled kernels are kept, or None, with one warning, if there is no safe place."""
    try:
        chosen = os.environ.get("TILEWRIGHT_CACHE_DIR")
        path = Path(chosen or platformdirs.user_cache_dir("tilewright", appauthor=False)).expanduser().absolute()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            raise PermissionError(f"other users can write to {path}, and we would run what they put there")
    except (OSError, RuntimeError) as error:
        advice = "Set TILEWRIGHT_CACHE_DIR to a directory that only you can write"
        warnings.warn(f"tilewright will compile its kernels on every start: {error}. {advice}.", stacklevel=1)
        return None
    return path


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The entry, if it is there and whole. A damaged object would crash LLVM."""
    if (folder := directory()) is None:
        return None
    try:
        entry = (folder / key).read_bytes()
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    if (folder := directory()) is None:
        return
    draft = folder / f"{key}-{os.urandom(8).hex()}.tmp"  # `tempfile` retries for hours where Windows denies access
    with contextlib.suppress(OSError):
        try:
            draft.write_bytes(_checksum(key, code) + code)
            draft.replace(folder / key)
        finally:
            draft.unlink(missing_ok=True)
