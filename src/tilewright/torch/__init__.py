"""The PyTorch drop-in: `tw.torch.quantize(model)`."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("tilewright.torch needs PyTorch: pip install torch", name="torch")

from tilewright.torch.convert import quantize
from tilewright.torch.libraries import extend_libraries

__all__ = ["quantize"]

extend_libraries()
