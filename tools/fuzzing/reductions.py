"""Operations that make one pass over an array: its extremes, their places, squared magnitudes and layouts."""

from collections.abc import Callable
from functools import partial

import numpy as np

import tilewright as tw
from fuzzing.dice import NUMBERS, Dice
from fuzzing.judge import Judge
from tilewright import reference
from tilewright.dtypes import from_numpy
from tilewright.testing.operations.reductions import with_extremes


def extremes(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype = dice.pick(*NUMBERS)

    def draw() -> None:
        x = _values(dice, dtype, 100_000)
        axis = dice.pick(None, _axis(dice, x), tuple(dice.rng.permutation(x.ndim)[: dice.below(4)].tolist()))
        low, high = reference.minmax(x, axis)
        note = f"{dtype} {x.shape} along {axis}"
        judge.check(f"minmax of {note}", partial(tw.minmax, dice.place(x), axis), (low, high))
        judge.check(f"min of {note}", partial(tw.min, dice.place(x), axis, out=dice.out(low)), low)
        initial = dice.values(dice.shrunk(high.shape), dtype)
        _, high = reference.minmax(np.stack(np.broadcast_arrays(high, initial)), 0)
        judge.check(f"max of {note}", partial(tw.max, dice.place(x), axis, initial=dice.place(initial)), high)

        pairs = dice.rng.integers(-32768, 32768, (*dice.batch(), dice.size(3000), 2), np.int16)
        want = reference.square_abs(pairs)
        judge.check(f"square_abs of {pairs.shape}", partial(tw.square_abs, dice.place(pairs), out=dice.out(want)), want)

    return draw


def places(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype = dice.pick(*NUMBERS)
    name = dice.pick("argmin", "argmax")

    def draw() -> None:
        x = _values(dice, dtype, 100_000)
        for axis in (None, _axis(dice, x)):
            want = getattr(reference, name)(x, axis)
            call = partial(getattr(tw, name), dice.place(x), axis, out=dice.out(want))
            judge.check(f"{name} of {dtype} {x.shape} along {axis}", call, want)
        k = dice.pick(dice.size(x.shape[axis]), dice.size(x.shape[axis]), x.shape[axis])
        call = partial(tw.topk, dice.place(x), k, axis)
        judge.check(f"top {k} of {dtype} {x.shape} along {axis}", call, reference.topk(x, k, axis))

    return draw


def layouts(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype = dice.pick(*NUMBERS)
    side = dice.pick("lhs", "rhs")
    sizes = dice.pick(1, 2, 3, 4, 8, 16), dice.pick(1, 2, 3, 4, 8, 16), dice.pick(1, 2, 3)
    flags = {"transpose": dice.chance(0.5), "interleave": dice.chance(0.5)}
    reshape, restore = (getattr(tw.layout, f"{verb}_{side}") for verb in ("reshape", "restore"))

    def draw() -> None:
        x = dice.values((*dice.batch(), dice.size(200), dice.size(200)), dtype)
        packed = getattr(reference, f"reshape_{side}")(x, *sizes, **flags)
        note = f"{side} of {dtype} {x.shape}, {sizes}, {flags}"
        judge.check(f"reshape {note}", partial(reshape, dice.place(x), *sizes, **flags), packed)
        judge.check(f"restore {note}", partial(restore, dice.place(packed), x.shape, *sizes, **flags), x)

    return draw


def _values(dice: Dice, dtype: np.dtype, elements: int) -> np.ndarray:
    """Shuffled, or now and then sorted one way or the other."""
    x = with_extremes(dice.rng, dice.shape(dice.pick(1, 2, 2, 3, 4), elements), from_numpy(dtype))
    if dice.chance(0.1):
        x = np.take_along_axis(x, x.astype(np.float64).argsort(), -1)[..., :: dice.pick(1, -1)]
    return x


def _axis(dice: Dice, x: np.ndarray) -> int:
    return dice.below(2 * x.ndim) - x.ndim
