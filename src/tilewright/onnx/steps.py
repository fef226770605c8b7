"""Takes one step, on whatever stands for its inputs.

That is a NumPy array for a constant, a recorded array for a tensor that is known only when the model runs, and an
array of objects for a shape: its items are integers, and lengths that may change. Arithmetic on those needs no kernel.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.dtypes import Array
from tilewright.onnx.nets import Step, Value
from tilewright.onnx.operators import OPERATORS
from tilewright.onnx.operators.table import Operator, as_lengths, recorded_like
from tilewright.programs.arrays import RecordedArray
from tilewright.programs.lengths import Length

MOST_LENGTHS = 64  # an array with more items is no shape
_LARGEST_CONSTANT = 64 << 30  # bytes
_EXACT_BITS = {"int32": 31, "float32": 24, "float64": 53}


def take(step: Step, inputs: Sequence[Any]) -> list[Any]:
    """No input that the operator must know is a recorded array."""
    operator = OPERATORS[step.operator]
    with step.blamed(), np.errstate(all="ignore"):
        results = operator.function(*_arguments(step, operator, inputs), **step.attributes)
        results = results if isinstance(results, tuple | list) else [results]
        if len(results) < len(step.outputs):
            raise ValueError(f"it has {len(step.outputs)} outputs, but gives {len(results)}")
        return [_typed(result, value.dtype) for result, value in zip(results, step.outputs, strict=False)]


def is_lengths(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def as_tensor(x: Any, dtype: np.dtype[Any]) -> Any:
    """Lengths become a recorded array. All else stays as it is."""
    if not is_lengths(x):
        return x
    zero = recorded_like(np.zeros((), dtype), x.tolist())
    items = [(zero + item).astype(dtype, copy=False) for item in x.flat]
    return (items[0] if len(items) == 1 else np.stack(items)).reshape(x.shape)


def _arguments(step: Step, operator: Operator, inputs: Sequence[Any]) -> list[Any]:
    arguments = list(inputs)
    tensors: dict[int, Value] = {}
    for place, value in enumerate(step.inputs):
        if value and place in operator.known:
            arguments[place] = inputs[place].tolist()
        elif value:
            tensors[place] = value
    if not _stays_lengths(operator, tensors, inputs):
        for place, value in tensors.items():
            arguments[place] = as_tensor(inputs[place], value.dtype)
        if 0 in tensors and not operator.is_elementwise:  # NumPy looks at no other to learn who computes
            arguments[0] = recorded_like(arguments[0], arguments)
    return arguments


def _stays_lengths(operator: Operator, tensors: dict[int, Value], inputs: Sequence[Any]) -> bool:
    if not operator.on_lengths or any(isinstance(inputs[place], RecordedArray) for place in tensors):
        return False
    if operator.on_lengths == "moves":  # those of its first input; or of all, if it has no others
        moved = tensors if operator.is_variadic else [0]
        has_symbols = any(is_lengths(x) for place, x in enumerate(inputs) if place not in moved)
        return not has_symbols and all(inputs[place].size <= MOST_LENGTHS for place in tensors)
    return all(value.dtype.kind in "ib" and inputs[place].size <= MOST_LENGTHS for place, value in tensors.items())


def _typed(result: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(result, RecordedArray):
        return result.astype(dtype, copy=False)
    array: Array = as_lengths([result]).reshape(()) if isinstance(result, Length) else np.asarray(result)
    if array.nbytes > _LARGEST_CONSTANT:  # so far it may be one number, broadcast
        raise MemoryError(f"its result has shape {array.shape}, which is more than 64 GiB")
    if is_lengths(array) and any(isinstance(item, Length) for item in array.flat):
        return array if _holds(dtype, array) else as_tensor(array, np.dtype(int)).astype(dtype)
    return array.astype(dtype, copy=False)


def _holds(dtype: np.dtype[Any], lengths: Array) -> bool:
    """Whether each length is exact in that type. Arithmetic on lengths neither wraps round nor rounds."""
    if dtype == np.int64:
        return True
    bits = _EXACT_BITS.get(dtype.name)
    return bits is not None and all(-(1 << bits) <= x < 1 << bits for x in lengths.flat if isinstance(x, Length))
