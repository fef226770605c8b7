"""What transformers, sentence-transformers, PEFT and huggingface_hub must learn about converted layers.

Each takes seconds to import, so a library is extended only once the program has imported it, before or after us.
"""

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A library's module, and ours that extends it when it is imported.
_EXTENSIONS = {
    "transformers.modeling_utils": "transformers",
    "transformers.trainer_utils": "transformers_shards",
    "sentence_transformers.base.modules.module": "sentence_transformers",
    "peft.utils.other": "peft",
    "huggingface_hub.hub_mixin": "huggingface_hub",
}


def extend_libraries() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in _EXTENSIONS:
        if sys.modules.get(name):
            _extend(name)


def _extend(name: str) -> None:
    try:
        importlib.import_module(f"{__name__}.{_EXTENSIONS[name]}")
    except (ImportError, AttributeError, KeyError) as error:  # which must not break the program's own import
        warnings.warn(
            f"tilewright.torch cannot extend this version of {_EXTENSIONS[name]}, so save a converted model "
            f"only through its state_dict: {error}",
            stacklevel=2,
        )


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _EXTENSIONS:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _ExtendingLoader(spec.loader)
        return spec


class _ExtendingLoader(Loader):
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _extend(module.__name__)
