"""Matrix products, with the quantizing and packing that feed them."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

import tilewright as tw
from fuzzing.dice import BYTES, FLOAT32, FLOATS, Dice
from fuzzing.judge import Judge
from tilewright import reference
from tilewright.calls.control import current_isa
from tilewright.isa import Isa
from tilewright.ops.thin import sums_in_lanes

ACTIVATIONS = (None, "relu", "gelu", "gelu_rough", "silu", "gelu_tanh", "tanh", "sigmoid", (-3, 0.5))

_SIZES = [*[(20, 100, 300)] * 10, *[(300, 300, 900)] * 5, *[(1000, 300, 70)] * 4]  # M, N, K
_SIZES += [(20_000, 3, 5), (3, 20_000, 5), (3, 3, 50_000)]
_ORDERED_SIZES = [(20, 100, 300), (300, 300, 100), (40, 3000, 100)]  # their reference takes a term at a time
_codes_and_scales = attrgetter("codes", "scales")


def quantized_products(dice: Dice, judge: Judge) -> Callable[[], None]:
    a_type = dice.pick(*FLOATS, np.dtype(np.float64))
    inputs = dice.pick("row", "row", "group")
    multiply = with_epilogue(dice, judge)

    def draw() -> None:
        a, b = operands(dice, a_type, FLOAT32)
        per = dice.pick("column", "tensor")
        codes, scales = reference.quantize(b, per)
        call = partial(tw.quantize, dice.place(b), per)
        right = judge.check(f"quantize {b.shape} per {per}", call, (codes, scales), read=_codes_and_scales)
        left = dice.place(a)
        rows = reference.quantize(a, "row")
        product = reference.quantized_matmul(*rows, codes, scales)
        if b.ndim == 2:
            call = partial(tw.pack, right, inputs=inputs)
            right = judge.check(f"pack {b.shape}", call, codes, read=lambda packed: packed.unpack().codes)
            product = reference.grouped_matmul(a, codes, scales) if inputs == "group" else product
        elif dice.chance(0.5):
            left = judge.check(f"quantize {a.shape}", partial(tw.quantize, left, "row"), rows, read=_codes_and_scales)
        multiply(f"{a.shape} @ {b.shape}, {inputs}", left, right, product)

    return draw


def integer_products(dice: Dice, judge: Judge) -> Callable[[], None]:
    a_type, b_type = dice.pick(*BYTES), dice.pick(*BYTES)
    out_type = dice.pick(np.int32, np.int64)

    def draw() -> None:
        a, b = operands(dice, a_type, b_type)
        if b.ndim == 2 and b.shape[1] and dice.chance(0.1):
            b = b[:, 0]
        want = reference.integer_matmul(a, b).astype(out_type if a.shape[-1] < 30_000 else np.int64)
        right = tw.pack(dice.place(b)) if b.ndim == 2 and dice.chance(0.5) else dice.place(b)
        call = partial(tw.matmul, dice.place(a), right, out=dice.place(np.asarray(~want)))
        judge.check(f"{a.shape} @ {b.shape}", call, want, multiplies=want.size * a.shape[-1])

    return draw


def float_products(dice: Dice, judge: Judge) -> Callable[[], None]:
    a_type, b_type = dice.pick(*FLOATS), dice.pick(*FLOATS, BYTES[0])

    def draw() -> None:
        a, b = operands(dice, a_type, b_type, special=False)
        right = dice.place(b)
        if b_type in BYTES:
            if b.ndim > 2:
                return
            right = tw.pack(tw.Quantized(right, 1.0), inputs="float")
        want = reference.float_matmul(a, b).astype(np.float32)
        bound = (a.shape[-1] + 2) * 2.0**-24 * reference.float_matmul(abs(a), abs(b.astype(np.float32)))
        call = partial(tw.matmul, dice.place(a), right, out_dtype=np.float32)
        judge.check(f"{a.shape} @ {b.shape}", call, want, tolerance=bound, multiplies=want.size * a.shape[-1])

    return draw


def bfloat16_products(dice: Dice, judge: Judge) -> Callable[[], None]:
    """Their bits follow the set's order, however near the least and the greatest floats their terms are."""
    multiply, isa = with_epilogue(dice, judge), current_isa()
    extreme = isa.bfloats is not None  # other sets need not fuse, which shows where a product leaves float32's range

    def values(x: np.ndarray, axis: int) -> np.ndarray:
        exponents = dice.rng.choice([0, 0, 0, dice.pick(0, -56, -62, -70, -126, 62) * extreme], x.shape[axis])
        return (x * np.expand_dims(2.0**exponents, -3 - axis)).astype("bfloat16")

    def draw() -> None:
        a, b = operands(dice, FLOAT32, FLOAT32, extreme, _ORDERED_SIZES)
        a, b = values(a, -2), values(b, -1)
        if sums_in_lanes(*b.shape[-2:]):  # these have the order of other floats
            return
        right = tw.pack(dice.place(b)) if b.ndim == 2 and dice.chance(0.5) else dice.place(b)
        multiply(f"{a.shape} @ {b.shape}", dice.place(a), right, _in_order(a, b, isa))

    return draw


def _in_order(a: np.ndarray, b: np.ndarray, isa: Isa) -> np.ndarray:
    """A product of two bfloat16 is exact in float64, so each step rounds as a fused one does."""
    a, b, k = a.astype(np.float64), b.astype(np.float64), a.shape[-1]
    total = zero = np.zeros((a[..., :0] @ b[..., :0, :]).shape, np.float32)

    def chain(total: np.ndarray, terms: range) -> np.ndarray:
        for term in terms:
            total = (total + a[..., term, None] * b[..., term, None, :]).astype(np.float32)
        return total

    depth = 32 if isa.matrix_dots else 2 if isa.bfloats else 1
    for first in range(0, k, depth):
        run = range(k)[first : first + depth]
        total = total + (chain(zero, run[::2]) + chain(zero, run[1::2])) if depth == 32 else chain(total, run[::-1])
    return total


def operands(
    dice: Dice, a_type: np.dtype, b_type: np.dtype, special: bool = True, sizes: list[tuple[int, int, int]] = _SIZES
) -> tuple[np.ndarray, np.ndarray]:
    batch = dice.batch()
    m, n, k = map(dice.size, dice.pick(*sizes))
    if dice.chance(0.25):  # at the edges of a matrix unit's registers, which log-uniform sizes seldom meet all at once
        m, n, k = (dice.pick(16, 32, 48, 64, 96, 128, 256) + dice.pick(-1, 0, 1) for _ in range(3))
        batch = batch[:1]
    a, b = dice.pick((batch, ()), (batch, ()), (batch, dice.shrunk(batch)), (dice.shrunk(batch), batch))
    return dice.values((*a, m, k), a_type, special), dice.values((*b, k, n), b_type, special)


def with_epilogue(dice: Dice, judge: Judge) -> Callable[..., None]:
    """Draws an epilogue, and gives a function that checks `gemm` with it, from the product that it should finish."""
    c_type = dice.pick(None, *FLOATS)
    residual_type = dice.pick(None, None, None, *FLOATS)
    out_type = dice.pick(*FLOATS)
    activation = dice.pick(*ACTIVATIONS)

    def multiply(note: str, left: object, right: object, product: np.ndarray) -> None:
        addends = {
            name: dice.values(dice.pick(product.shape, dice.shrunk(product.shape)), dtype)
            for name, dtype in (("c", c_type), ("residual", residual_type))
            if dtype is not None
        }
        options = {"alpha": dice.pick(1.0, -0.3), "beta": dice.pick(1.0, 0.0, 2.5), "activation": activation}
        want = reference.epilogue(product, **addends, out_dtype=out_type, **options)
        addends = {name: dice.place(x) for name, x in addends.items()}
        out = dice.out(want)
        for x in (*addends.values(), left):
            if isinstance(x, np.ndarray) and x.ndim and (x.shape, x.dtype) == (want.shape, want.dtype):
                out = dice.pick(out, x, x[::-1])
        call = partial(tw.gemm, left, right, **addends, out=out, out_dtype=out_type if out is None else None, **options)
        judge.check(f"{note}, {options}", call, want, multiplies=want.size * left.shape[-1])

    return multiply
