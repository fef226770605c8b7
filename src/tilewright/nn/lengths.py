"""The `lengths` of sequences that are packed end to end."""

import numpy as np

from tilewright.calls import Trace, View
from tilewright.calls.arrays import element_type
from tilewright.dtypes import INTEGERS, i64
from tilewright.kernels.starts import Starts


def integer_vector(trace: Trace, x: View, name: str) -> View:
    """Check that `x` is a vector of integers. NumPy makes floats of an empty list, and those pass too."""
    if x.ndim != 1:
        raise ValueError(f"{name} has shape {x.shape}; it must have one axis")
    if x.dtype == np.float64 and x.shape[0] == 0:
        return trace.temporary((0,), i64)
    element_type(x.dtype, name, INTEGERS)
    return x


def sequence_starts(trace: Trace, lengths: View, tokens: int) -> View:
    """The first token of each sequence, and then `tokens`."""
    lengths = integer_vector(trace, lengths, "lengths")
    starts = trace.temporary((lengths.shape[0] + 1,), i64)
    kernel = Starts(trace.isa, element_type(lengths.dtype, "lengths", INTEGERS))
    trace.launch(kernel, lengths=lengths, starts=starts, tokens=tokens)
    return starts
