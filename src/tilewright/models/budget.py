"""`Budget`: the time and the memory that one run of a chat template may use."""

import re
import time
from collections.abc import Callable, ItemsView, Sequence, ValuesView
from typing import Any

MAX_CHARACTERS = 2**25  # that it writes and builds together. The longest contexts hold an eighth of that.
MAX_SECONDS = 1  # of its own thread's time. Real templates take a tenth of that for a thousand messages.

_ITEM = 16  # the characters that an item of a list counts for
_MAX_INTEGER_BITS = 2**12
_COPIES = 8
_SMALL = 256  # characters: not worth comparing with what they came from

_FORMATS = ("%", "format", "format_map", "strftime_now", "_strftime_now")
_PADDING = ("center", "ljust", "rjust", "zfill", "batch", "slice", "round", "to_bytes")
_SPREADING = ("expandtabs", "translate", "wordwrap", "urlize", "pprint")  # they may add to every character


class Budget:
    def __init__(self) -> None:
        self._deadline = time.thread_time() + MAX_SECONDS / 2
        self._is_overdue = False
        self._characters = MAX_CHARACTERS

    def spend(self, characters: int) -> None:
        self._characters -= characters
        if self._characters < 0:
            raise MemoryError(f"it writes or builds more than {MAX_CHARACTERS} characters")
        if time.thread_time() > self._deadline:
            if self._is_overdue:
                raise TimeoutError(f"it runs for more than {MAX_SECONDS} s")
            # The time comes in two halves, since one pause of the garbage collector may be of any length.
            self._deadline, self._is_overdue = time.thread_time() + MAX_SECONDS / 2, True

    def run(self, name: str, operands: Sequence[Any], work: Callable[[], Any]) -> Any:
        """Pays for what an operation adds to its largest operand. What it copies costs less, as a text that is built
        up bit by bit is copied many times, and each copy is soon freed.
        """
        if (foreseen := _most_added(name, operands)) > self._characters:
            self.spend(foreseen)
        result = work()
        size = _size(result)
        copied = 0 if size < _SMALL else min(size, max(map(_size, operands), default=0))
        self.spend(size - copied + copied // _COPIES)
        return result


def _size(value: Any) -> int:
    """About the length of its text."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        value = value.items()
    if isinstance(value, list | tuple | ItemsView | ValuesView):
        return sum(map(_size, value)) + _ITEM * len(value)
    return 0


def _most_added(name: str, operands: Sequence[Any]) -> int:
    """A bound for the operations that could fill the memory in one step, and 0 for the others."""
    match name, operands:
        case "*" | "**", [int(left), int(right)]:
            if (left.bit_length() * right if name == "**" else (left * right).bit_length()) > _MAX_INTEGER_BITS:
                raise OverflowError("it makes a huge number")
        case ("*", [int(times), value]) | ("*", [value, int(times)]):
            return _size(value) * times
        case "replace", [text, old, new, *_]:
            return str(text).count(str(old)) * len(str(new))
        case "join", [left, right, *_]:  # a method has its separator first, and a filter has it last
            return _count(left) * _count(right) + _size(operands)
        case "join" | "sum", [items, *_]:
            return _size(items)
        case "indent", [text, *options]:
            return (str(text).count("\n") + 1) * _largest(options)
        case "tojson", [value, *options] if options:
            return _size(value) // _ITEM * _largest(options) * _depth(value)
        case _, [str(text), *values] if name in _FORMATS:
            widths = sum(int(digits[:20]) for digits in re.findall(r"[%:][^%{}\d]*(\d+)", text))
            is_nested = "*" in text or re.search(r":[^{}]*{", text)  # then a value is a width
            return widths + (text.count("%") + text.count("{")) * (_largest(values) if is_nested else _size(values))
        case _, [_, *options] if name in _PADDING:
            return _ITEM * _largest(options)
        case _, [value, *options] if name in _SPREADING:
            return _size(value) * max(_largest(options), _depth(value))
    return 0


def _count(value: Any) -> int:
    return len(value) if hasattr(value, "__len__") else 1


def _largest(values: Sequence[Any]) -> int:
    """The most characters that any of them may stand for, be it a width or a text."""

    def characters(value: Any) -> int:
        if isinstance(value, tuple):
            return _largest(value)
        return abs(value) if isinstance(value, int) else _size(value)

    return max(map(characters, values), default=0)


def _depth(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return 1 + max(map(_depth, items), default=0)
