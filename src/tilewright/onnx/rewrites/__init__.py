"""Rewrites a net once, when it is loaded: into fewer steps, and then with packed weights.

They recognize what exporters spell out, so unlike a graph's passes they may change last bits.
"""

from tilewright.onnx.nets import Net
from tilewright.onnx.rewrites import activations, affine, attention, norms, padding, quantized
from tilewright.onnx.rewrites.folding import fold
from tilewright.onnx.rewrites.rules import apply_rules
from tilewright.onnx.rewrites.weights import Packer, layers_of

__all__ = ["Packer", "layers_of", "simplify"]


def simplify(net: Net) -> None:
    fold(net, spared={"DequantizeLinear"})  # its codes may yet meet an integer kernel
    apply_rules(net, quantized.RULES)
    fold(net)
    apply_rules(net, [*padding.RULES, *affine.RULES, *norms.RULES, *activations.RULES, *attention.RULES])
    fold(net)
