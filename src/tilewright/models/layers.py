"""The parts that architectures are built from."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.dtypes import Array

# Our name for each activation of config.json. There "gelu" is the form with erf, and the others have tanh.
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_fast": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclass(frozen=True)
class Linear:
    """A fully connected layer. `weight` is (inputs, outputs)."""

    weight: tw.Packed
    bias: Array | None

    def __call__(self, x: Any, **options: Any) -> Any:
        """The options are those of `tw.gemm`, such as `activation` and `residual`."""
        return tw.gemm(x, self.weight, self.bias, **options)
