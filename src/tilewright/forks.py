"""Work that a `fork` waits for. A child has no other threads, so it would find their locks held for good."""

import importlib
import logging  # noqa: F401  (its fork hook takes a lock that imports need; older hooks run after ours)
import os
from _thread import RLock, get_native_id  # gevent leaves these two as they are
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")

# A thread holds a lock of its own while it works. One lock for all could deadlock with Python's import locks.
_working: dict[int, RLock] = {}
_forking = RLock()


def undivided(work: Callable[[], T]) -> T:
    """Calls `work`, so that another thread's `fork` falls before it or after it."""
    with _working.setdefault(get_native_id(), RLock()):
        with _forking:  # one that has begun goes first
            pass
        return work()


@cache
def import_late(name: str) -> ModuleType:
    """For a module that is imported when first needed, and so perhaps while other threads run."""
    return undivided(partial(importlib.import_module, name))


def _held_by_another_thread() -> RLock | None:
    for lock in list(_working.values()):
        if not lock.acquire(blocking=False):
            return lock
        lock.release()
    return None


def _before_fork() -> None:
    _forking.acquire()
    while lock := _held_by_another_thread():
        _forking.release()  # that thread's work may nest, or wait for a third thread's
        with lock:
            pass
        _forking.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_forking.release, after_in_child=_forking.release)
    os.register_at_fork(after_in_child=_working.clear)
