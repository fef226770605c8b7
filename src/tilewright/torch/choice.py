"""Which of a model's layers are converted, to what, and what the user should hear of the others."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import nn

from tilewright.conversion import TABLE, format_for, head_format
from tilewright.formats import Format
from tilewright.torch.layer import PackedLayer, kind_of
from tilewright.torch.operators import FLOATS
from tilewright.torch.sharing import identity, keeping_floats

Inputs: TypeAlias = Literal["auto", "rotated", "row", "group", "float"]

_NAMES_SHOWN = 4  # for each reason in a warning


class Request(NamedTuple):
    """The arguments of `quantize`."""

    inputs: Inputs
    bits: int
    embeddings: bool
    skip: tuple[str, ...]
    subclasses: tuple[type, ...]


def choose(model: nn.Module, request: Request) -> tuple[dict[Any, Format], list[Any], list[str]]:
    """The format of each layer that is to be converted, the tables that only a tie brings in, and a warning's lines."""
    names: dict[nn.Module, list[str]] = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        names[module].append(name)
    layers = [module for module in names if kind_of(type(module))]
    if not request.embeddings:
        layers = [layer for layer in layers if not isinstance(layer, nn.Embedding)]
    if not layers:
        return {}, [], ["the model has no nn.Linear or Conv1D layer"]
    skipped = {pattern: {module for module in names if _covers(pattern, names[module])} for pattern in request.skip}
    spared = _adapters(model).union(*skipped.values())

    chosen = [layer for layer in layers if layer not in spared]
    weights = {_weight_of(layer) for layer in chosen if not isinstance(layer, nn.Embedding)} - {id(None)}
    tied = [x for x in names if isinstance(x, nn.Embedding) and _weight_of(x) in weights and x not in spared]
    formats = _formats(model, request, [*chosen, *tied], names)
    implied = [x for x in tied if not request.embeddings or _obstacle(x, formats[x], request.subclasses)]
    subclasses = (*request.subclasses, *map(type, implied))  # whatever their own `forward` does with the weight
    reasons = {layer: _obstacle(layer, formats[layer], subclasses) for layer in formats}
    formats = {layer: formats[layer] for layer in formats if not reasons[layer] and not isinstance(layer, PackedLayer)}
    for layer in keeping_floats(model, formats):
        reasons[layer] = "a module that is not converted with it needs its floats"
        del formats[layer]

    left_alone = defaultdict(list)
    for layer, reason in reasons.items():
        left_alone[reason].append(repr(names[layer][0]) if names[layer][0] else "the model")
    remarks = [f"left {_listed(which)} alone: {reason}" for reason, which in left_alone.items() if reason]
    remarks += [f"skip={each!r} matches no linear layer" for each in skipped if skipped[each].isdisjoint(layers)]
    return formats, [table for table in implied if table in formats], remarks + _mostly_float(model, formats, spared)


def _formats(
    model: nn.Module, request: Request, layers: list[nn.Module], names: dict[nn.Module, list[str]]
) -> dict[Any, Format]:
    if request.inputs != "auto":
        return dict.fromkeys(layers, format_for(request.bits, request.inputs))
    heads = _output_heads(model, names) & names.keys()
    tables = [layer for layer in layers if isinstance(layer, nn.Embedding) and request.embeddings]
    special = {_weight_of(head): head_format(request.bits) for head in heads} | {_weight_of(x): TABLE for x in tables}
    return {layer: special.get(_weight_of(layer), format_for(request.bits)) for layer in layers}


def _weight_of(layer: nn.Module) -> Hashable:
    return identity(layer._parameters.get("weight"))


def _obstacle(layer: nn.Module, format: Format, subclasses: tuple[type, ...]) -> str | None:
    weight, kind = layer._parameters.get("weight"), kind_of(type(layer))
    if isinstance(layer, PackedLayer):
        return None if layer._mirror.format == format else "it is converted already, with other inputs or bits"
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "nn.MultiheadAttention reads its weight and never calls it"
    if getattr(layer.forward, "__func__", None) is not type(layer).forward:
        return "it has a forward of its own"
    if kind and type(layer).forward is not kind.forward and not isinstance(layer, subclasses):
        return f"it has a forward of its own; subclasses=[{type(layer).__name__}] converts it all the same"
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
    if isinstance(layer, nn.Embedding) and layer.max_norm is not None:
        return "with max_norm, it changes its weight as it runs"
    return None


def _adapters(model: nn.Module) -> set[nn.Module]:
    """The modules that PEFT has added. They are small, and an adapter's file must hold them as floats."""
    found: set[nn.Module] = set()
    for module in model.modules():
        is_peft_model = type(module).__module__ == "peft.peft_model"
        own = getattr(module, "adapter_layer_names", ()) if not is_peft_model else ["prompt_encoder"]
        for name, child in module.named_children():
            if name in own:
                found.update(child.modules())
    return found


def _output_heads(model: nn.Module, names: dict[nn.Module, list[str]]) -> set[Any]:
    """The layers that give a language model's logits, by Hugging Face's word, or else by the usual signs."""
    embeddings = [module for module in names if isinstance(module, nn.Embedding)]
    linears = [module for module in names if kind_of(type(module)) and not isinstance(module, nn.Embedding)]
    heads: set[Any] = {module for module in names if any(n.rpartition(".")[2] == "lm_head" for n in names[module])}
    for module in names:
        with suppress(AttributeError, NotImplementedError):
            heads.add(module.get_output_embeddings())  # type: ignore[operator]
    heads |= {getattr(head, "base_layer", None) for head in heads}  # where PEFT has wrapped it
    tables = set(map(_weight_of, embeddings))
    heads |= {layer for layer in linears if _weight_of(layer) in tables}
    vocabulary = max((embedding.num_embeddings for embedding in embeddings), default=-1)
    return heads | {last for last in linears[-1:] if getattr(last, "out_features", None) == vocabulary}


def _mostly_float(model: nn.Module, converted: Collection[nn.Module], spared: Collection[nn.Module]) -> list[str]:
    """Only weights that are multiplied count: not biases and norms, nor tables, of which a call reads a few rows."""
    total = 0
    floats: Counter[str] = Counter()
    for module in model.modules():
        if module in spared or isinstance(module, nn.Embedding | nn.EmbeddingBag):
            continue
        for x in module.parameters(recurse=False):
            if nn.parameter.is_lazy(x) or x.ndim < 2:
                continue
            total += x.numel()
            if module not in converted and not isinstance(module, PackedLayer):
                floats[f"{x.ndim}-D weights of {type(module).__name__}"] += x.numel()
    if 2 * floats.total() <= total:
        return []
    kinds = _listed([kind for kind, _ in floats.most_common()])
    share = floats.total() / total
    return [f"{share:.0%} of the model's weights stay float, as they are not those of plain linear layers: {kinds}"]


def _covers(pattern: str, names: list[str]) -> bool:
    """Whether `pattern` names a module, or one around it."""
    paths = (path for name in names for path in accumulate(name.split("."), "{}.{}".format))
    return any(path == pattern or fnmatchcase(path, pattern) for path in paths)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
