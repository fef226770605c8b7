"""Weights in blocks, in 4 bits, with offsets and rotated: from `quantize`, through `pack`, to products and lookups."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import tilewright as tw
from fuzzing.dice import FLOAT32, FLOATS, Dice
from fuzzing.judge import Judge
from fuzzing.products import with_epilogue
from tilewright import reference


class _Weights(NamedTuple):
    """As the reference quantizes them: with a row for each column of the matrix."""

    codes: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray | None

    @property
    def by_column(self) -> tuple[np.ndarray, ...]:
        return tuple(part.T for part in self if part is not None)


def any_coding(dice: Dice) -> dict:
    """The options of `tw.quantize`."""
    bits = dice.pick(4, 8)
    block = dice.pick(32, dice.pick(16, 64, 128, 256), 32 if bits == 4 else None)
    return {"bits": bits, "block": block, "offsets": dice.chance(0.3), "rotate": dice.chance(0.4)}


def weight_formats(dice: Dice, judge: Judge) -> Callable[[], None]:
    coding = any_coding(dice)
    x_type = dice.pick(FLOAT32, *FLOATS)
    inputs = dice.pick("row", "row", "row", "float")
    is_exact = inputs == "row"
    has_input_scales = dice.chance(0.4)
    multiply = with_epilogue(dice, judge)

    def draw() -> None:
        m, n, k = dice.pick((4, 150, 700), (40, 150, 700), (40, 150, 700), (200, 40, 2000))
        n, k = dice.size(n), dice.size(k, 1)
        b = dice.values((k, n), x_type, special=is_exact)
        block = coding["block"] or k
        values = reference.rotate(b.T) if coding["rotate"] else b.T
        weights = _Weights(*reference.quantize_blocks(values, block, bits=coding["bits"], offsets=coding["offsets"]))
        note = f"{b.shape} in {coding}"

        if dice.chance(0.5):
            call = partial(tw.quantize, dice.place(b), "column", **coding)
            quantized = judge.check(f"quantize {note}", call, weights.by_column, read=_parts)
        else:
            call = partial(tw.quantize, dice.place(b.T), "row", **coding)
            quantized = judge.check(f"quantize rows of {note}", call, weights.by_column, read=lambda q: _parts(q.T)).T
        input_scales = np.exp2(dice.values((k,), FLOAT32, special=False)) if has_input_scales else None
        call = partial(tw.pack, quantized, inputs=inputs, input_scales=input_scales)
        packed = judge.check(f"pack {note}", call, weights.by_column, read=lambda packed: _parts(packed.unpack()))

        options = {"block": coding["block"], "rotated": coding["rotate"], "input_scales": input_scales}
        for _ in range(3):
            x = dice.values((*dice.batch()[:1], dice.size(m), k), x_type, special=is_exact)
            if is_exact:
                right = packed if has_input_scales else dice.pick(packed, packed, quantized)
                product = reference.weights_matmul(x, *weights.by_column, **options)
                multiply(f"{x.shape} @ {note}", dice.place(x), right, product)
            else:
                want, bound = _float_product(x, weights, block, coding["rotate"], input_scales)
                call = partial(tw.matmul, dice.place(x), packed, out_dtype=np.float32)
                judge.check(f"floats {x.shape} @ {note}", call, want, tolerance=bound, multiplies=x.size * n)
        if n:
            ids = dice.rng.integers(n, size=dice.size(30))
            table = packed if has_input_scales else dice.pick(packed, quantized.T)
            want = reference.look_up(ids, *weights, **options)
            judge.check(f"look up {note}", partial(tw.nn.embedding, dice.place(ids), table, out=dice.out(want)), want)

    return draw


def stepped_weights(dice: Dice, judge: Judge) -> Callable[[], None]:
    x_type, rotate = dice.pick(FLOAT32, *FLOATS), dice.chance(0.7)
    multiply = with_epilogue(dice, judge)

    def draw() -> None:
        m, n, k = dice.pick((4, 150, 700), (8, 150, 700), (40, 700, 700), (200, 40, 2000))
        n, k = dice.size(n), dice.size(k, 1)
        b = dice.values((k, n), x_type, special=True)
        codes, scales, steps = (part.T for part in reference.quantize_stepped(reference.rotate(b.T) if rotate else b.T))
        call = partial(tw.quantize, dice.place(b), "column", bits=4, stepped=True, rotate=rotate)
        quantized = judge.check(f"step {b.shape}", call, (codes, scales, steps), read=lambda q: tuple(q._parts))
        packed = tw.pack(quantized)
        for _ in range(3):
            x = dice.values((*dice.batch()[:1], dice.size(m), k), x_type, special=True)
            product = reference.weights_matmul(x, codes, scales, rotated=rotate)
            multiply(f"{x.shape} @ stepped {b.shape}", dice.place(x), packed, product)

    return draw


def _parts(quantized: tw.Quantized) -> tuple[np.ndarray, ...]:
    return tuple(part for part in (quantized.codes, quantized.scales, quantized.offsets) if part is not None)


def _float_product(x, weights: _Weights, block: int, rotated: bool, input_scales) -> tuple[np.ndarray, np.ndarray]:
    """The product, and the most that rounding in any order can move it."""
    x = x.astype(np.float32) * (1 if input_scales is None else input_scales)
    x = reference.rotate(x) if rotated else x
    magnitudes = _Weights(*(None if part is None else abs(part.astype(np.float32)) for part in weights))
    want = reference.float_matmul(x, reference.dequantize_blocks(*weights, block).T)
    scale = reference.float_matmul(abs(x), reference.dequantize_blocks(*magnitudes, block).T)
    return want.astype(np.float32), (x.shape[-1] + 8) * 2.0**-24 * scale
