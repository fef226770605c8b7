"""The one path from a public function to its kernels.

An operation is a *lowering*: a Python function that checks its arguments and lists its launches on a `Trace`. It sees
`View`s in place of arrays, and their sizes are symbols. Whatever it asks of those becomes a requirement of the
*prepared call* that results, and later calls that meet the requirements run natively, with no Python at all.
"""

from tilewright.ops.calls.kinds import ARRAY, BITS, INTEGER, OPERAND, OUTPUT, REAL, Kind, optional
from tilewright.ops.calls.launches import merged_axes
from tilewright.ops.calls.operation import intercepted, intercepting, interceptor, operation, run_once
from tilewright.ops.calls.sources import Bindable, Composite, Source
from tilewright.ops.calls.symbols import Real, larger, smaller
from tilewright.ops.calls.trace import Trace
from tilewright.ops.calls.views import Shape, View, broadcast_shapes

__all__ = [
    "ARRAY",
    "BITS",
    "INTEGER",
    "OPERAND",
    "OUTPUT",
    "REAL",
    "Bindable",
    "Composite",
    "Kind",
    "Real",
    "Shape",
    "Source",
    "Trace",
    "View",
    "broadcast_shapes",
    "intercepted",
    "intercepting",
    "interceptor",
    "larger",
    "merged_axes",
    "operation",
    "optional",
    "run_once",
    "smaller",
]
