"""The public functions, in families. What a family lists in its `__all__` becomes a name of `tilewright`."""

from typing import TYPE_CHECKING

from tilewright.calls import control
from tilewright.calls.control import *
from tilewright.ops import packed, power, products, quantized, quantizer, reductions, zero_points
from tilewright.ops.packed import *
from tilewright.ops.power import *
from tilewright.ops.products import *
from tilewright.ops.quantized import *
from tilewright.ops.quantizer import *
from tilewright.ops.reductions import *
from tilewright.ops.zero_points import *

if not TYPE_CHECKING:  # a type checker cannot work this list out, and follows the imports instead
    _FAMILIES = (control, packed, power, products, quantized, quantizer, reductions, zero_points)
    __all__ = [name for family in _FAMILIES for name in family.__all__]
