"""Threads and instruction sets."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache

from tilewright.calls.checks import as_integer
from tilewright.isa import ISAS, Isa, host, runnable, runs_here
from tilewright.runtime import pool
from tilewright.runtime.queue import MAX_THREADS

__all__ = ["get_num_threads", "isas", "set_num_threads", "use_isa"]

forced_isa: ContextVar[Isa | None] = ContextVar("tilewright.isa", default=None)


def get_num_threads() -> int:
    """The most threads that one call may use, the caller's own among them."""
    return pool.get_limit()


def set_num_threads(n: int) -> None:
    """Set the most threads that one call may use, for the whole process. Results do not depend on it."""
    n = as_integer(n, "the number of threads")
    if not 1 <= n <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    pool.set_limit(n)


def isas() -> list[str]:
    """The names of the instruction sets that run on this CPU, best first."""
    return [isa.name for isa in runnable()]


def use_isa(name: str) -> AbstractContextManager[None]:
    """Force one of `isas()` inside a `with` block, for the calling thread or task only."""
    if not isinstance(name, str):
        raise TypeError(f"an instruction set is named by a string such as {isas()[0]!r}, not {type(name).__name__}")
    return forcing(_named(name, "the instruction set"))


@contextmanager
def forcing(isa: Isa) -> Iterator[None]:
    token = forced_isa.set(isa)
    try:
        yield
    finally:
        forced_isa.reset(token)


def current_isa() -> Isa:
    return forced_isa.get() or _default_isa()


@cache
def _default_isa() -> Isa:
    name = os.environ.get("TILEWRIGHT_ISA", "").strip()
    return _named(name, "TILEWRIGHT_ISA") if name else runnable()[0]


def _named(name: str, what: str) -> Isa:
    cause = "is unknown"
    for isa in ISAS:
        if isa.name == name:
            if runs_here(isa):  # the system is asked for no other set
                return isa
            lacking = ", ".join(feature for feature in isa.features if feature not in host.features())
            cause = f"cannot run on this CPU, which lacks {lacking}" if lacking else "is refused by the system"
    raise ValueError(f"{what} {name!r} {cause}; choose from {', '.join(isas())}")
