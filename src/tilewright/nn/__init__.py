"""A transformer's operations. They take any floats, compute in float32, and give the same bits on every CPU."""

from tilewright.nn.activations import activate, gated
from tilewright.nn.attention import attention, cached_attention
from tilewright.nn.cache import Cache, Step, extending
from tilewright.nn.norms import layer_norm, normalize, rms_norm, softmax
from tilewright.nn.pooling import pool
from tilewright.nn.rotary import rotary, rotary_angles
from tilewright.nn.tables import embedding

__all__ = [
    "Cache",
    "Step",
    "activate",
    "attention",
    "cached_attention",
    "embedding",
    "extending",
    "gated",
    "layer_norm",
    "normalize",
    "pool",
    "rms_norm",
    "rotary",
    "rotary_angles",
    "softmax",
]
