"""Which of a model's modules hold the same floats."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.formats import Format


def identity(weight: Any) -> Hashable:
    """The same for parameters that are tied, be it only by `a.weight.data = b.weight.data`."""
    return (weight.data_ptr(), weight.shape, weight.stride(), weight.dtype) if _has_memory(weight) else id(weight)


def keeping_floats(model: nn.Module, formats: Mapping[Any, Format]) -> list[Any]:
    """Of the layers about to get `formats`, those whose floats another module holds and does not pack alike."""
    uses: dict[int, set[object]] = defaultdict(set)
    for module in model.modules():
        for name, x in chain(module._parameters.items(), module._buffers.items()):
            if x is not None and _has_memory(x):
                is_converted = name == "weight" and module in formats
                is_n_by_k = isinstance(module, nn.Linear | nn.Embedding)
                uses[x.data_ptr()].add((identity(x), formats[module], is_n_by_k) if is_converted else None)
    return [layer for layer in formats if len(uses[layer.weight.data_ptr()]) > 1]


def _has_memory(x: Any) -> bool:
    return type(x) in (Tensor, nn.Parameter) and x.layout is torch.strided and x.data_ptr() != 0
