"""Rows of a table, chosen by their ids."""

from typing import Any

from tilewright.dtypes import FLOATS, INTEGERS
from tilewright.kernels.rowwise import Gather
from tilewright.nn.floats import float_type
from tilewright.nn.lengths import integer_vector
from tilewright.ops.arrays import element_type
from tilewright.ops.calls import ARRAY, OUTPUT, Trace, View, operation
from tilewright.ops.options import asked_type


def embedding(ids: Any, table: Any, *, out: Any = None, out_dtype: Any = None) -> Any:
    """`table[ids]`, of shape (*ids.shape, width). An id that is negative or past the last row is a `ValueError`."""
    return _embedding(ids, table, out, out_dtype)


@operation(ids=ARRAY, table=ARRAY, out=OUTPUT)
def _embedding(trace: Trace, ids: View, table: View, out: View | None, out_dtype: Any) -> View:
    table_type = float_type(table, "table")
    if table.ndim != 2:
        raise ValueError(f"table has shape {table.shape}; it must be (rows, width)")
    flat_ids = integer_vector(trace, ids.reshape((ids.size,)), "ids")
    out_type = asked_type(None if out is None else out.dtype, out_dtype, FLOATS) or table_type
    out = trace.result(out, (*ids.shape, table.shape[1]), out_type)

    shape = (ids.size, table.shape[1])
    rows = out.reshaped_in_place(shape) or trace.temporary(shape, out_type)
    kernel = Gather(trace.isa, element_type(flat_ids.dtype, "ids", INTEGERS), table_type, out_type)
    trace.launch(kernel, ids=flat_ids, table=table, out=rows)
    if rows.memory is not out.memory:
        trace.copy(out, rows.reshape(out.shape))
    return out
