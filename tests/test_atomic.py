"""Saving over a file, on file systems that have rules of their own."""

import errno
import os
import stat

import pytest

from tilewright.atomic import atomic_file


def save(path, data):
    with atomic_file(path) as file:
        file.write(data)


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "old", b"old")
    return tmp_path / "old"


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_a_mount_that_refuses_chmod(path, monkeypatch, code):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "chmod", refuse)
    save(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_read_only_file_stays_so_and_leaves_no_draft(path):
    path.chmod(0o444)
    try:
        save(path, b"new")
    except PermissionError as error:  # Windows refuses, though Wine may not
        assert (os.name, error.filename, path.read_bytes()) == ("nt", str(path), b"old")
    else:
        assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o444


@pytest.mark.skipif(os.name == "nt", reason="its modes say only whether a file is read-only")
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_the_draft_is_no_more_open_than_the_old_file(path, mode):
    path.chmod(mode)
    with atomic_file(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) & ~mode == 0
    assert stat.S_IMODE(path.stat().st_mode) == mode
