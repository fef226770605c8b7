"""Noticing writes to float weights of which a layer keeps a packed copy.

PyTorch counts the writes to a tensor in its `_version`, except for those through `.data` and those to a tensor
that was made in inference mode. `_count_writes` closes both gaps for one parameter. Nothing can count the writes of
NumPy or of another process, and to compare every value would cost more than the product, so a few are compared.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.calls import tensors

_SAMPLES = 8  # along each axis
_WATCHED = "_counts_writes_to_data"
_DATA: Any = Tensor.data


class Snapshot:
    """Enough of a weight's present state to tell later that it has changed. `aliases` lie over the same memory."""

    def __init__(self, weight: Tensor, aliases: Sequence[Tensor]) -> None:
        for each in (weight, *aliases):
            _count_writes(each)
        self._aliases = aliases
        self._stamps = [_stamp(each) for each in (weight, *aliases)]
        rows, columns = (max(1, size // _SAMPLES) for size in weight.shape)
        # The view also holds the memory, so that no other weight takes its address.
        self._samples = tensors.to_array(weight, "weight")[::rows, ::columns]
        self._sampled = self._samples.tobytes()

    def matches(self, weight: Tensor) -> bool:
        if [_stamp(each) for each in (weight, *self._aliases)] != self._stamps:
            return False  # the samples may lie in memory that has been given up
        return self._samples.tobytes() == self._sampled


def _count_writes(weight: Tensor) -> None:
    if type(weight) is not nn.Parameter:
        return
    if weight.is_inference():
        _leave_inference_mode(weight)
    setattr(weight, _WATCHED, True)
    # A subclass of Parameter would be narrower, but PyTorch treats those differently: `nn.Parameter(weight)` fails.
    nn.Parameter.data = _COUNTED_DATA  # type: ignore[assignment]


def _stamp(weight: Tensor) -> tuple[object, ...]:
    version = None if weight.is_inference() else weight._version
    return weight.data_ptr(), version, weight.dtype, weight.shape, weight.stride()


def _get_data(parameter: Tensor) -> Any:
    """`detach` gives what `.data` does, but shares the count of writes."""
    return parameter.detach() if _WATCHED in parameter.__dict__ else _DATA.__get__(parameter)


_COUNTED_DATA = property(_get_data, _DATA.__set__)


def _leave_inference_mode(weight: nn.Parameter) -> None:
    """Keeps the object, which its modules hold, and its memory."""
    with torch.inference_mode(False):
        memory = torch.empty(0, dtype=weight.dtype, device="cpu")
        memory.set_(weight.untyped_storage(), weight.storage_offset(), weight.shape, weight.stride())
        ordinary = nn.Parameter(memory, weight.requires_grad)
        ordinary.__dict__.update(weight.__dict__)
        with suppress(RuntimeError):  # a running operation or a compiled graph holds it
            torch.utils.swap_tensors(weight, ordinary)
