"""A seeded differential fuzzer: the public interface against the reference, between guard pages.

    python tools/fuzz.py --first 0 --rounds 40 --calls 200

A round draws what selects code (instruction set, types, epilogue), and then makes many calls with it.
"""

import argparse
import faulthandler
import sys
from collections.abc import Callable, Iterator
from functools import partial

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright import reference
from tilewright.dtypes import from_numpy
from tilewright.isa import ISAS, runnable, twin
from tilewright.ops import launch
from tilewright.ops.control import forcing
from tilewright.testing.case import Case, placed, random_values

FLOATS = [np.dtype(t) for t in (np.float32, np.float16, ml_dtypes.bfloat16)]
BYTES = [np.dtype(np.int8), np.dtype(np.uint8)]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1e-36, 6e-8, 65504.0, 3e38]
Draw = Callable[[], Iterator[Case]]


class Dice:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, most: int, least: int = 0) -> int:
        """Log-uniform, so that small sizes, where the edges are, are common."""
        return 0 if not least and self.rng.random() < 0.02 else int(most ** self.rng.random())

    def batch(self) -> tuple[int, ...]:
        return tuple(self.size(4) for _ in range(self.pick(0, 0, 0, 1, 1, 2, 3)))

    def shrunk(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A shape that broadcasts to this one."""
        return tuple(self.pick(1, n, n) for n in shape[self.rng.integers(len(shape) + 1) :])

    def values(self, shape: tuple[int, ...], dtype: np.dtype, special: bool = True) -> np.ndarray:
        x = np.array(random_values(self.rng, shape, from_numpy(dtype)))
        if special and x.size and dtype not in BYTES and self.rng.random() < 0.25:
            x.flat[self.rng.integers(x.size, size=2)] = self.rng.choice(SPECIAL, 2)
            x *= dtype.type(self.pick(1, 1, 1e-37, 1e30))
        return x

    def place(self, x: np.ndarray) -> np.ndarray:
        """The same values with other strides, or misaligned, or in the other byte order."""
        form = self.rng.integers(12)
        if form == 0 and x.dtype.kind == "f":
            return x.astype(x.dtype.newbyteorder())
        if form == 1:
            return _misaligned(x)
        order = self.rng.permutation(x.ndim) if form < 5 else np.arange(x.ndim)
        return placed(self.rng, x.transpose(order)).transpose(np.argsort(order))


def _misaligned(x: np.ndarray) -> np.ndarray:
    shifted = tw.testing.guarded(np.frombuffer(b"\0" + x.tobytes(), np.uint8), at_end=False)
    return shifted[1:].view(x.dtype).reshape(x.shape)


def operands(dice: Dice, a_type: np.dtype, b_type: np.dtype, special: bool = True) -> tuple[np.ndarray, np.ndarray]:
    batch, (m, n, k) = (
        dice.batch(),
        (dice.size(most) for most in dice.pick((20, 100, 300), (20, 100, 300), (300, 300, 900))),
    )
    a, b = dice.pick((batch, ()), (batch, ()), (batch, dice.shrunk(batch)), (dice.shrunk(batch), batch))
    return dice.values((*a, m, k), a_type, special), dice.values((*b, k, n), b_type, special)


def quantized_products(dice: Dice) -> Draw:
    a_type, c_type, out_type = dice.pick(*FLOATS, np.dtype(np.float64)), dice.pick(None, *FLOATS), dice.pick(*FLOATS)
    inputs, activation = dice.pick("row", "row", "group"), dice.pick(None, "relu", "gelu", "silu", (-3, 0.5))

    def draw() -> Iterator[Case]:
        a, b = operands(dice, a_type, FLOATS[0])
        per = dice.pick("column", "tensor")
        right, (codes, scales) = tw.quantize(dice.place(b), per), reference.quantize(b, per)
        yield Case(f"codes of {b.shape} per {per}", right.codes, codes)
        left, product = dice.place(a), reference.quantized_matmul(*reference.quantize(a, "row"), codes, scales)
        if b.ndim == 2:
            right = tw.pack(right, inputs=inputs)
            yield Case(f"unpacked {b.shape}", right.unpack().codes, codes)
            product = reference.grouped_matmul(a, codes, scales) if inputs == "group" else product
        elif dice.rng.random() < 0.5:
            left = tw.quantize(left, "row")
            yield Case(f"scales of {a.shape}", left.scales, reference.quantize(a, "row")[1])
        c = None if c_type is None else dice.values(dice.shrunk(product.shape), c_type)
        options = {"alpha": dice.pick(1.0, -0.3), "beta": dice.pick(1.0, 0.0, 2.5), "activation": activation}
        want = reference.epilogue(product, c, out_dtype=out_type, **options)
        addend, out = None if c is None else dice.place(c), dice.pick(None, dice.place(np.full_like(want, 7)))
        for x in (addend, left):
            if isinstance(x, np.ndarray) and x.ndim and (x.shape, x.dtype) == (want.shape, want.dtype):
                out = dice.pick(out, x, x[::-1])
        got = tw.gemm(left, right, addend, out=out, out_dtype=out_type if out is None else None, **options)
        yield Case(f"{a.shape} @ {b.shape}, {inputs}, {options}", got.astype(out_type), want)

    return draw


def integer_products(dice: Dice) -> Draw:
    a_type, b_type, out_type = dice.pick(*BYTES), dice.pick(*BYTES), dice.pick(np.int32, np.int64)

    def draw() -> Iterator[Case]:
        a, b = operands(dice, a_type, b_type)
        if b.ndim == 2 and b.shape[1] and dice.rng.random() < 0.1:
            b = b[:, 0]
        want = reference.integer_matmul(a, b).astype(out_type)
        right = tw.pack(dice.place(b)) if b.ndim == 2 and dice.pick(True, False) else dice.place(b)
        yield Case(f"{a.shape} @ {b.shape}", tw.matmul(dice.place(a), right, out=dice.place(np.asarray(~want))), want)

    return draw


def float_products(dice: Dice) -> Draw:
    a_type, b_type = dice.pick(*FLOATS), dice.pick(*FLOATS, BYTES[0])

    def draw() -> Iterator[Case]:
        a, b = operands(dice, a_type, b_type, special=False)
        right = dice.place(b)
        if b_type in BYTES:
            if b.ndim > 2:
                return
            right = tw.pack(tw.Quantized(right, 1.0), inputs="float")
        bound = (a.shape[-1] + 2) * 2.0**-24 * reference.float_matmul(abs(a), abs(b.astype(np.float32)))
        got = tw.matmul(dice.place(a), right, out_dtype=np.float32)
        yield Case(f"{a.shape} @ {b.shape}", got, reference.float_matmul(a, b).astype(np.float32), bound)

    return draw


def reductions(dice: Dice) -> Draw:
    dtype = dice.pick(*FLOATS, *BYTES)

    def draw() -> Iterator[Case]:
        rank = dice.pick(1, 2, 2, 3, 4)
        x = dice.values(tuple(dice.size(round(100_000 ** (1 / rank)), 1) for _ in range(rank)), dtype)
        axis = dice.pick(None, int(dice.rng.integers(-rank, rank)), tuple(dice.rng.permutation(rank)[:2].tolist()))
        (low, high), note = reference.minmax(x, axis), f"{x.shape} along {axis}"
        yield Case(f"minmax of {note}", np.stack(tw.minmax(dice.place(x), axis)), np.stack([low, high]))
        yield Case(f"min of {note}", tw.min(dice.place(x), axis), low)
        yield Case(f"max of {note}", tw.max(dice.place(x), axis), high)
        pairs = dice.rng.integers(-32768, 32768, (*dice.batch(), dice.size(3000), 2), np.int16)
        want = reference.square_abs(pairs)
        yield Case(f"square_abs of {pairs.shape}", tw.square_abs(dice.place(pairs), out=dice.place(~want)), want)

    return draw


def layouts(dice: Dice) -> Draw:
    dtype, side = dice.pick(*FLOATS, *BYTES, np.dtype(np.float64)), dice.pick("lhs", "rhs")
    sizes = dice.pick(1, 2, 3, 4, 8, 16), dice.pick(1, 2, 3, 4, 8, 16), dice.pick(1, 2, 3)
    flags = {"transpose": dice.pick(True, False), "interleave": dice.pick(True, False)}
    ours, theirs = (partial(getattr(module, f"reshape_{side}"), **flags) for module in (tw.layout, reference))
    restore = getattr(tw.layout, f"restore_{side}")

    def draw() -> Iterator[Case]:
        x = dice.values((*dice.batch(), dice.size(200), dice.size(200)), dtype)
        want, note = theirs(x, *sizes), f"{side} of {x.shape}, {sizes}, {flags}"
        # Layouts keep the byte order that they are given.
        yield Case(f"reshape {note}", ours(dice.place(x), *sizes).astype(dtype), want)
        yield Case(f"restore {note}", restore(dice.place(want), x.shape, *sizes, **flags).astype(dtype), x)

    return draw


FAMILIES = [quantized_products, quantized_products, integer_products, float_products, reductions, layouts]


@np.errstate(all="ignore")
def run_round(seed: int, calls: int, twins: bool) -> int:
    dice, family, count = Dice(seed), FAMILIES[seed % len(FAMILIES)], 0
    others = [twin(isa) for isa in ISAS if isa not in runnable()] if twins else []
    isa = dice.pick(runnable()[0], dice.pick(*runnable(), *others))
    print(f"round {seed}: {family.__name__} on {isa.name}", flush=True)  # the last line names a crash
    with forcing(isa):
        draw = family(dice)
        while count < calls:
            tw.set_num_threads(dice.pick(1, 1, 2, 5))
            for case in draw():
                count += 1
                if fault := case.fault():
                    sys.exit(f"{case.description}: {fault}. Replay it with --first {seed} --rounds 1 --calls {count}")
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first round's seed")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--calls", type=int, default=200, help="checked calls in each round")
    parser.add_argument("--no-twins", action="store_true", help="only the instruction sets that run here")
    args = parser.parse_args()
    faulthandler.enable()
    allocate = launch.aligned_empty  # packed weights get a guard page too, and start out dirty
    launch.aligned_empty = lambda shape: tw.testing.guarded(allocate(shape) | 0xFF)
    seeds = range(args.first, args.first + args.rounds)
    print(sum(run_round(seed, args.calls, not args.no_twins) for seed in seeds), "calls matched the reference")


if __name__ == "__main__":
    main()
