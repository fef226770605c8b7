"""Putting a function of ours round a method or a function of another library."""

from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType
from typing import Any


def around(cls: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the method's place. It is given the old method, and then the call's arguments."""
    method = vars(cls)[name]
    is_classmethod = isinstance(method, classmethod)
    original = method.__func__ if is_classmethod else method

    def install(function: Callable[..., Any]) -> None:
        @wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        setattr(cls, name, classmethod(replacement) if is_classmethod else replacement)

    return install


def around_function(theirs: Any) -> Callable[[Callable[..., Any]], None]:
    """As `around`. The function is changed in place, since a program may have imported it by name before us."""

    def relay(*args: Any, _ours: Any, **kwargs: Any) -> Any:
        return _ours(*args, **kwargs)

    def install(ours: Callable[..., Any]) -> None:
        theirs.__wrapped__ = FunctionType(theirs.__code__, theirs.__globals__, None, theirs.__defaults__)
        theirs.__code__, theirs.__kwdefaults__ = relay.__code__, {"_ours": partial(ours, theirs.__wrapped__)}

    return install
