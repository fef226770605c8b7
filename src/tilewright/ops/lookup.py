"""Lists the launches that look up rows of a quantized table, or columns of a packed matrix."""

from tilewright.calls import Trace, View, larger
from tilewright.dtypes import f32, i64
from tilewright.kernels.lookup import LookUpColumns, LookUpRows
from tilewright.ops.factors import Codes, Prepacked
from tilewright.ops.recipes import usual_layout


def look_up(trace: Trace, ids: View, table: Codes | Prepacked, out: View) -> None:
    """Fill a row of `out` for each of a vector of ids, with the table's rotation and input scales undone."""
    rows = out if out.dtype == f32.numpy else trace.temporary(out.shape, f32)
    ids = trace.converted(ids, i64)
    if isinstance(table, Prepacked):
        _columns(trace, ids, table, rows)
    else:
        _rows(trace, ids, table, rows)
    if rows is not out:
        trace.copy(out, rows)


def _columns(trace: Trace, ids: View, table: Prepacked, out: View) -> None:
    format = table.format
    if not (format.quantized or format.dtype.is_float):
        raise TypeError(f"table is a Packed of plain {format.dtype}; it must be of floats, or quantized")
    layout = usual_layout(trace.isa, format)
    kernel = LookUpColumns(trace.isa, bool(format.rotated), format.input_scales, layout)
    packed = table.laid_out(trace, layout)
    trace.launch(kernel, ids=ids, packed=packed, entries=table.shape[1], input_scales=table.input_scales, out=out)


def _rows(trace: Trace, ids: View, table: Codes, out: View) -> None:
    format = table.format.in_bytes
    if format.rotated == -2:
        raise ValueError('table is rotated along its columns, so no row stands alone; quantize it per="row"')
    codes, *factors = table.parts
    entries, width = table.shape
    down, across = factors[0].shape
    broadcast = (larger(entries, 1) if down == 1 else 1, width if across == 1 else 1)
    block_rows, block_columns = format.block_shape or broadcast
    scaled_columns = format.block_axis == -2 if format.block else across != 1
    kernel = LookUpRows(trace.isa, bool(format.rotated), False, table.offsets is not None, scaled_columns)
    arrays = {"scales": factors[0], "offsets": table.offsets and factors[1]}
    trace.launch(kernel, ids=ids, codes=codes, **arrays, block_rows=block_rows, block_columns=block_columns, out=out)
