"""A converted layer: the same object as before, whose class has gained `PackedLayer` as a first base."""

import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from tilewright.conversion import mode_of
from tilewright.formats import Format
from tilewright.torch import parts
from tilewright.torch.matrix import Matrix
from tilewright.torch.operators import FLOATS
from tilewright.torch.weight import PackedWeight, as_parameter, embedding, linear


class PackedLayer(nn.Module):
    """Its `weight` is a `PackedWeight`, unless the user assigns floats, or a stored model shares them with a table.

    Floats then stay the truth, so that a tie holds, and a linear layer multiplies by `_mirror`, a packed copy.
    """

    weight: Tensor
    bias: Tensor | None
    _mirror: Matrix
    _tied: bool  # whether another module answers for the weight in a `state_dict`
    _is_implied = False  # a table that was converted only because its head was
    _float_class: type
    _half_loaded: Mapping[str, Tensor] = {}  # codes that wait for their scales, or the reverse

    @property
    def _matrix(self) -> Matrix:
        return self.weight.matrix if isinstance(self.weight, PackedWeight) else self._mirror

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The class's own, in which the `PackedWeight` answers for itself."""
        if self._half_loaded:
            raise self._half_loaded_error()
        if isinstance(self.weight, PackedWeight) and not torch.compiler.is_compiling():
            self.weight.defers_transposes = not isinstance(self, nn.Embedding)
        return super().forward(*args, **kwargs)

    def _half_loaded_error(self) -> RuntimeError:
        has, lacks = ("scales", "codes") if parts.SCALES in self._half_loaded else ("codes", "scales")
        return RuntimeError(
            f"load_state_dict gave this {type(self).__name__} new {has} and not their {lacks}; load the rest of "
            "the checkpoint"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Behind `to`, `half`, `cuda` and the like. The packed values stay, and only their dtype changes."""
        weight = self.weight
        moved = fn(torch.empty(0, 0, dtype=weight.dtype, device="cpu"))
        if not moved.is_cpu:
            raise RuntimeError(
                f"a layer converted by tilewright.torch.quantize runs only on the CPU, and cannot move to "
                f"{moved.device}; move the float model instead (cpu() brings back any part that has moved)"
            )
        if moved.dtype not in (*FLOATS, torch.float64):
            raise TypeError(f"a layer converted by tilewright.torch.quantize holds floats, not {moved.dtype}")
        if not isinstance(weight, PackedWeight):
            return super()._apply(fn, recurse)  # type: ignore[no-any-return]
        if moved.dtype != weight.dtype:
            recast = as_parameter(weight.matrix, moved.dtype, weight.requires_grad)
            weight = weight.matrix.parameters.setdefault(moved.dtype, recast)  # one for all who share it
        self._parameters["weight"] = None
        try:
            return super()._apply(fn, recurse)  # type: ignore[no-any-return]
        finally:
            self._parameters["weight"] = weight  # type: ignore[assignment]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        earlier = list(destination.values()) if self._tied else []
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if keep_vars:  # the caller wants the parameters themselves
            return
        if isinstance(self.weight, PackedWeight):
            del destination[prefix + "weight"]
            matrix = self.weight.matrix
            if not any(x is part for part in matrix.last_state.values() for x in earlier):
                state = matrix.state()
                matrix.last_state.update(state)
                destination.update({prefix + name: part for name, part in state.items()})
        elif any(type(x) is Tensor and x.is_cpu and x.is_set_to(self.weight) for x in earlier):
            del destination[prefix + "weight"]  # safetensors refuses one tensor under two names

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key, assigns = prefix + "weight", local_metadata.get("assign_to_params_buffers", False)
        is_packed = isinstance(self.weight, PackedWeight)
        if is_packed and self._matrix.is_table:
            # Packing makes new memory anyway, and a new parameter would part the table from its head.
            assigns, local_metadata = False, local_metadata | {"assign_to_params_buffers": False}
        # A copy would round them to the layer's type, which need not be the one that it keeps.
        are_halves = getattr(state_dict.get(key), "dtype", None) in (torch.float16, torch.bfloat16)
        packs_floats = is_packed and (assigns or (are_halves and self._matrix.mode == "half"))
        try:
            state_dict = self._with_one_weight(state_dict, prefix, packs_floats=packs_floats)
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{key} cannot be loaded: {error}")
            return
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        floats = state_dict.get(key)
        if is_packed and isinstance(floats, Tensor) and type(floats) is not PackedWeight:
            self._matrix.floats = None  # a float model has its head too, and earlier releases stored only the table
            if self._is_implied and floats.shape == self.weight.shape:
                self._matrix.keep(floats.to("cpu", self.weight.dtype))
        if self._tied and not assigns and not self._half_loaded and key in missing_keys:
            missing_keys.remove(key)

    def _with_one_weight(self, state: dict[str, Any], prefix: str, packs_floats: bool) -> dict[str, Any]:
        """`state` with codes and scales as one `weight`, which PyTorch can check and copy like any other."""
        state, key = dict(state), prefix + "weight"
        if parts.is_decoy(state.get(key)):
            del state[key]
        given = {name: state.pop(prefix + name) for name in (*parts.CODES, parts.SCALES) if prefix + name in state}
        if given:
            given = self._completed(given)
        elif key in state:
            vars(self).pop("_half_loaded", None)
            given = {parts.FLOATS: state[key]} if packs_floats else {}
        if not given:
            return state
        matrix = self._mirror.empty_like()
        matrix.load(given, tuple(self.weight.shape))
        return state | {key: as_parameter(matrix, self.weight.dtype, self.weight.requires_grad)}

    def _completed(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        """Codes and scales, or nothing until both have come: a checkpoint's shards may part them."""
        has_codes = any(name in parts.CODES for name in given)
        waiting = {name: x for name, x in self._half_loaded.items() if not (has_codes and name in parts.CODES)}
        both = waiting | given
        if parts.SCALES in both and len(both) > 1:
            vars(self).pop("_half_loaded", None)
            return both
        self._half_loaded = deepcopy(both)  # the caller may reuse its memory
        return {}

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return blank_layer, (self._float_class,), self.__getstate__()

    def __repr__(self) -> str:
        name, shape, matrix = type(self).__name__, self.weight.shape, self._matrix
        weights = "16-bit weights" if matrix.mode == "half" else f"int{matrix.bits} weights"
        if isinstance(self, nn.Embedding):
            weights = "float weights" if matrix.floats is not None else weights
            return f"{name}({shape[0]}, {shape[1]}, {weights}{', rotated' if matrix.mode == 'rotated' else ''})"
        k, n = shape if self._mirror.k_first else shape[::-1]
        inputs = "" if matrix.mode == "half" else f", inputs={matrix.mode!r}"
        return f"{name}(in_features={k}, out_features={n}, bias={self.bias is not None}, {weights}{inputs})"


class _PlainLinear(PackedLayer):
    """For a class with the `forward` of `nn.Linear` or `Conv1D`."""

    def forward(self, input: Tensor) -> Tensor:
        if self._half_loaded:
            raise self._half_loaded_error()
        parameters, mirror = self._parameters, self._mirror
        weight: Any
        bias: Tensor | None
        try:
            weight, bias = parameters["weight"], parameters["bias"]  # as attributes, each takes a microsecond
        except KeyError:  # pruning has made one of them a plain attribute
            weight, bias = self.weight, self.bias
        if type(weight) is not PackedWeight:
            return linear(input, weight, bias, mirror)
        if weight.k_first != mirror.k_first:  # taken from a layer of the other kind
            return linear(input, weight.clone(), bias, mirror)
        return linear(input, weight, bias)


class _PlainEmbedding(PackedLayer):
    """For a class with the `forward` of `nn.Embedding`."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if type(weight) is PackedWeight and not (weight.k_first or self._half_loaded or self.max_norm is not None):
            return embedding(input, weight)
        rows: Tensor = super().forward(input)
        return rows


def kind_of(cls: type) -> type[nn.Module] | None:
    """`nn.Linear`, `nn.Embedding` or `Conv1D`. No model can hold the last unless transformers is imported already."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    return next((kind for kind in (nn.Linear, nn.Embedding, conv1d) if issubclass(cls, kind)), None)


def empty_matrix(layer: nn.Module, format: Format) -> Matrix:
    matrix = Matrix(mode_of(format), k_first=not isinstance(layer, nn.Linear | nn.Embedding), bits=format.bits)
    matrix.is_table = isinstance(layer, nn.Embedding)
    return matrix


def restore_floats(layer: PackedLayer) -> None:
    """Make it an unconverted layer again, with the values that its codes stand for."""
    if isinstance(layer.weight, PackedWeight):
        layer.weight = nn.Parameter(layer.weight.detach().clone(), layer.weight.requires_grad)
    del layer._mirror, layer._tied
    layer.__class__ = layer._float_class


@cache
def packed_class(base: Any) -> type[PackedLayer]:
    kind = kind_of(base)
    packed = PackedLayer
    if kind and base.forward is kind.forward:
        packed = _PlainEmbedding if kind is nn.Embedding else _PlainLinear
    return type(f"Packed{base.__name__}", (packed, base), {"_float_class": base, "__module__": __name__})


def blank_layer(base: Any) -> PackedLayer:
    """Pickles name this function, since they cannot name a class that is made on demand."""
    return object.__new__(packed_class(base))
