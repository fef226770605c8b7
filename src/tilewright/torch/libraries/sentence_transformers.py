"""Converted layers in a module that sentence-transformers saves by itself, such as `Dense`.

Its weights' file holds a `state_dict`, which a float module refuses. A manifest beside it says how to convert first.
"""

import json
from pathlib import Path
from typing import Any

from sentence_transformers.base.modules.module import Module

from tilewright.torch.libraries import manifest
from tilewright.torch.libraries.methods import around

MANIFEST = "tilewright.json"


@around(Module, "save_torch_weights")
def _save(save: Any, module: Any, /, output_path: str, *args: Any, **kwargs: Any) -> None:
    save(module, output_path, *args, **kwargs)
    path = Path(output_path, MANIFEST)
    if described := manifest.describe(module):
        path.write_text(json.dumps(described, indent=2))
    else:
        path.unlink(missing_ok=True)  # of a converted module that was saved here before


@around(Module, "load_torch_weights")
def _load(load: Any, cls: Any, /, model_name_or_path: str, *args: Any, model: Any = None, **place: Any) -> Any:
    if model is None:
        return load(cls, model_name_or_path, *args, **place)
    if path := cls.load_file_path(model_name_or_path, MANIFEST, *args, **place):
        manifest.convert_as(model, Path(path).read_bytes())
    return load(cls, model_name_or_path, *args, model=model, **place)
