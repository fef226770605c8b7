"""The packages of the `models` extra. Each is imported when first used, which keeps the start quick."""

from typing import Any

from tilewright.forks import import_late


def needed(module: str) -> Any:
    try:
        return import_late(module)
    except ModuleNotFoundError as error:
        advice = "install tilewright with its models extra, tilewright[models]"
        raise ModuleNotFoundError(f"{error.name} is not installed; {advice}", name=error.name) from None
