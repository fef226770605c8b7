"""Work that neither a `fork` nor Ctrl-C may cut in two: compiling, linking and importing.

A forked child has no other threads, so it would find their locks held for good. An exception from a signal's handler
is lost if it falls in a finalizer, and llvmlite and importlib run finalizers as they work.
"""

import gc
import importlib
import logging  # noqa: F401  (its fork hook takes a lock that imports need; older hooks run after ours)
import os
import signal
import threading
from _thread import RLock, get_native_id  # gevent leaves these two as they are
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import FrameType, ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Those whose handlers raise: Ctrl-C, a service's shutdown, and a timeout.
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGALRM")]

# A thread holds a lock of its own while it works. One lock for all could deadlock with Python's import locks.
_working: dict[int, RLock] = {}
_forking = RLock()
_ancestors: list[None] = []  # as many as the forks that led to this process


def undivided(work: Callable[[], T]) -> T:
    """Calls `work`, so that a signal's handler, or another thread's `fork`, runs before it or after it."""

    def keep_forks_waiting() -> T:
        with _working.setdefault(get_native_id(), RLock()):
            with _forking:  # one that has begun goes first
                pass
            return work()

    return _with_signals_held(keep_forks_waiting)


@cache
def import_late(name: str) -> ModuleType:
    """For a module that is imported when first needed, and so perhaps while other threads run."""
    return undivided(partial(import_uncollected, name))


def import_uncollected(name: str) -> ModuleType:
    """What an import makes stays alive, and searching that for garbage again and again takes a fifth of its time."""
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        return importlib.import_module(name)
    finally:
        if was_collecting:
            if not gc.get_freeze_count():  # else the application has frozen objects, which must stay so
                gc.freeze()
                gc.unfreeze()  # all are now in the oldest generation, without a search
            gc.enable()


def was_forked() -> bool:
    """Whether this process is a forked child, which lacks the threads that other libraries may count on."""
    return bool(_ancestors)


class cached_property(Generic[T]):
    """Like that of `functools`, which on Python 3.11 holds a lock while it computes."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value


class LockPerProcess:
    """`with lock():` takes it. A forked child has its own, so what it guards must be whole at every moment."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        """A plain lock, since Ctrl-C can fall inside an `__enter__` that is written in Python."""
        generation = len(_ancestors)
        return self._locks.get(generation) or self._locks.setdefault(generation, threading.Lock())


def _with_signals_held(work: Callable[[], T]) -> T:
    """A signal that comes a second time is let through, so that work which hangs can still be ended."""
    handlers = {number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))}
    held: dict[int, FrameType | None] = {}
    is_working = True

    def hold(number: Any, frame: FrameType | None) -> None:
        if is_working and number not in held:
            held[number] = frame
        else:
            held.pop(number, None)
            handlers[number](number, frame)

    try:
        with suppress(ValueError):  # this is not the main thread, so no handler runs in it
            for number in handlers:
                signal.signal(number, hold)
        return work()
    finally:
        is_working = False
        with suppress(ValueError):
            for number, handler in handlers.items():
                if signal.getsignal(number) is hold:  # else a module that was imported has set its own
                    signal.signal(number, handler)
        while held:
            hold(*held.popitem())


def _held_by_another_thread() -> RLock | None:
    for lock in list(_working.values()):
        if not lock.acquire(blocking=False):
            return lock
        lock.release()
    return None


def _wait_for_other_threads() -> None:
    _forking.acquire()
    while lock := _held_by_another_thread():
        _forking.release()  # that thread's work may nest, or wait for a third thread's
        with lock:
            pass
        _forking.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=partial(_with_signals_held, _wait_for_other_threads))
    os.register_at_fork(after_in_parent=_forking.release, after_in_child=_forking.release)
    os.register_at_fork(after_in_child=_working.clear)
    os.register_at_fork(after_in_child=partial(_ancestors.append, None))
