"""A transformer's operations."""

from tilewright.nn.attention import attention, cached_attention
from tilewright.nn.cache import Cache, Step, extending
from tilewright.nn.rotary import rotary, rotary_angles

__all__ = ["Cache", "Step", "attention", "cached_attention", "extending", "rotary", "rotary_angles"]
