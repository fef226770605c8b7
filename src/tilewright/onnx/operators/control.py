"""`If`, `Loop` and `Scan`. A body is a function of its inputs and of the outer values that it reads.

`shapes` are those that the file declares for the body's outputs, with 0 for a length that it leaves open.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.dtypes import Array
from tilewright.onnx.nets import Net
from tilewright.onnx.operators.table import Known, operator, single


@operator()
def If(condition: Known, *, then_branch: Net, else_branch: Net) -> Net:
    """The branch whose steps are taken in its place."""
    return then_branch if single(condition) else else_branch


@operator(runs_in_python=True)
def Loop(count: Any, condition: Any, *rest: Array, body: Any, shapes: Sequence[Any]) -> list[Array]:
    carried, captured = _split(rest, len(rest) - len(body.captured))
    goes_on = np.array(True) if condition is None else condition
    # ONNX's iteration and condition are scalars, but some bodies declare an axis for them.
    iteration_shape, condition_shape = ([1] * given.ndim for given in body.net.inputs[:2])
    rows = []
    for iteration in itertools.count() if count is None else range(count.item()):
        if not goes_on.item():
            break
        goes_on, *results = body(
            np.full(iteration_shape, iteration), goes_on.reshape(condition_shape), *carried, *captured
        )
        goes_on = np.array(True) if condition is None and count is not None else goes_on
        carried, scanned = _split(results, len(carried))
        rows.append(scanned)
    return [*carried, *_stacked(rows, body.net.outputs, shapes, 1 + len(carried))]


@operator(runs_in_python=True, refuses=lambda step: None if step.has(0) else "with a batch axis")
def Scan(
    *inputs: Array,
    body: Any,
    shapes: Sequence[Any],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    own, captured = _split(inputs, len(inputs) - len(body.captured))
    carried, scanned = _split(own, len(own) - num_scan_inputs)
    ways: Any = itertools.zip_longest(scanned, scan_input_axes, scan_input_directions, fillvalue=0)
    rows = []
    for items in zip(*(np.moveaxis(x, axis, 0)[:: -1 if is_back else 1] for x, axis, is_back in ways), strict=True):
        carried, results = _split(body(*carried, *map(np.asarray, items), *captured), len(carried))
        rows.append(results)
    stacked = _stacked(rows, body.net.outputs, shapes, len(carried))
    ways = itertools.zip_longest(stacked, scan_output_axes, scan_output_directions, fillvalue=0)
    return [*carried, *(np.moveaxis(x[:: -1 if is_back else 1], 0, axis) for x, axis, is_back in ways)]


def _split(items: Sequence[Any], count: int) -> tuple[Sequence[Any], Sequence[Any]]:
    return items[:count], items[count:]


def _stacked(rows: Sequence[Sequence[Array]], outputs: Sequence[Any], shapes: Sequence[Any], first: int) -> list[Any]:
    """The rows have the body's outputs from `first` on."""
    if not rows:
        return [np.empty((0, *shape), value.dtype) for value, shape in zip(outputs, shapes, strict=True)][first:]
    return [np.stack(column) for column in zip(*rows, strict=True)]
