"""An adapter's own copy of a layer, such as a classifier in `modules_to_save`, holds floats like the rest of it.

PEFT makes it by copying the model's layer. A converted copy could not be trained, nor take the adapter's file.
"""

from typing import Any

from peft.utils.other import ModulesToSaveWrapper

from tilewright.torch.layer import PackedLayer, restore_floats
from tilewright.torch.libraries.methods import around


@around(ModulesToSaveWrapper, "update")
def _update(update: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
    update(wrapper, *args, **kwargs)
    for layer in wrapper.modules_to_save.modules():
        if isinstance(layer, PackedLayer):
            restore_floats(layer)
