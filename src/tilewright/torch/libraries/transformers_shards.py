"""`load_sharded_checkpoint` compares names of tensors, and a converted layer takes its weight under several."""

from typing import Any

from transformers import trainer_utils

from tilewright.torch.layer import PackedLayer
from tilewright.torch.libraries.methods import around_function
from tilewright.torch.parts import weight_key


@around_function(trainer_utils.load_sharded_checkpoint)
def _load(load: Any, /, model: Any, folder: Any, strict: bool = True, *args: Any, **kwargs: Any) -> Any:
    modules = model.named_modules(remove_duplicate=False)
    weights = {f"{name}.weight" for name, module in modules if isinstance(module, PackedLayer)}
    report = load(model, folder, strict and not weights, *args, **kwargs)
    given = weights.intersection(map(weight_key, report.unexpected_keys))
    missing, unexpected = ([key for key in keys if weight_key(key) not in given] for keys in report)
    tensors, absent = model.state_dict(keep_vars=True), set(map(weight_key, missing))
    loaded = {id(x) for key, x in tensors.items() if key not in absent}
    missing = [key for key in missing if id(tensors.get(key)) not in loaded]  # a tied bias is saved once
    if strict and (missing or unexpected):
        raise RuntimeError(f"cannot load {folder}. Missing key(s): {missing}. Unexpected key(s): {unexpected}.")
    return type(report)(missing, unexpected)
