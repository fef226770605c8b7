"""Finds a generator that uses a Python name as if it were a variable of the generated code.

The body of `with fn.loop(...)` runs once, while code is generated. So `total = total + p[i]` there would add to the
first `total` on every iteration, and `x = y` under `with fn.when(...)` would hold whether the condition does or not. No
operator sees an assignment, so the generator's locals are compared before and after each block.
"""

import dis
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cache
from numbers import Real
from types import CodeType, FrameType

from tilewright.ir.memory import Pointer
from tilewright.ir.values import Value

# One instruction may name two locals, as in STORE_FAST_LOAD_FAST and LOAD_FAST_BORROW_LOAD_FAST_BORROW.
# A comprehension saves a name without using it. So does a closure, with a LOAD_FAST from Python 3.13.
_ACCESSES = re.compile(r"(LOAD|STORE)_(FAST(?!_AND_CLEAR)|DEREF|NAME)")


class Bindings:
    """The locals of the code that is opening a block."""

    def __init__(self) -> None:
        self._frames = [(frame, frame.f_lasti, dict(frame.f_locals)) for frame in _opening_frames()]

    def check(self, *, repeats: bool) -> None:
        """Raise if the block, which has just ended, assigned to a name whose value is still wanted."""
        for frame, start, before in self._frames:
            after = frame.f_locals
            for name, old in before.items():
                new = after.get(name, old)
                if new is old or not _is_assignment(old, new):
                    continue
                if repeats and _is_read_next(frame.f_code, start, name):
                    raise TypeError(
                        f"`{name}` would not carry from one iteration of this loop to the next: make it a Var"
                    )
                if _is_usable(new) and _is_read_next(frame.f_code, frame.f_lasti, name):
                    raise TypeError(f"`{name}` would change even where this block does not run: make it a Var")


def _opening_frames() -> Iterator[FrameType]:
    """Our caller's callers, up to the first plain function: blocks are handed on by `yield`."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module != "contextlib" and not module.startswith("tilewright.ir."):
            yield frame
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                return
        frame = frame.f_back


def _is_assignment(old: object, new: object) -> bool:
    """Whether a run-time value has replaced another or a number, or a number has replaced one."""
    if isinstance(old, Pointer) and isinstance(new, Pointer) and old.is_view_of(new):
        return False
    return _is_usable(old) and isinstance(new, Value | Pointer | Real) and not (_is_number(old) and _is_number(new))


def _is_number(thing: object) -> bool:
    return isinstance(thing, Real)


def _is_usable(thing: object) -> bool:
    return thing.is_in_scope if isinstance(thing, Value | Pointer) else _is_number(thing)


@cache
def _is_read_next(code: CodeType, offset: int, name: str) -> bool:
    """Whether the first mention of a local after `offset` reads it."""
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset:
            names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            for (access, place), accessed in zip(_ACCESSES.findall(instruction.opname), names, strict=False):
                is_capture = place == "FAST" and name in code.co_cellvars + code.co_freevars
                if accessed == name and not is_capture:
                    return bool(access == "LOAD")
    return False
