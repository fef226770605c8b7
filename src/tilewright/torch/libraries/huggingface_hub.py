"""`save_pretrained` and `from_pretrained` for a converted model whose class has them from `PyTorchModelHubMixin`.

The mixin passes over missing keys, so the file holds decoys. The manifest is in the file's metadata.
"""

import json
from pathlib import Path
from typing import Any

from huggingface_hub.constants import SAFETENSORS_SINGLE_FILE
from huggingface_hub.hub_mixin import PyTorchModelHubMixin
from safetensors import safe_open
from safetensors.torch import save_model

from tilewright.torch import parts
from tilewright.torch.libraries import manifest
from tilewright.torch.libraries.methods import around

_KEY = "tilewright.manifest"


@around(PyTorchModelHubMixin, "_save_pretrained")
def _save(save: Any, model: Any, /, save_directory: Path) -> None:
    saved = getattr(model, "module", model)  # as the mixin does, for DataParallel
    if not (described := manifest.describe(saved)):
        save(model, save_directory)
        return
    with saved.register_state_dict_post_hook(lambda _, state, *__: parts.add_decoys(state)):
        save_model(saved, str(save_directory / SAFETENSORS_SINGLE_FILE), {_KEY: json.dumps(described)})


@around(PyTorchModelHubMixin, "_load_as_safetensor")
def _load(load: Any, cls: Any, /, model: Any, model_file: str, *args: Any, **kwargs: Any) -> Any:
    with safe_open(model_file, "pt") as file:
        metadata = file.metadata() or {}
    if _KEY in metadata:
        manifest.convert_as(model, metadata[_KEY])
    return load(cls, model, model_file, *args, **kwargs)
