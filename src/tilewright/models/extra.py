"""The packages of the `models` extra. Each is imported when first used, which keeps the start quick."""

from typing import TYPE_CHECKING, Any

from tilewright.forks import import_late

if TYPE_CHECKING:  # so that PyInstaller finds them
    import huggingface_hub  # noqa: F401
    import tokenizers  # noqa: F401

    from tilewright.models import gguf, sandbox, schemas  # noqa: F401


def needed(module: str, extra: str = "models") -> Any:
    try:
        return import_late(module)
    except ModuleNotFoundError as error:
        advice = f"install tilewright with its {extra} extra, tilewright[{extra}]"
        raise ModuleNotFoundError(f"{error.name} is not installed; {advice}", name=error.name) from None
