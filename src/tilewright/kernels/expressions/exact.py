"""Conversions, roundings and choices, with NumPy's bits. None needs an instruction that some CPU lacks."""

from tilewright.dtypes import SIGNED, DType, bf16, boolean, f16, f32, f64, i32, u32
from tilewright.ir import Value, clamp, maximum, minimum, select
from tilewright.ir.constants import limits
from tilewright.ir.floats import FRACTION_BITS


def convert(x: Value, dtype: DType) -> Value:
    """NumPy's `astype`. NumPy leaves a float that its integer cannot hold to the CPU: here it saturates, and NaN is 0.

    Integers narrower than int32 are cut from that, as NumPy's are on every CPU.
    """
    if dtype is bf16 and x.dtype.bits > 16 and not x.dtype.is_float:  # float16 ends before float32 has to round
        x = _to_odd_float64(x)
    if dtype in (f16, bf16) and x.dtype.bits > 16:
        x = _narrow_to_odd(x) if x.dtype is f64 else x.to(f32)
    elif x.dtype.is_float and not dtype.is_float and dtype is not boolean and dtype.bits < 32:
        x = x.to(i32)
    return x.to(dtype)


def _to_odd_float64(x: Value) -> Value:
    """Of an integer with more than 53 bits, the last 11 only make the one before them odd."""
    if x.dtype.bits == 64:
        is_exact = abs(x.to(f64)) < 2.0**53
        x = select(is_exact, x, (x | (x & 0x7FF) + 0x7FF) >> 11 << 11)
    return x.to(f64)


def _narrow_to_odd(x: Value) -> Value:
    """An inexact float32 gets an odd last bit, so it is never a tie when it is rounded again to fewer bits."""
    nearest = x.to(f32)
    size, exact_size = abs(nearest.to(f64)), abs(x)
    truncated = nearest.view(i32) - (size > exact_size).to(i32)
    return (truncated | (size != exact_size).to(i32)).view(f32)


def with_sign_of(magnitude: Value, x: Value) -> Value:
    integer = SIGNED[x.dtype.bits]
    return (abs(magnitude).view(integer) | x.view(integer) & 1 << x.dtype.bits - 1).view(x.dtype)


def rint(x: Value) -> Value:
    """To the nearest whole number, and ties to even."""
    whole_from = 2.0 ** FRACTION_BITS[x.dtype]
    return select(abs(x) < whole_from, with_sign_of(abs(x) + whole_from - whole_from, x), x)


def nearest_code(x: Value, zero: Value) -> Value:
    """`rint(x) + zero`, saturated to the type of `zero`, which has 8 or 16 bits. NaN gives the least."""
    (least, greatest), offset = limits(zero.dtype), zero.to(i32)
    low = (least - offset).to(f32)
    # Floats of this size are the whole numbers, in the order of their bits. Larger ones keep that order.
    whole = x.fn.const(f32, 1.5 * 2.0 ** FRACTION_BITS[f32])
    codes = (select(x > low, x, low) + whole).view(i32) - (whole.view(i32) - offset)
    # Each form is one that LLVM knows as a saturating conversion.
    return (clamp(codes, least, greatest) if least else minimum(codes.view(u32), greatest)).to(zero.dtype)


def floor(x: Value) -> Value:
    nearest = rint(x)
    return select(nearest > x, nearest - 1.0, nearest)


def ceil(x: Value) -> Value:
    return -floor(-x)


def trunc(x: Value) -> Value:
    return with_sign_of(floor(abs(x)), x)


def sign(x: Value) -> Value:
    signs = (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    return select(x != x, x, signs) if x.dtype.is_float else signs


def greater_of(x: Value, y: Value) -> Value:
    """NaN if either is. Of two zeros it is `y`."""
    return maximum(x, select(x != x, x, y))  # with the select outside, LLVM loses the instruction for a maximum


def lesser_of(x: Value, y: Value) -> Value:
    """NaN if either is. Of two zeros it is `y`."""
    return minimum(x, select(x != x, x, y))
