"""The one path from a public function to its kernels.

An operation is a *lowering*: a Python function that checks its arguments and lists its launches on a `Trace`. It sees
`View`s in place of arrays, and their sizes are symbols. Whatever it asks of those becomes a guard of the
*prepared call* that results, and later calls that meet the guards run natively, with no Python at all.
"""

from tilewright.calls.kinds import ARRAY, BITS, INTEGER, OPERAND, OUTPUT, REAL, TERM, Kind, optional
from tilewright.calls.launches import merged_axes
from tilewright.calls.operation import intercepted, intercepting, interceptor, operation, run_once
from tilewright.calls.sources import Bindable, Composite, Source
from tilewright.calls.symbols import Real, larger, smaller
from tilewright.calls.trace import Trace
from tilewright.calls.views import Shape, View, broadcast_shapes

__all__ = [
    "ARRAY",
    "BITS",
    "INTEGER",
    "OPERAND",
    "OUTPUT",
    "REAL",
    "TERM",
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
