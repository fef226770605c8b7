"""Putting a function of ours round a method of another library's class."""

from collections.abc import Callable
from functools import wraps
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
