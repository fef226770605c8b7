"""NumPy's functions as programs have them: element-wise ones, sums, gathers and joins."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fuzzing.dice import NUMBERS, Dice
from fuzzing.judge import Judge
from tilewright import reference
from tilewright.dtypes import from_numpy
from tilewright.ops.elementwise import NAMES, result_type
from tilewright.ops.unlisted import scatter
from tilewright.testing import lowerings
from tilewright.testing.operations.elementwise import operand_count, with_special_values

_TYPES = (*NUMBERS, np.dtype(bool))
_CHOICES = ("maximum", "minimum", "clip")  # of two zeros, NumPy's choice depends on the CPU


def elementwise(dice: Dice, judge: Judge) -> Callable[[], None]:
    name, types = _function(dice)
    target = dice.pick(*_TYPES)

    def draw() -> None:
        shape = _shape(dice)
        arrays = [_values(dice, dice.pick(shape, dice.shrunk(shape)), dtype) for dtype in types]
        if name in _CHOICES:
            arrays = [np.where(x == 0, np.zeros_like(x), x) for x in arrays]
        if name == "reciprocal" and types[0].kind in "biu":  # NumPy leaves an integer's 1 / 0 to the CPU
            arrays = [np.where(x == 0, np.ones_like(x), x) for x in arrays]
        note = " and ".join(f"{x.dtype} {x.shape}" for x in arrays)
        call = partial(lowerings.apply, name, *map(dice.place, arrays))
        judge.check(f"{name} of {note}", call, reference.apply(name, *arrays))
        call = partial(lowerings.astype, dice.place(arrays[0]), target)
        judge.check(f"the first of {note} as {target}", call, reference.astype(arrays[0], target))

    return draw


def sums(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype, name = dice.pick(*_TYPES), dice.pick("sum", "sum", "mean", "prod")

    def draw() -> None:
        x = _values(dice, _shape(dice), dtype, special=False)
        axes = dice.pick(None, tuple(dice.rng.permutation(x.ndim)[: dice.below(4)].tolist()))
        call = partial(lowerings.reduce, name, dice.place(x), axes, False, None)
        judge.check(f"{name} of {dtype} {x.shape} along {axes}", call, reference.reduce(name, x, axes))
        axis = dice.below(x.ndim)
        call = partial(lowerings.cumsum, dice.place(x), axis, None)
        judge.check(f"cumsum of {dtype} {x.shape} along {axis}", call, reference.cumsum(x, axis))

    return draw


def gathers_and_joins(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype, index_type = dice.pick(*_TYPES), dice.pick(np.int32, np.int64)

    def draw() -> None:
        x = _values(dice, dice.shape(dice.pick(1, 2, 3, 4), 20_000), dtype)
        axis = dice.below(x.ndim)
        note, extent = f"{dtype} {x.shape} along {axis}", x.shape[axis]
        other = (*x.shape[:axis], dice.size(20), *x.shape[axis + 1 :])
        for name, shape in (("take", dice.batch()), ("take_along_axis", [dice.pick(1, n) for n in other])):
            indices = dice.rng.integers(-extent, extent, shape, index_type)
            call = partial(getattr(lowerings, name), dice.place(x), dice.place(indices), axis)
            judge.check(f"{name} of {note}, at {indices.shape}", call, np.asarray(getattr(np, name)(x, indices, axis)))
        for name, shape in (("concatenate", other), ("stack", x.shape)):
            y = _values(dice, shape, dtype)
            call = partial(lowerings.join, name, dice.place(x), dice.place(y), axis)
            judge.check(f"{name} of {note}, and {shape}", call, getattr(np, name)([x, y, x], axis))
        widths = tuple((dice.below(6), dice.below(6)) for _ in x.shape)
        mode = dice.pick("constant", "edge", "reflect", "symmetric", "wrap")
        want = np.pad(x, widths, mode, **({"constant_values": 1} if mode == "constant" else {}))
        judge.check(f"{mode} pad of {note}, by {widths}", partial(lowerings.pad, dice.place(x), widths, mode, 1), want)

    return draw


def scatters(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype, reduction = dice.pick(*_TYPES), dice.pick(None, None, "add", "multiply", "maximum", "minimum")

    def draw() -> None:
        x = _values(dice, dice.shape(dice.pick(1, 2, 3, 4), 2000), dtype, special=not reduction)
        axis = dice.below(x.ndim)
        shape = tuple(dice.size(20) if n == axis else dice.pick(own, dice.size(own)) for n, own in enumerate(x.shape))
        distinct = dice.rng.integers(-x.shape[axis], x.shape[axis], dice.shrunk(shape), dice.pick(np.int32, np.int64))
        indices, updates = np.broadcast_to(distinct, shape), _values(dice, shape, dtype, special=not reduction)
        call = partial(scatter, dice.place(x), indices, dice.place(updates), axis, reduction)
        want = reference.scatter(x, indices, updates, axis, reduction)
        judge.check(f"{reduction} of {shape} into {dtype} {x.shape} along {axis}", call, want)

    return draw


def _function(dice: Dice) -> tuple[str, list[np.dtype]]:
    """A name, and types that NumPy has that function for."""
    while True:
        name, first = dice.pick(*sorted(NAMES)), dice.pick(*_TYPES)
        count = 3 if name in ("where", "clip") else operand_count(name)
        types = [dice.pick(first, first, dice.pick(*_TYPES)) for _ in range(count)]
        try:
            result_type(name, *types)
        except TypeError:
            continue
        return name, types


def _shape(dice: Dice) -> tuple[int, ...]:
    return (*dice.batch(), dice.size(9000)) if dice.chance(0.3) else dice.shape(dice.pick(1, 2, 2, 3, 4), 50_000)


def _values(dice: Dice, shape: tuple[int, ...], dtype: np.dtype, special: bool = True) -> np.ndarray:
    if dtype.kind == "b":
        return np.asarray(dice.rng.random(shape) < 0.5)
    return with_special_values(dice.rng, shape, from_numpy(dtype)) if special else dice.values(shape, dtype)
