"""`save_pretrained` and `from_pretrained` for converted models.

The folder has the keys of `state_dict()`, and a manifest as the config's `quantization_config`. transformers only
warns of missing keys and of a method that it does not know, but it refuses a `weight` of the wrong shape. So a decoy
lies beside each layer's codes, and stops a process without tilewright from running on random weights.
"""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.modeling_utils import PreTrainedModel
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilewright.formats import Format
from tilewright.torch import parts
from tilewright.torch.convert import Conversion, convert, prepare
from tilewright.torch.layer import empty_matrix, kind_of
from tilewright.torch.libraries import manifest
from tilewright.torch.libraries.methods import around
from tilewright.torch.weight import PackedWeight, as_parameter

METHOD = "tilewright"


@around(PreTrainedModel, "save_pretrained")
def _save(
    save: Any,
    model: Any,
    /,
    save_directory: Any,
    is_main_process: bool = True,
    state_dict: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """It replaces the class's method, since `quantize` may have been given only a part of the model."""
    saves_only_adapters = getattr(model, "_hf_peft_config_loaded", False)
    if saves_only_adapters or not (described := manifest.describe(model)):
        return save(model, save_directory, is_main_process, state_dict, *args, **kwargs)
    if getattr(model.config, "quantization_config", None):
        raise ValueError("this model has a quantization_config of its own, and a folder cannot hold two")
    state = dict(model.state_dict() if state_dict is None else state_dict)
    parts.add_decoys(state)
    kwargs["save_original_format"] = False  # which would rename, join and split codes as if they were floats
    model.config.quantization_config = {"quant_method": METHOD} | described
    try:
        return save(model, save_directory, is_main_process, state, *args, **kwargs)
    finally:
        del model.config.quantization_config  # other models may share this config


@around(PreTrainedModel, "from_pretrained")
def _load(load: Any, cls: Any, /, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
    """A bare `state_dict` has neither manifest nor decoys, and its layers would keep their random weights."""
    model, report = load(cls, *args, output_loading_info=True, **kwargs)
    unread = parts.prefixes(report["unexpected_keys"])
    if unread and any(key.rpartition(".")[2] == parts.FLOATS for key in report["missing_keys"]):
        raise ValueError(
            f"the checkpoint holds codes, such as those of {min(unread)}weight, but not how tilewright converted the "
            "model; build the model from its config, convert it as before, and call load_state_dict"
        )
    return (model, report) if output_loading_info else model


@register_quantization_config(METHOD)
class Config(QuantizationConfigMixin):
    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)


@register_quantizer(METHOD)
class Loader(HfQuantizer):
    """Reads the packed weights itself, one at a time, and hides them while transformers reads the rest."""

    requires_calibration = True  # transformers' word for a method that only loads what was quantized before
    is_trainable = False

    def is_serializable(self, *_: object, **__: object) -> bool:
        return True

    def update_device_map(self, device_map: Any) -> Any:
        devices = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if devices - {"cpu"}:
            raise ValueError(f"a model converted by tilewright runs only on the CPU, and device_map is {device_map}")
        return device_map and {"": "cpu"}

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        self._formats: dict[Any, Format] = {}
        self._undo = ExitStack()
        modules = dict(model.named_modules(remove_duplicate=False))
        weights: dict[str, Tensor] = {}
        entries = manifest.entries(self.quantization_config.to_dict())
        implied = {name for name, entry in entries.items() if entry.is_implied}
        with ExitStack() as stack, torch.device("cpu"):
            files = _open(kwargs.get("checkpoint_files"), stack)
            for name, (format, owner, is_implied) in entries.items():
                if (layer := _find(modules, name, model.base_model_prefix)) is None:
                    continue  # this class has another head than the one that was saved
                self._formats[layer], layer._is_implied = format, is_implied
                if owner is None:
                    continue
                if owner not in weights:
                    weights[owner] = _read_weight(files, owner, layer, format, owner in implied)
                layer.weight = weights[owner]
                self._undo.enter_context(layer.register_state_dict_post_hook(_hide_weight))
        ignored = model._keys_to_ignore_on_load_unexpected
        ours = [rf"^{re.escape(owner)}\.weight(_\w+)?$" for owner in weights]
        model._keys_to_ignore_on_load_unexpected = {*(ignored or ()), *ours}
        self._undo.callback(setattr, model, "_keys_to_ignore_on_load_unexpected", ignored)

    def postprocess_model(self, model: Any, **_: Any) -> Any:
        """Leaves the model as `quantize` would have: transformers forbids `half()` to one that it calls quantized."""
        self._undo.close()
        self.remove_quantization_config(model)
        conversions = prepare(model, {x: format for x, format in self._formats.items() if not _is_packed(x)})
        owners: dict[int, nn.Module] = {}
        # A head that was not saved may have been tied to a table that was.
        layers = [module for module in model.modules() if kind_of(type(module)) and _is_packed(module)]
        for layer in sorted(layers, key=lambda layer: not isinstance(layer, nn.Embedding)):
            matrix = layer.weight.matrix
            matrix.is_table |= isinstance(layer, nn.Embedding)
            is_tied = owners.setdefault(id(matrix), layer) is not layer and matrix.is_table
            conversions[layer] = Conversion(layer.weight, empty_matrix(layer, matrix.format), is_tied)
        convert(model, conversions)
        return model


def _is_packed(layer: nn.Module) -> bool:
    return isinstance(layer.weight, PackedWeight)


def _hide_weight(layer: nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    state.pop(prefix + "weight", None)


def _find(modules: dict[str, nn.Module], name: str, base: str) -> Any:
    """A model with a head has the base model's layers under a prefix, and either may load what the other saved."""
    for candidate in (name, f"{base}.{name}", name.removeprefix(f"{base}.")):
        if candidate in modules:
            return manifest.checked_layer(modules[candidate], name)
    return None


def _open(paths: Sequence[str] | None, stack: ExitStack) -> dict[str, Any]:
    """The file that holds each tensor."""
    if not paths:
        raise ValueError("a model converted by tilewright loads only from a folder, and needs transformers 5")
    files = [stack.enter_context(safe_open(path, "pt", backend="pread")) for path in paths]
    return {key: file for file in files for key in file.offset_keys()}


def _read_weight(files: dict[str, Any], name: str, layer: Any, format: Format, keeps_floats: bool) -> Tensor:
    keys = {part: f"{name}.{part}" for part in (parts.FLOATS, parts.SCALES, *parts.CODES)}
    state = {part: files[key].get_tensor(key) for part, key in keys.items() if key in files}
    if parts.is_decoy(state.get(parts.FLOATS)):
        del state[parts.FLOATS]
    matrix, shape = empty_matrix(layer, format), tuple(layer.weight.shape)
    try:
        matrix.load(state, shape)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}.weight cannot be loaded: {error}") from None
    if matrix.shape != shape:
        raise ValueError(f"{name}.weight has shape {matrix.shape} in the checkpoint, and {shape} in the model")
    if keeps_floats and parts.FLOATS in state:
        matrix.keep(state[parts.FLOATS])
    weight = as_parameter(matrix, layer.weight.dtype, layer.weight.requires_grad)
    weight._is_hf_initialized = True  # type: ignore[attr-defined]
    return weight
