"""The packages of the `models` extra. Each is imported when first used, which keeps the start quick."""

from typing import TYPE_CHECKING, Any

from tilewright.forks import import_late

if TYPE_CHECKING:  # so that PyInstaller finds them
    import huggingface_hub  # noqa: F401
    import tokenizers  # noqa: F401

    from tilewright.models import gguf, sandbox  # noqa: F401


def needed(module: str) -> Any:
    try:
        return import_late(module)
    except ModuleNotFoundError as error:
        advice = "install tilewright with its models extra, tilewright[models]"
        raise ModuleNotFoundError(f"{error.name} is not installed; {advice}", name=error.name) from None
