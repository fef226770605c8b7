"""The kernel that quantizes rows, to the same codes and scales as `reference.quantize`."""

from functools import cache

from tilewright.dtypes import DType, f32
from tilewright.opencl.source.blocks import PRELUDE, STORAGE, kernel, lines, matrix, reader, scope, writer

GROUP = 128  # the values along K that share a scale, with `inputs="group"`
_WIDTH = 8

# OpenCL's own quotient may be 2.5 units off, which would move codes that lie near a tie. This one has 26 or
# 27 bits and a sticky one, so that the conversion rounds it as IEEE 754 would.
_LONG_DIVISION = """\
float divide(const float a, const float b) {
    const int a_bits = as_int(a), b_bits = as_int(b);
    const ulong top = (ulong)((a_bits & 0x7fffff) | 0x800000) << 26, bottom = (b_bits & 0x7fffff) | 0x800000;
    const uint quotient = (uint)(top / bottom) | (top % bottom != 0);
    return ldexp(convert_float_rte(quotient), (a_bits >> 23) - (b_bits >> 23) - 26);
}"""
_DIVISION = "float divide(const float a, const float b) { return a / b; }"


@cache
def quantize(dtype: DType, items: int, exact_division: bool) -> str:
    """Each work-group of `items` quantizes `length` values of a row of `x`, or what is left of its K.

    Codes are stored as floats, ready to multiply.
    """
    zeros = f"(float{_WIDTH})0.0f"
    along_row = f"for (int k = item * {_WIDTH}; k < count; k += {items * _WIDTH})"
    values = "read_x(x + k * x_at.column, x_at.column, count - k)"
    return lines(
        PRELUDE,
        _DIVISION if exact_division else _LONG_DIVISION,
        reader("x", dtype, _WIDTH),
        writer("codes", f32, _WIDTH),
        kernel(
            "quantize",
            (items, 1),
            [
                matrix("codes", "float *restrict"),
                matrix("scales", "float *restrict"),
                matrix("x", f"const {STORAGE[dtype]} *restrict"),
                "const int K, const int length",
            ],
            f"__local uint peaks[{items * _WIDTH}];",
            "const int item = get_local_id(0), group = get_group_id(0), m = get_global_id(1);",
            "const int first = group * length, count = min(length, K - first);",
            "x += locate(x_at, m, first);",
            "codes += locate(codes_at, m, first);",
            "// As integers, magnitudes keep their order and NaN is the largest.",
            f"uint{_WIDTH} lanes = 0;",
            scope(along_row, f"lanes = max(lanes, as_uint{_WIDTH}({values}) & 0x7fffffffu);"),
            f"vstore{_WIDTH}(lanes, item, peaks);",
            "barrier(CLK_LOCAL_MEM_FENCE);",
            "uint peak = 0;",
            f"for (int i = 0; i < {items * _WIDTH}; ++i) peak = max(peak, peaks[i]);",
            "const float absmax = as_float(peak);",
            "const bool finite = peak < 0x7f800000u, usable = finite && absmax >= 0x1p-120f;",
            "const float factor = usable ? divide(127.0f, absmax) : 0.0f;",
            "const float scale = usable ? divide(absmax, 127.0f) : finite ? 0.0f : NAN;",
            "if (item == 0) scales[locate(scales_at, m, group)] = scale;",
            scope(
                along_row,
                f"write_codes(usable ? round({values} * factor) : {zeros}, codes + k, 1, count - k);",
            ),
        ),
    )
