"""The element types."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from tilewright.forks import import_late

if TYPE_CHECKING:
    import ml_dtypes  # noqa: F401  (so that PyInstaller finds it)

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. Each exists once, below, so identity is equality."""

    name: str
    kind: Literal["int", "uint", "float"]
    bits: int

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is bf16:
            import_late("ml_dtypes")  # which is slow, and registers the name with NumPy
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return self.name


boolean = DType("bool", "uint", 1)
i8, i16, i32, i64 = (DType(f"int{bits}", "int", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"uint{bits}", "uint", bits) for bits in (8, 16, 32, 64))
f16, f32, f64 = (DType(f"float{bits}", "float", bits) for bits in (16, 32, 64))
bf16 = DType("bfloat16", "float", 16)

FLOATS = (f32, f16, bf16)
BYTES = (i8, u8)
INTEGERS = (i8, i16, i32, i64, u8, u16, u32, u64)
SIGNED = {dtype.bits: dtype for dtype in (i8, i16, i32, i64)}
UNSIGNED = {dtype.bits: dtype for dtype in (u8, u16, u32, u64)}
NUMBERS = (*SIGNED.values(), *UNSIGNED.values(), *FLOATS, f64)

BY_NAME = {dtype.name: dtype for dtype in NUMBERS}


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    """Our record for a NumPy type of either byte order, if we have one."""
    return BY_NAME.get(dtype.type.__name__) or BY_NAME.get(dtype.name)  # `name` takes microseconds
