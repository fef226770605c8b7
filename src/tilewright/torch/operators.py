"""Our work as PyTorch operators, which autograd and `torch.compile` can see."""

from typing import Any

import torch
from torch import Tensor

from tilewright.torch.matrix import Matrix

FLOATS = (torch.float32, torch.float16, torch.bfloat16)

# torch.library.custom_op would do the same, but its first call imports the compiler, which takes seconds.
_library = torch.library.Library("tilewright", "DEF")
_library.define("linear(Tensor x, Tensor weight, Tensor? bias, Tensor? mirror, SymInt n) -> Tensor")
_library.define("embedding(Tensor ids, Tensor weight, SymInt k, ScalarType dtype) -> Tensor")
_library.define("values(Tensor handle, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.define("refuse_gradient(Tensor gradient, SymInt[] shape, ScalarType dtype) -> Tensor")
linear = torch.ops.tilewright.linear.default
embedding = torch.ops.tilewright.embedding.default
values = torch.ops.tilewright.values.default
_refuse_gradient = torch.ops.tilewright.refuse_gradient.default


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, mirror: Tensor | None, n: int) -> Tensor:
    """`weight` is a matrix's handle, or else floats, and then `mirror` is the handle of their packed copy."""
    return (Matrix.of(weight) if mirror is None else Matrix.of(mirror).mirror(weight)).multiply(x, bias)


def _refuse(*_: object) -> Tensor:
    raise RuntimeError(
        "no gradient flows through a layer converted by tilewright.torch.quantize; train the float model, "
        "or freeze this layer and all before it with requires_grad_(False)"
    )


class EagerLinear(torch.autograd.Function):
    """The `linear` operator for eager calls with gradients on, at a fraction of the dispatcher's cost."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, matrix: Matrix) -> Tensor:
        return matrix.multiply(x, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Tensor:
        return _refuse()


def _note_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.inputs = [(x.shape, x.dtype) if isinstance(x, Tensor) and x.requires_grad else None for x in inputs]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    # torch.compile traces this along with the forward pass, so the error has to wait inside an operator.
    return tuple(like and _refuse_gradient(gradient, *like) for like in ctx.inputs)


def _empty(like: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    return like.new_empty(shape, dtype=dtype)


_library.impl("linear", _linear, "CompositeExplicitAutograd")
_library.impl("embedding", lambda ids, handle, _, dtype: Matrix.of(handle).look_up(ids, dtype), "CPU")
_library.impl("values", lambda handle, _, dtype: Matrix.of(handle).values(dtype), "CPU")
_library.impl("refuse_gradient", _refuse, "CPU")
torch.library.register_fake(linear, lambda x, weight, bias, mirror, n: x.new_empty((*x.shape[:-1], n)))
torch.library.register_fake(embedding, lambda ids, weight, k, dtype: ids.new_empty((*ids.shape, k), dtype=dtype))
torch.library.register_fake(values, _empty)
torch.library.register_fake(_refuse_gradient, _empty)
torch.library.register_autograd(linear, _backward, setup_context=_note_inputs)
torch.library.register_autograd(embedding, _backward, setup_context=_note_inputs)
