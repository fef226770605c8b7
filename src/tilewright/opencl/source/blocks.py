"""The parts that kernels are made of: addressing, and blocks of 1 to 16 rows held in float vectors.

Row `i` of the block `name` is the variable `name{i}`. A width is 1, for a scalar, or one of OpenCL's.
"""

from collections.abc import Iterable, Sequence
from textwrap import indent

from tilewright.dtypes import DType, bf16, f16, f32, i8

# `half` is only ever pointed to, which needs no cl_khr_fp16.
STORAGE = {f32: "float", f16: "half", bf16: "ushort", i8: "char"}

# The host's side of `Place` is `View.place`. An axis has two levels, which is enough for rows in padded
# planes, for two axes of batches, and for a cycled batch (`outer` is 0).
PRELUDE = """\
#pragma OPENCL FP_CONTRACT OFF
typedef struct { long period, inner, outer; } Axis;
typedef struct { long offset; Axis batch, row; long column; } Place;

long along(const Axis axis, const uint i) {
    if (i < axis.period) return i * axis.inner;
    const uint periods = i / (uint)axis.period;
    return periods * axis.outer + (i - periods * axis.period) * axis.inner;
}

long locate(const Place at, const int row, const int column) {
    return at.offset + along(at.batch, get_global_id(2)) + along(at.row, row) + column * at.column;
}
"""


def lines(*parts: str | Iterable[str]) -> str:
    return "\n".join(text for part in parts if (text := part if isinstance(part, str) else lines(*part)))


def scope(head: str, *body: str | Iterable[str]) -> str:
    return f"{head} {{\n{indent(lines(*body), '    ')}\n}}"


def kernel(name: str, work_group: tuple[int, int], arguments: Sequence[str], *body: str | Iterable[str]) -> str:
    required = f"__attribute__((reqd_work_group_size({work_group[0]}, {work_group[1]}, 1)))"
    return scope(f"__kernel {required}\nvoid {name}(\n    " + ",\n    ".join(arguments) + ")", *body)


def matrix(name: str, pointer: str) -> str:
    """The two arguments by which a kernel takes a batch of matrices."""
    return f"__global {pointer} {name}, const Place {name}_at"


def vector(scalar: str, width: int) -> str:
    return scalar if width == 1 else f"{scalar}{width}"


def lane(row: str, index: int, width: int) -> str:
    return row if width == 1 else f"{row}.s{index:x}"


def _load(dtype: DType, width: int, pointer: str) -> str:
    if dtype is f16:
        return f"{vector('vload_half', width)}(0, {pointer})"
    stored = f"*({pointer})" if width == 1 else f"vload{width}(0, {pointer})"
    if dtype is bf16:
        return f"as_{vector('float', width)}(convert_{vector('uint', width)}({stored}) << 16)"
    return stored if dtype is f32 else f"convert_{vector('float', width)}({stored})"


def _store(dtype: DType, width: int, value: str, pointer: str) -> str:
    if dtype is f16:
        return f"{vector('vstore_half', width)}_rte({value}, 0, {pointer});"
    if dtype is bf16:
        bits = f"as_{vector('uint', width)}({value})"
        nearest_even = f"({bits} + 0x7fffu + ({bits} >> 16 & 1u)) >> 16"
        value = f"convert_{vector('ushort', width)}(isnan({value}) ? {bits} >> 16 | 0x40u : {nearest_even})"
    return f"*({pointer}) = {value};" if width == 1 else f"vstore{width}({value}, 0, {pointer});"


def reader(name: str, dtype: DType, width: int) -> str:
    """Defines `read_{name}`: a row from the first `count` values that lie `stride` apart, then zeros."""
    row = vector("float", width)
    values = (f"count > {j} ? {_load(dtype, 1, f'p + {j} * stride')} : 0.0f" for j in range(width))
    return scope(
        f"{row} read_{name}(__global const {STORAGE[dtype]} *p, const long stride, const int count)",
        f"if (stride == 1 && count >= {width}) return {_load(dtype, width, 'p')};",
        f"return ({row})(\n    " + ",\n    ".join(values) + ");",
    )


def writer(name: str, dtype: DType, width: int) -> str:
    """Defines `write_{name}`, which stores the first `count` values of a row `stride` apart."""
    row, pointer = vector("float", width), f"__global {STORAGE[dtype]} *p"
    return scope(
        f"void write_{name}(const {row} row, {pointer}, const long stride, const int count)",
        scope(f"if (stride == 1 && count >= {width})", _store(dtype, width, "row", "p"), "return;"),
        f"float values[{width}];",
        _store(f32, width, "row", "values"),
        f"for (int j = 0; j < min(count, {width}); ++j) {_store(dtype, 1, 'values[j]', 'p + j * stride')}",
    )


def row_offset(name: str, row: int, column: str = "0") -> str:
    """Where row `m + row` of a matrix lies, across its planes. A row past the end stands at the last one."""
    return f"locate({name}_at, min(m + {row}, M - 1), {column})"


def load_block(name: str, dtype: DType, width: int, pointers: Iterable[str]) -> list[str]:
    """One whole, contiguous row from each pointer."""
    row = vector("float", width)
    return [f"const {row} {name}{i} = {_load(dtype, width, pointer)};" for i, pointer in enumerate(pointers)]


def scale_block(name: str, factors: Iterable[str]) -> list[str]:
    return [f"{name}{i} *= {factor};" for i, factor in enumerate(factors)]


def store_block(name: str, block: str, rows: int, finish: str) -> str:
    """Stores a block at (m, n) of the M by N matrix `name`, as far as that reaches. Needs its `writer`.

    `finish` is what to store for the matrix's row `i`, which is then the block's first. The rows queue up for
    one copy of that code, which is less to compile than a copy each, and they stay in registers.
    """
    return scope(
        f"for (int i = m; i < min(m + {rows}, M); ++i)",
        f"write_{name}({finish}, {name} + locate({name}_at, i, n), {name}_at.column, N - n);",
        (f"{block}{i} = {block}{i + 1};" for i in range(rows - 1)),
    )
