"""From the rows of a sequence's tokens to one row for the sequence."""

from typing import Any, get_args

from tilewright.calls import ARRAY, OUTPUT, Trace, View, operation
from tilewright.calls.checks import one_of
from tilewright.kernels.rowwise import Pool, Pooling
from tilewright.nn.floats import float_result, float_type
from tilewright.nn.lengths import sequence_starts


def pool(x: Any, lengths: Any, how: Pooling = "mean", *, out: Any = None) -> Any:
    """One row for each sequence. `lengths` cuts `x`, of shape (tokens, width), into sequences.

    `how` is "first", "last", "max", "mean", "mean_sqrt_len" (the sum over the root of the length) or "weighted_mean"
    (the tokens weigh 1, 2, 3 and so on). An empty sequence gives zeros.
    """
    return _pool(x, lengths, how, out)


@operation(x=ARRAY, lengths=ARRAY, out=OUTPUT)
def _pool(trace: Trace, x: View, lengths: View, how: Pooling, out: View | None) -> View:
    x_type = float_type(x, "x")
    if x.ndim != 2:
        raise ValueError(f"x has shape {x.shape}; it must be (tokens, width)")
    one_of(get_args(Pooling), how, "how")
    starts = sequence_starts(trace, lengths, x.shape[0])
    out = float_result(trace, out, (lengths.shape[0], x.shape[1]), x_type)
    trace.launch(Pool(trace.isa, how, x_type, float_type(out, "out")), x=x, starts=starts, out=out)
    return out
