"""Operators that read shapes, make new tensors of a shape, or give the same values another."""

import math
from itertools import accumulate, pairwise, zip_longest
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilewright.graph.nests import leaves
from tilewright.onnx.nets import Step
from tilewright.onnx.operators.elementwise import Cast
from tilewright.onnx.operators.table import Known, Tensor, arange, as_lengths, operator, recorded_like, single
from tilewright.programs.lengths import Length, as_numbers

_ENDLESS = 1 << 60  # exporters write the largest integer for "to the end"

moving = operator(on_lengths="moves")


def along(x: Tensor, axis: int, item: Any) -> Tensor:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), item, ...)]


@moving
def Identity(x: Tensor) -> Tensor:
    return x


def _in_training(step: Step) -> str | None:
    is_off = not step.has(2) or any(x is not None and not x.any() for x in map(step.constant, (1, 2)))
    return None if is_off else "in training"


@operator(refuses=_in_training)
def Dropout(x: Tensor, ratio: Tensor = None, training_mode: Tensor = None, *, seed: int = 0, outputs: int) -> Tensor:
    return x if outputs == 1 else (x, Expand(np.array(True), x.shape))


@operator(is_elementwise=True)
def CastLike(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up", result: Any) -> Tensor:
    return Cast(x, to=0, result=result)


@moving
def Shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return as_lengths(x.shape[start:end])


@moving
def Size(x: Tensor) -> Tensor:
    return x.size


@moving
def Reshape(x: Tensor, shape: Known, *, allowzero: int = 0) -> Tensor:
    shape = leaves(shape)
    if any(length < -1 for length in shape):
        raise ValueError("a length of the new shape is below -1")
    return x.reshape([x.shape[axis] if not allowzero and n == 0 else n for axis, n in enumerate(shape)])


@moving
def Flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.ndim:
        raise ValueError(f"axis is {axis}, and the input has {x.ndim} axes")
    shape = x.shape
    return x.reshape(math.prod(shape[:axis]), math.prod(shape[axis:]))


@moving
def Squeeze(x: Tensor, axes: Known = None) -> Tensor:
    return np.squeeze(x, tuple(as_numbers(leaves(axes))) if axes not in (None, []) else None)


@moving
def Unsqueeze(x: Tensor, axes: Known) -> Tensor:
    return np.expand_dims(x, tuple(as_numbers(leaves(axes))))


@moving
def Transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return np.transpose(x, perm)


@moving
def Concat(*parts: Tensor, axis: int) -> Tensor:
    return np.concatenate(parts, axis) if len(parts) > 1 else parts[0]


@moving
def Split(x: Tensor, split: Known = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Tensor]:
    length = x.shape[normalize_axis_index(axis, x.ndim)]
    if split in (None, []):
        each = (length + outputs - 1) // outputs
        return [along(x, axis, slice(each * part, each * (part + 1))) for part in range(outputs)]
    if sum(split) != length or any(size < 0 for size in split):
        raise ValueError(f"an axis of length {length} cannot be split into {split}")
    return [along(x, axis, slice(*ends)) for ends in pairwise(accumulate(split, initial=0))]


@moving
def Slice(x: Tensor, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Tensor:
    axes = range(len(starts)) if axes is None else [normalize_axis_index(n, x.ndim) for n in as_numbers(axes)]
    for axis, start, end, step in zip(axes, starts, ends, as_numbers(steps or [1] * len(starts)), strict=True):
        if step < 0:  # forward through the reversed axis, which holds for any length
            start = 0 if start < -1 and start < -x.shape[axis] else start
            x, start, end, step = along(x, axis, slice(None, None, -1)), -1 - start, -1 - end, -step
        first = None if isinstance(start, int) and start == 0 else _bounded(start)
        last = None if isinstance(end, int) and end >= _ENDLESS else _bounded(end)
        if first is not None or last is not None or step != 1:
            x = along(x, axis, slice(first, last, min(step, 1 << 31)))
    return x


def _bounded(index: Any) -> Any:
    return index if isinstance(index, Length) else max(-_ENDLESS, min(index, _ENDLESS))


@moving
def Expand(x: Tensor, shape: Known) -> Tensor:
    pairs = zip_longest(x.shape[::-1], leaves(shape)[::-1], fillvalue=1)
    lengths = [want if _is_one(have) or (have != want and want != 1) else have for have, want in pairs][::-1]
    return np.broadcast_to(recorded_like(x, lengths), lengths)


def _is_one(length: Any) -> bool:
    """In every call."""
    return isinstance(length, int) and length == 1


@operator()
def Tile(x: Tensor, repeats: Known) -> Tensor:
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = x[(*(None, slice(None)) * x.ndim, ...)]
    return np.broadcast_to(spread, leaves(pairs)).reshape([count * length for count, length in pairs])


@operator()
def Pad(
    x: Tensor,
    pads: Known,
    value: Known = None,
    axes: Known = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    axes = range(x.ndim) if axes is None else as_numbers(axes)
    widths: list[Any] = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if before < 0 or after < 0:  # it crops, and what it takes beyond the tensor comes off the other side's padding
            length = x.shape[axis]
            x = along(x, axis, slice(-before if before < 0 else None, after if after < 0 else None))
            before, after = max(before + min(length + after, 0), 0), max(after + min(length + before, 0), 0)
        widths[axis] = (before, after)
    if mode != "constant":
        return np.pad(x, widths, mode)
    return np.pad(x, widths, constant_values=0 if value in (None, []) else as_numbers(single(value))) if x.ndim else x


@operator()
def ConstantOfShape(shape: Known, *, value: Any = None, result: Any) -> Tensor:
    return Expand(np.zeros((), result) if value is None else value.reshape(()), shape)


@operator()
def Range(start: Known, limit: Known, delta: Known, *, stash_type: int = 1, result: Any) -> Tensor:
    start, limit, delta = (_whole(single(number)) for number in (start, limit, delta))
    if delta == 0:
        raise ValueError("delta is 0, so it would never end")
    if any(isinstance(number, float) for number in (start, limit, delta)):
        start, limit, delta = as_numbers((start, limit, delta))
        return start + np.arange(max(math.ceil((limit - start) / delta), 0)) * delta
    count = -((start - limit) // delta) if delta > 0 else -((limit - start) // -delta)
    numbers = recorded_like(arange(count if count > 0 else 0), (start, delta))
    return numbers * delta + start


def _whole(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() and abs(number) < _ENDLESS else number


@operator()
def EyeLike(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return arange(rows)[:, None] + k == arange(columns)


@operator()
def Trilu(x: Tensor, k: Known = 0, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonals = recorded_like(arange(columns) - arange(rows)[:, None], k)
    return np.where(diagonals >= single(k) if upper else diagonals <= single(k), x, np.zeros((), x.dtype))


@operator()
def DepthToSpace(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 4, 1, 5, 2, 3)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width).transpose(0, 4, 2, 5, 3, 1)
    return blocks.reshape(batch, height * blocksize, width * blocksize, depth).transpose(0, 3, 1, 2)


@operator()
def SpaceToDepth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    blocks = blocks.transpose((0, 2, 4, 3, 5, 1) if mode == "DCR" else (0, 2, 4, 1, 3, 5))
    return blocks.reshape(batch, rows, columns, channels * blocksize**2).transpose(0, 3, 1, 2)
