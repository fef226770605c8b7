"""A converted layer: the same object as before, whose class has gained `PackedLayer` as a first base."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from tilewright.torch.matrix import Matrix
from tilewright.torch.operators import FLOATS
from tilewright.torch.weight import PackedWeight, as_parameter, linear


class PackedLayer(nn.Module):
    """Its `weight` is a `PackedWeight`, unless another module shares the floats or the user assigns some.

    Floats then stay the truth, so that a tie holds, and the layer multiplies by `_mirror`, a packed copy.
    """

    weight: Tensor
    bias: Tensor | None
    _mirror: Matrix
    _tied: bool  # whether the floats were shared when the layer was converted
    _float_class: type

    def forward(self, input: Tensor) -> Tensor:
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
            weight = as_parameter(weight.matrix, moved.dtype, weight.requires_grad)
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
            destination.update({prefix + name: part for name, part in self.weight.matrix.state().items()})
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
        mirrored = not isinstance(self.weight, PackedWeight)
        try:
            state_dict = self._with_packed_weight(state_dict, prefix, assigns and not mirrored)
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{key} cannot be loaded: {error}")
            return
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self._mirror.forget()  # a tensor made in inference mode does not count its changes
        if self._tied and mirrored and not assigns and key in missing_keys:
            missing_keys.remove(key)  # the module that shares it answers for it

    def _with_packed_weight(self, state: dict[str, Any], prefix: str, floats_too: bool) -> dict[str, Any]:
        """`state` with codes and scales as one `weight`, which PyTorch can check and copy like any other."""
        names = ["weight_codes", "weight_scales"]
        if not all(prefix + name in state for name in names):
            if not (floats_too and prefix + "weight" in state):
                return state
            names = ["weight"]
        state = dict(state)
        parts = {name: state.pop(prefix + name) for name in names}
        for name, part in parts.items():
            if not isinstance(part, Tensor) or part.ndim != 2:
                raise ValueError(f"{name} must be a tensor with two axes")
        matrix = Matrix(self._mirror.mode, self._mirror.k_first, {n: x.cpu() for n, x in parts.items()})
        return state | {prefix + "weight": as_parameter(matrix, self.weight.dtype, self.weight.requires_grad)}

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return blank_layer, (self._float_class,), self.__getstate__()

    def __repr__(self) -> str:
        mode, shape = self._mirror.mode, self.weight.shape
        k, n = shape if self._mirror.k_first else shape[::-1]
        kind = "16-bit weights" if mode == "half" else f"int8 weights, inputs={mode!r}"
        return f"{type(self).__name__}(in_features={k}, out_features={n}, bias={self.bias is not None}, {kind})"


@cache
def packed_class(base: type) -> type[PackedLayer]:
    return type(f"Packed{base.__name__}", (PackedLayer, base), {"_float_class": base, "__module__": __name__})


def blank_layer(base: type) -> PackedLayer:
    """Pickles name this function, since they cannot name a class that is made on demand."""
    return object.__new__(packed_class(base))
