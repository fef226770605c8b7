"""Rows of a table, chosen by their ids."""

from typing import Any

from tilewright.calls import ARRAY, OPERAND, OUTPUT, Trace, View, operation
from tilewright.calls.arrays import element_type
from tilewright.dtypes import FLOATS, INTEGERS, f32
from tilewright.kernels.rowwise import Gather
from tilewright.nn.floats import float_type
from tilewright.nn.lengths import integer_vector
from tilewright.ops.factors import Codes, Factor, Prepacked
from tilewright.ops.lookup import look_up
from tilewright.ops.options import asked_type


def embedding(ids: Any, table: Any, *, out: Any = None, out_dtype: Any = None) -> Any:
    """`table[ids]`, of shape (*ids.shape, width). An id that is negative or past the last row is a `ValueError`.

    A `Quantized` table gives its rows, and a `Packed` head its columns, as float32. Rotation and input scales are
    undone.
    """
    return _embedding(ids, table, out, out_dtype)


@operation(ids=ARRAY, table=OPERAND, out=OUTPUT)
def _embedding(trace: Trace, ids: View, table: Factor, out: View | None, out_dtype: Any) -> View:
    if not isinstance(table, View | Codes | Prepacked):
        raise TypeError("table must be an array of floats, a Quantized or a Packed")
    table_type = float_type(table, "table") if isinstance(table, View) else f32
    if len(table.shape) != 2:
        raise ValueError(f"table has shape {table.shape}; it must be (rows, width)")
    width = table.shape[0 if isinstance(table, Prepacked) else 1]  # a head has a column for each id
    flat_ids = integer_vector(trace, ids.reshape((ids.size,)), "ids")
    out_type = asked_type(None if out is None else out.dtype, out_dtype, FLOATS) or table_type
    out = trace.result(out, (*ids.shape, width), out_type)

    shape = (ids.size, width)
    rows = out.reshaped_in_place(shape) or trace.temporary(shape, out_type)
    if isinstance(table, View):
        kernel = Gather(trace.isa, element_type(flat_ids.dtype, "ids", INTEGERS), table_type, out_type)
        trace.launch(kernel, ids=flat_ids, table=table, out=rows)
    else:
        look_up(trace, flat_ids, table, rows)
    if rows.memory is not out.memory:
        trace.copy(out, rows.reshape(out.shape))
    return out
