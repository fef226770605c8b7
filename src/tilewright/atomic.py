"""Writing a file so that a failure loses nothing."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only if the block succeeds, and only once it is on the disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    old_mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    # The draft is as private as the old file, but never read-only, or Windows would refuse to delete it.
    draft_mode = 0o666 if old_mode is None else old_mode | stat.S_IWUSR
    draft = target.with_name(f".tilewright-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=draft_mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)  # Windows neither renames nor deletes an open file
        if old_mode is not None:
            with suppress(OSError):  # FAT, and many network and bucket mounts, have no modes to set
                target.chmod(old_mode)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # the draft's name would mean nothing
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
