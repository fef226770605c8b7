"""The packages of the `models` extra. Each is imported when first used, which keeps the start quick."""

import importlib
from typing import Any


def needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        advice = "install tilewright with its models extra, tilewright[models]"
        raise ModuleNotFoundError(f"{error.name} is not installed; {advice}", name=error.name) from None
