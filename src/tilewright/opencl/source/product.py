"""The kernel behind every product.

A work item holds an m0 by n0 block of sums, `sum0` to `sum{m0-1}`, whose corner is (m, n). A strategy only
supplies the `Walk` along K; the multiplication, the integer sums and the epilogue are written once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tilewright.dtypes import DType, f32
from tilewright.ir import ceil_div
from tilewright.opencl.config import Config
from tilewright.opencl.source.blocks import (
    PRELUDE,
    STORAGE,
    kernel,
    lane,
    lines,
    load_block,
    matrix,
    reader,
    row_offset,
    scale_block,
    scope,
    store_block,
    vector,
    writer,
)
from tilewright.opencl.source.epilogue import activation
from tilewright.opencl.source.quantize import GROUP
from tilewright.opencl.source.reshape import block_start

# Codes are multiplied as floats, which every device does at full rate. That is exact while a sum stays
# within 2**24, so for 1024 terms of 128 * 128. This is the most below that which every k0 divides.
_EXACT_TERMS = 1008


@dataclass(frozen=True)
class Product:
    """All that the source depends on. Sizes, strides, alpha, beta and a clamp's bounds come at run time."""

    config: Config
    a: DType
    b: DType
    c: DType
    y: DType
    activation: str
    # If both operands are codes, what their exact sums are gathered in: "int", "long", or, where each
    # group of A has its own scale, "float".
    totals: str | None
    b_scaled: bool


class Walk(NamedTuple):
    setup: str
    loops: str  # add the terms from `k` up to `end` to the sums, and advance `k`


def _multiply(a_loads: Sequence[str], depth: int, b_rows: Sequence[str]) -> str:
    """Adds the product of the block `a`, whose rows are `depth` wide, with `b_rows`.

    Each row of A is loaded just before its use. Compilers keep that order, and all rows at once would spill.
    """
    return lines(
        lines(
            load,
            (f"sum{i} = multiply_add({lane(f'a{i}', k, depth)}, {b_rows[k]}, sum{i});" for k in range(depth)),
        )
        for i, load in enumerate(a_loads)
    )


def _direct(product: Product) -> Walk:
    """From global memory: whole blocks where they are contiguous, and whatever is left a term at a time."""
    config, lhs, rhs = product.config, product.config.lhs_layout, product.config.rhs_layout
    m0, n0, k0, rows = config.m0, config.n0, config.k0, range(config.m0)
    row = vector("float", n0)
    setup, contiguous = ["if (m >= M || n >= N) return;"], []

    if lhs:
        setup.append(f"a += {block_start('a', lhs, f'm / {m0}')};")
        a_rows = [f"a + k * {m0 * lhs.group}L + {i * lhs.line_stride}" for i in rows]
    else:
        setup += [f"__global const {STORAGE[product.a]} *row{i} = a + {row_offset('a', i)};" for i in rows]
        a_rows = [f"row{i} + k" for i in rows]
        contiguous.append("a_at.column == 1")

    b_rows = [f"b{k}" for k in range(k0)]
    if rhs:
        setup.append(f"b += {block_start('b', rhs, f'n / {n0}')};")
        block = f"b + k * {n0 * rhs.group}L"
        if rhs.k_first:
            b_block = load_block("b", product.b, k0, (f"{block} + {j * rhs.line_stride}" for j in range(n0)))
            b_rows = [f"({row})({', '.join(lane(f'b{j}', k, k0) for j in range(n0))})" for k in range(k0)]
        else:
            b_block = load_block("b", product.b, n0, (f"{block} + {k * rhs.k_stride}" for k in range(k0)))
        b_term = f"b + k / {k0} * {rhs.group_size}L + k % {k0} * {rhs.k_stride}, {rhs.line_stride}, {n0}"
    else:
        setup.append("b += locate(b_at, 0, n);")
        b_block = load_block("b", product.b, n0, (f"b + (k + {k}) * b_at.row.inner" for k in range(k0)))
        b_term = "b + k * b_at.row.inner, b_at.column, N - n"
        contiguous.append(f"b_at.column == 1 && n + {n0} <= N")

    step = lines(b_block, _multiply(load_block("a", product.a, k0, a_rows), k0, b_rows))
    if lhs:  # both operands are filled with zeros up to a whole block
        return Walk(lines(setup), scope(f"for (; k < end; k += {k0})", step))
    blocks = scope(f"if ({' && '.join(contiguous)})", scope(f"for (; k + {k0} <= end; k += {k0})", step))
    terms = scope(
        "for (; k < end; ++k)",
        f"const {row} b0 = read_b({b_term});",
        _multiply(load_block("a", product.a, 1, (f"row{i} + k * a_at.column" for i in rows)), 1, ["b0"]),
    )
    # With k0=1 and a reshaped B the two loops do the same, and LLVM spills sums when it is given both.
    return Walk(lines(setup), terms if rhs and k0 == 1 else lines(blocks, terms))


def _run_width(config: Config) -> int:
    return min(config.k0, 4)  # 16 bytes, the widest load of most GPUs


def _staged(product: Product) -> Walk:
    """Through local memory: the work-group copies k0 terms of its rows and columns, then multiplies them.

    Neighbouring work items copy neighbouring runs. Each copies the same runs at every step, so it finds
    their addresses once.
    """
    config = product.config
    m0, n0, k0, (across, down) = config.m0, config.n0, config.k0, config.work_group
    width, items = _run_width(config), across * down
    runs = k0 // width
    a_size, b_size = down * m0 * runs, k0 * across
    setup = [
        f"__local {vector('float', width)} a_tile[{a_size}];",
        f"__local {vector('float', n0)} b_tile[{b_size}];",
        f"const int item = get_local_id(1) * {across} + get_local_id(0);",
        f"const int top = get_group_id(1) * {down * m0};",
        "b += locate(b_at, 0, n);",
    ]
    copies = []
    for iteration in range(ceil_div(a_size, items)):
        run = f"(item + {iteration * items})"
        setup.append(f"const long row{iteration} = locate(a_at, min(top + {run} / {runs}, M - 1), 0);")
        term = f"(k + {run} % {runs} * {width})"
        values = f"read_a(a + row{iteration} + {term} * a_at.column, a_at.column, K - {term})"
        copies.append(f"if ({run} < {a_size}) a_tile[{run}] = {values};")
    for iteration in range(ceil_div(b_size, items)):
        run = f"(item + {iteration * items})"
        term = f"(k + {run} / {across})"
        values = f"read_b(b + {term} * b_at.row.inner, b_at.column, {term} < K ? N - n : 0)"
        copies.append(f"if ({run} < {b_size}) b_tile[{run}] = {values};")
    a_row, b_row = vector("float", width), vector("float", n0)
    a_loads = [f"const {a_row} a{i} = a_tile[(m - top + {i}) * {runs} + run];" for i in range(m0)]
    multiply = scope(
        f"for (int run = 0; run < {runs}; ++run)",
        (f"const {b_row} b{k} = b_tile[(run * {width} + {k}) * {across} + get_local_id(0)];" for k in range(width)),
        _multiply(a_loads, width, [f"b{k}" for k in range(width)]),
    )
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
    return Walk(lines(setup), scope(f"for (; k < end; k += {k0})", copies, barrier, multiply, barrier))


def _sums(product: Product, loops: str) -> str:
    rows, row = range(product.config.m0), vector("float", product.config.n0)
    sums = [f"{row} sum{i} = 0.0f;" for i in rows]
    if not product.totals:
        return lines(sums, "const int end = K;", "int k = 0;", loops)
    total = vector(product.totals, product.config.n0)
    grouped = product.totals == "float"
    scale = scale_block("sum", (f"a_scales[{row_offset('a_scales', i, 'part' if grouped else '0')}]" for i in rows))
    terms, scale_part, scale_total = (GROUP, scale, []) if grouped else (_EXACT_TERMS, [], scale)
    return lines(
        (f"{total} total{i} = 0;" for i in rows),
        scope(
            "for (int k = 0, part = 0; k < K; ++part)",
            f"const int end = min(k + {terms}, K);",
            sums,
            loops,
            scale_part,
            (f"total{i} += convert_{total}(sum{i});" for i in rows),
        ),
        (f"{row} sum{i} = convert_{row}(total{i});" for i in rows),
        scale_total,
    )


def _epilogue(product: Product) -> str:
    m0, row = product.config.m0, vector("float", product.config.n0)
    steps = ["if (m >= M || n >= N) return;"]
    if product.b_scaled:
        first = "b_scales + locate(b_scales_at, 0, n)"
        steps.append(f"const {row} b_scale = read_scales({first}, b_scales_at.column, N - n);")
        steps += scale_block("sum", ["b_scale"] * m0)
    addend = "beta * read_c(c + locate(c_at, i, n), c_at.column, N - n)"
    finish = f"activate(beta != 0.0f ? sum0 + {addend} : sum0, low, high)"
    return lines(steps, scale_block("sum", ["alpha"] * m0), store_block("y", "sum", m0, finish))


@cache
def gemm(product: Product) -> str:
    """`y = activate(a @ b * a_scales * b_scales * alpha + beta * c)`, touching nothing outside the matrices.

    `a` and `b` come in the layouts of the configuration. `c` is not read if beta is 0, and may be `y` itself.
    """
    config = product.config
    row = vector("float", config.n0)
    walk = _staged(product) if config.strategy == "local" else _direct(product)
    return lines(
        "#pragma OPENCL FP_CONTRACT ON",
        f"{row} multiply_add(const float a, const {row} b, const {row} sum) {{ return a * b + sum; }}",
        PRELUDE,
        reader("a", product.a, _run_width(config)),
        reader("b", product.b, config.n0),
        reader("c", product.c, config.n0),
        reader("scales", f32, config.n0),
        writer("y", product.y, config.n0),
        activation(product.activation, config.n0),
        kernel(
            "gemm",
            config.work_group,
            [
                matrix("y", f"{STORAGE[product.y]} *"),
                matrix("c", f"const {STORAGE[product.c]} *"),
                matrix("a", f"const {STORAGE[product.a]} *restrict"),
                matrix("b", f"const {STORAGE[product.b]} *restrict"),
                *[matrix("a_scales", "const float *restrict")] * bool(product.totals),
                *[matrix("b_scales", "const float *restrict")] * product.b_scaled,
                "const int M, const int N, const int K",
                "const float alpha, const float beta, const float low, const float high",
            ],
            f"const int m = get_global_id(1) * {config.m0}, n = get_global_id(0) * {config.n0};",
            walk.setup,
            _sums(product, walk.loops),
            _epilogue(product),
        ),
    )
