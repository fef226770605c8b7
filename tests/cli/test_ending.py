"""Whatever stops a command, it says one line at most and leaves nothing behind."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it takes a shell, /dev/full and signals")


@pytest.fixture
def gemm_that(cli, monkeypatch):
    """Runs a command that does something in mid-work, while its draft is open."""

    def run(act):
        np.save("a.npy", np.ones((2, 2), np.float32))
        monkeypatch.setattr(tw, "quantize", lambda *args, **options: act())
        done = cli("gemm", "a.npy", "a.npy", "-o", "y.npy")
        assert os.listdir() == ["a.npy"]
        return done.status, done.failure

    return run


@pytest.mark.parametrize(
    ("error", "line"),
    [(OverflowError("too large"), "too large"), (KeyError("x"), "KeyError('x')"), (MemoryError(), "MemoryError()")],
)
def test_any_error_is_one_line(gemm_that, error, line):
    def fail():
        raise error

    assert gemm_that(fail) == (1, f"tilewright: {line}")


@on_linux
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_unwinds_and_a_second_one_lets_it(gemm_that, name):
    number, cleaned = signal.Signals[name], []

    def signal_twice():
        assert callable(signal.getsignal(number))  # or the tests would end here
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
            cleaned.append(True)

    before = signal.signal(number, signal.SIG_DFL)
    assert gemm_that(signal_twice) == (128 + number, f"tilewright: stopped by {name}")
    assert (cleaned, signal.signal(number, before)) == ([True], signal.SIG_DFL)


@on_linux
def test_under_nohup_a_hangup_is_still_ignored(gemm_that):
    def hang_up():
        signal.raise_signal(signal.SIGHUP)
        raise ValueError("went on")

    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert gemm_that(hang_up) == (1, "tilewright: went on")
    signal.signal(signal.SIGHUP, before)


@on_linux
@pytest.mark.parametrize(
    ("command", "status", "line"),
    [
        ("show", 141, ""),
        ("show '*.row.avx2' --json", 141, ""),
        ("--help", 0, ""),
        ("show nothing 2>&1", 1, ""),
        ("show >&- <&-", 0, ""),
        ("show '*.row.avx2' --json >/dev/full", 1, "tilewright: [Errno 28] No space left on device\n"),
    ],
)
def test_a_stream_that_is_closed_or_full(command, status, line):
    reader, writer = os.pipe()
    os.close(reader)
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with open(writer, "wb") as pipe:
        shell = ["sh", "-c", f'"$0" -m tilewright {command}', sys.executable]
        done = subprocess.run(shell, stdout=pipe, stderr=subprocess.PIPE, env=buffered, text=True)
    assert (done.returncode, done.stderr) == (status, line)
