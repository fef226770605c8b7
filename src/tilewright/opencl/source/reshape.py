"""The kernel behind every reshape."""

from functools import cache

from tilewright.opencl.config import Layout
from tilewright.opencl.source.blocks import PRELUDE, kernel, lines, matrix, scope

BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


def block_start(name: str, layout: Layout, block: str) -> str:
    """Where, in the reshaped matrix `name`, the first block of a row or column of blocks lies."""
    return f"locate({name}_at, {block} / {layout.group}, {block} % {layout.group} * {layout.block_stride})"


@cache
def reshape(layout: Layout, rhs: bool, itemsize: int, work_group: tuple[int, int]) -> str:
    """Each work item copies the bits of one block of `x` into `y`, with zeros for what lies outside `x`.

    The grid is `across` by `down` blocks. K runs across a left operand, and down a right one.
    """
    if rhs:
        height, width, row_stride, column_stride = (
            layout.k0,
            layout.lines,
            layout.k_stride,
            layout.line_stride,
        )
    else:
        height, width, row_stride, column_stride = (
            layout.lines,
            layout.k0,
            layout.line_stride,
            layout.k_stride,
        )
    block, step = ("j", "i") if rhs else ("i", "j")
    bits = BITS[itemsize]

    def copy(value: str) -> str:
        return scope(
            f"for (int r = 0; r < {height}; ++r)",
            "const long row = locate(x_at, m + r, n);",
            f"for (int c = 0; c < {width}; ++c) y[r * {row_stride}L + c * {column_stride}L] = {value};",
        )

    return lines(
        PRELUDE,
        kernel(
            "reshape",
            work_group,
            [
                matrix("y", f"{bits} *restrict"),
                matrix("x", f"const {bits} *restrict"),
                "const int M, const int N, const int across, const int down",
            ],
            "const int j = get_global_id(0), i = get_global_id(1);",
            "if (j >= across || i >= down) return;",
            f"const int m = i * {height}, n = j * {width};",
            f"y += {block_start('y', layout, block)} + {step} * {layout.group_size}L;",
            scope(f"if (x_at.column == 1 && m + {height} <= M && n + {width} <= N)", copy("x[row + c]")),
            scope("else", copy("m + r < M && n + c < N ? x[row + c * x_at.column] : 0")),
        ),
    )
