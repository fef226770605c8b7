"""The PyTorch drop-in: `tw.torch.quantize(model)`."""

from tilewright.torch.convert import quantize

__all__ = ["quantize"]
