"""How a command ends: whatever stops it, it unwinds, so that no draft is left, and says one line at most."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from tilewright.cli.output import printable

_STOPS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
_SELF_EXPLAINING = (ValueError, TypeError, RuntimeError, ImportError, MemoryError, OverflowError, OSError)


class _Stopped(BaseException):
    """Not a `KeyboardInterrupt`, which a conversation survives."""


def status_of(command: Callable[[], None]) -> int:
    _open_closed_streams()
    try:
        with _unwinding_on_signals():
            command()
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        return 141
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except _Stopped as stopped:
        [number] = stopped.args
        return _fail(f"stopped by {signal.Signals(number).name}", 128 + number)
    except Exception as error:
        return _fail(_cause(error), 1)
    finally:
        _drop_what_cannot_be_written()
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, _SELF_EXPLAINING) and str(error) else repr(error)


def _fail(cause: str, status: int) -> int:
    with suppress(OSError):
        print(f"tilewright: {printable(' '.join(cause.splitlines()))}", file=sys.stderr)
    return status


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    def stop(number: int, frame: FrameType | None) -> None:
        if not isinstance(sys.exception(), _Stopped):  # `timeout` sends two, and the second must not cut the cleanup
            raise _Stopped(number)

    fatal = [number for number in _STOPS if signal.getsignal(number) == signal.SIG_DFL]  # `nohup` ignores one
    try:
        for number in fatal:
            signal.signal(number, stop)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _open_closed_streams() -> None:
    """Else the next file to be opened would take a stream's descriptor, and get what libraries print."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _drop_what_cannot_be_written() -> None:
    """Python would try again at exit, and print that error too."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
