"""What makes `x @ w` reach us, whatever `x` is."""

from typing import Any

from tilewright.calls import Bindable
from tilewright.ops.products import matmul


class Operand(Bindable):
    """The base of `Quantized` and `Packed`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy then leaves `array @ self` to us

    def __matmul__(self, other: object) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: object) -> Any:
        return matmul(other, self)

    @classmethod
    def __torch_function__(cls, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return matmul(*args, **kwargs or {}) if func.__name__ in ("matmul", "__matmul__") else NotImplemented

    def __array__(self, *args: object, **kwargs: object) -> Any:
        way = "unpack()" if hasattr(self, "unpack") else "dequantize()"
        raise TypeError(f"a {type(self).__name__} is not an array; its {way} gives the values")
