"""`quantize`: which layers are converted, and how."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import accumulate, chain
from typing import Any, Literal, TypeVar, get_args

import torch
from torch import Tensor, nn

from tilewright.ops.factors import Inputs
from tilewright.torch.layer import PackedLayer, packed_class
from tilewright.torch.matrix import Matrix, Mode
from tilewright.torch.operators import FLOATS
from tilewright.torch.weight import as_parameter

Model = TypeVar("Model", bound=nn.Module)

_NAMES_SHOWN = 4  # for each reason in a warning


def quantize(model: Model, *, inputs: Inputs | Literal["auto"] = "auto", skip: Iterable[str] = ()) -> Model:
    """Give a model's `nn.Linear` and Hugging Face `Conv1D` layers int8 weights, in place, and return it.

    `inputs` is as in `tw.pack`. "auto" is "group", except that a language model's output head is packed as
    16-bit floats. `skip` holds names or glob patterns of modules to leave alone, with all that they contain.
    A warning names any other layer that is left alone, and the reason. After an error nothing has changed.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model has type {type(model).__name__}; it must be a torch.nn.Module")
    if not isinstance(inputs, str) or inputs not in ("auto", *get_args(Inputs)):
        kind = ValueError if isinstance(inputs, str) else TypeError
        raise kind(f'inputs is {inputs!r}; it must be "auto", "row", "group" or "float"')
    patterns = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if wrong := [pattern for pattern in patterns if not isinstance(pattern, str)]:
        raise TypeError(f"skip holds {wrong[0]!r}; it must hold names or glob patterns, such as '*.lm_head'")

    modes, remarks = _choose(model, inputs, patterns)
    if remarks:
        warnings.warn("\n  ".join(["tilewright.torch.quantize:", *remarks]), stacklevel=2)
    # All that can fail comes before the first change.
    for layer, (cls, mirror, weight) in _prepare(model, modes).items():
        layer.__class__ = cls
        layer._mirror, layer._tied, layer.weight = mirror, weight is layer.weight, weight
    for block in model.modules():
        if isinstance(block, nn.TransformerEncoderLayer) and any(map(modes.get, block.children())):
            block.activation_relu_or_gelu = 0  # turns off its fused float path, which never calls its layers
    return model


def _choose(
    model: nn.Module, inputs: Inputs | Literal["auto"], patterns: list[str]
) -> tuple[dict[Any, Mode], list[str]]:
    """The mode of each layer that is to be converted, and what the user should hear of the others."""
    names: dict[nn.Module, list[str]] = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if _kind(module):
            names[module].append(name)
    heads = _output_heads(model, names) if inputs == "auto" else set()
    modes: dict[Any, Mode] = {}
    left_alone, used = defaultdict(list), set()
    for layer, aliases in names.items():
        mode: Mode = "half" if layer in heads else "group" if inputs == "auto" else inputs
        if matching := {pattern for pattern in patterns for name in aliases if _covers(pattern, name)}:
            used |= matching
        elif isinstance(layer, PackedLayer):
            if layer._mirror.mode != mode:
                left_alone["it is converted already, with other inputs"].append(aliases[0])
        elif reason := _obstacle(layer):
            left_alone[reason].append(aliases[0])
        else:
            modes[layer] = mode
    remarks = [f"left {_listed(layers)} alone: {reason}" for reason, layers in left_alone.items()]
    remarks += [f"skip={pattern!r} matches no linear layer" for pattern in patterns if pattern not in used]
    return modes, remarks if names else ["the model has no nn.Linear or Conv1D layer"]


def _prepare(model: nn.Module, modes: dict[Any, Mode]) -> dict[Any, tuple[type[PackedLayer], Matrix, Tensor]]:
    """Each layer's new class, mirror and weight. Floats go only if all who hold them pack them alike."""
    uses: dict[int, set[object]] = defaultdict(set)
    for module in model.modules():
        for name, x in chain(module._parameters.items(), module._buffers.items()):
            if x is not None and type(x) in (Tensor, nn.Parameter) and x.layout is torch.strided:
                converted = name == "weight" and module in modes
                uses[x.data_ptr()].add((id(x), modes[module], _kind(module)) if converted else None)

    prepared, packed = {}, {}
    for layer, mode in modes.items():
        weight, k_first = layer.weight, not isinstance(layer, nn.Linear)
        mirror = Matrix(mode, k_first)
        if len(uses[weight.data_ptr()]) > 1 and weight.numel():
            mirror.mirror(weight)
        elif id(weight) not in packed:
            matrix = Matrix(mode, k_first, {"weight": weight})
            packed[id(weight)] = as_parameter(matrix, weight.dtype, weight.requires_grad)
        prepared[layer] = packed_class(layer.__class__), mirror, packed.get(id(weight), weight)
    return prepared


def _kind(module: nn.Module) -> type[nn.Module] | None:
    """`nn.Linear` or `Conv1D`. No model can hold the latter unless transformers is imported already."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    return next((kind for kind in (nn.Linear, conv1d) if isinstance(module, kind)), None)


def _obstacle(layer: nn.Module) -> str | None:
    weight, kind = layer._parameters.get("weight"), _kind(layer)
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "nn.MultiheadAttention reads its weight and never calls it"
    if kind and getattr(layer.forward, "__func__", None) is not kind.forward:
        return "it has a forward of its own"
    if weight is None or nn.utils.parametrize.is_parametrized(layer):
        return "its parameters are computed, as by pruning or a parametrization"
    if nn.parameter.is_lazy(weight):
        return "it is lazy, and has not run yet"
    if type(weight) is not nn.Parameter or weight.layout is not torch.strided or weight.ndim != 2:
        return "its weight is not a plain, dense matrix"
    if not weight.is_cpu:
        return f"it is on {weight.device}, not the CPU"
    if weight.dtype not in FLOATS:
        return f"it is {weight.dtype}, not float32, float16 or bfloat16"
    return None


def _output_heads(model: nn.Module, names: dict[Any, list[str]]) -> set[Any]:
    """The layers that give a language model's logits, by Hugging Face's word, or else by the usual signs."""
    heads = {layer for layer in names if any(name.rpartition(".")[2] == "lm_head" for name in names[layer])}
    for module in model.modules():
        with suppress(AttributeError, NotImplementedError):
            heads.add(module.get_output_embeddings())  # type: ignore[operator]
    embeddings = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    tables = {id(table) for embedding in embeddings for table in embedding.parameters()}
    heads |= {layer for layer in names if id(layer._parameters.get("weight")) in tables}
    vocabulary = max((embedding.num_embeddings for embedding in embeddings), default=-1)
    return heads | {last for last in list(names)[-1:] if getattr(last, "out_features", None) == vocabulary}


def _covers(pattern: str, name: str) -> bool:
    """Whether `pattern` names this module or one around it."""
    paths = accumulate(name.split("."), "{}.{}".format)
    return any(path == pattern or fnmatchcase(path, pattern) for path in paths)


def _listed(names: list[str]) -> str:
    shown = ", ".join(repr(name) if name else "the model" for name in names[:_NAMES_SHOWN])
    return shown + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
