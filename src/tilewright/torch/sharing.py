"""Which of a model's modules hold the same floats."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.torch.matrix import Format


class Sharing:
    """For a model some of whose layers are about to get `formats`."""

    def __init__(self, model: nn.Module, formats: Mapping[Any, Format]) -> None:
        self._uses: dict[int, set[object]] = defaultdict(set)
        self._tensors: dict[int, dict[int, Tensor]] = defaultdict(dict)
        for module in model.modules():
            for name, x in chain(module._parameters.items(), module._buffers.items()):
                if x is None or type(x) not in (Tensor, nn.Parameter) or x.layout is not torch.strided:
                    continue
                is_converted = name == "weight" and module in formats
                is_n_by_k = isinstance(module, nn.Linear | nn.Embedding)
                self._uses[x.data_ptr()].add((id(x), formats[module], is_n_by_k) if is_converted else None)
                self._tensors[x.data_ptr()][id(x)] = x

    def must_keep(self, weight: Tensor) -> bool:
        """Floats go only if all who hold them pack them alike."""
        return len(self._uses[weight.data_ptr()]) > 1 and weight.numel() > 0

    def aliases(self, weight: Tensor) -> list[Tensor]:
        """Other tensors over its memory, as `a.weight.data = b.weight.data` makes."""
        return [x for x in self._tensors[weight.data_ptr()].values() if x is not weight]
