"""The operations of neural networks. They take any floats, and compute in float32."""

from typing import TYPE_CHECKING, Any

from tilewright.forks import import_late
from tilewright.nn.activations import activate, gated
from tilewright.nn.attention import attention, cached_attention
from tilewright.nn.cache import Cache, Step, extending
from tilewright.nn.filters import Filter, pack_filter
from tilewright.nn.norms import layer_norm, normalize, rms_norm, softmax
from tilewright.nn.pooling import pool
from tilewright.nn.rotary import rotary, rotary_angles
from tilewright.nn.tables import embedding

# The operations on images are loaded when first named, so that a model of text starts sooner.
_HOMES = {
    **dict.fromkeys(("conv", "integer_conv"), "convolution"),
    **dict.fromkeys(("avg_pool", "max_pool"), "window_pooling"),
    "conv_transpose": "transposed",
    "resize": "resizing",
}

if TYPE_CHECKING:
    from tilewright.nn.convolution import conv, integer_conv
    from tilewright.nn.resizing import resize
    from tilewright.nn.transposed import conv_transpose
    from tilewright.nn.window_pooling import avg_pool, max_pool
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tilewright.nn' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_late(f"tilewright.nn.{_HOMES[name]}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Cache",
    "Filter",
    "Step",
    "activate",
    "attention",
    "avg_pool",
    "cached_attention",
    "conv",
    "conv_transpose",
    "embedding",
    "extending",
    "gated",
    "integer_conv",
    "layer_norm",
    "max_pool",
    "normalize",
    "pack_filter",
    "pool",
    "resize",
    "rms_norm",
    "rotary",
    "rotary_angles",
    "softmax",
]
