"""Cases for the weight formats: quantizing into them, multiplying by them, and looking up their entries."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from tilewright import reference
from tilewright.dtypes import Array, DType, bf16, f16, f32, i8
from tilewright.formats import NIBBLE_BLOCK, Format
from tilewright.isa import Isa
from tilewright.kernels.gemm import Epilogue, Gemm, PackWeights
from tilewright.kernels.lookup import LookUpColumns, LookUpRows
from tilewright.kernels.quantize_blocks import QuantizeBlocks
from tilewright.kernels.quantize_stepped import QuantizeStepped
from tilewright.kernels.rotation import RUN, Rotate
from tilewright.nn import embedding
from tilewright.ops import Quantized, matmul, pack, quantize
from tilewright.ops.recipes import quantized_recipe
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry

# Between them, these have every feature of a format, and every type of scale.
_FORMATS = {
    "rotated": Format(i8, f32, rotated=-2, input_scales=True),
    "block32": Format(i8, f16, block=32),
    "int4": Format(i8, bf16, bits=4, block=32),
    "int4_block128_offsets": Format(i8, f32, f32, bits=4, block=128),
    "stepped": Format(i8, f32, bits=4, rotated=-2, stepped=True),
}
_LOOKED_UP = ("rotated", "int4_block128_offsets", "stepped")


@dataclass(frozen=True)
class _Options:
    bits: int
    offsets: bool = False
    rotate: bool = False


_QUANTIZINGS = {
    "blocks_offsets_rotated": _Options(8, offsets=True, rotate=True),
    "int4": _Options(4),
    "int4_offsets": _Options(4, offsets=True),
}


def entries(isa: Isa) -> Iterator[KernelInfo]:
    for variant, format in _FORMATS.items():
        recipe = quantized_recipe(isa, f32, format, k=1)
        generators = Gemm(isa, recipe, Epilogue(f32)), PackWeights(isa, recipe.layout)
        yield entry("gemm", (f32, i8), recipe.tile, generators, _products, variant)
        if variant in _LOOKED_UP:
            columns = LookUpColumns(isa, bool(format.rotated), format.input_scales, recipe.layout)
            rows = LookUpRows(isa, bool(format.rotated), False, format.offsets is not None, scaled_columns=False)
            yield entry("embedding", (i8,), (recipe.layout.columns, RUN), (columns, rows), _look_ups, variant)
    for variant, options in _QUANTIZINGS.items():
        kernel = QuantizeBlocks(isa, f32, options.bits == 4, options.offsets)
        rotations = [Rotate(isa, f32, inverse=False)] if options.rotate else []
        yield entry("quantize", (f32,), (kernel.lanes,), [kernel, *rotations], _quantizings, variant)
    yield entry("quantize", (f32,), (NIBBLE_BLOCK,), [QuantizeStepped(isa, f32)], _steppings, "stepped")


def _products(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    rows, columns, _ = kernel.tile
    format = _FORMATS[kernel.variant]
    depths = [*around(format.block or RUN), 777]
    for m, n in product(sorted({*range(1, rows + 1), *around(rows), 37}), [*around(columns), 8 * columns + 3]):
        k = int(rng.choice(depths))
        x = _with_a_hard_row(rng, random_values(rng, (m, k), f32))
        b, input_scales = _random_weights(rng, format, k, n)
        options = {"block": format.block, "rotated": bool(format.rotated), "input_scales": input_scales}
        want = reference.weights_matmul(x, b.codes, b.scales, b.offsets, **options)  # type: ignore[arg-type]
        out = placed(rng, np.full_like(want, 7))
        yield Case(f"{m}x{n}x{k}", matmul(placed(rng, x), pack(b, input_scales=input_scales), out=out), want)


def _look_ups(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    format = _FORMATS[kernel.variant]
    block = format.block
    for n, k in product(around(kernel.tile[0]), around(kernel.tile[1])):
        head, input_scales = _random_weights(rng, format, k, n)
        table, ids = head.T, rng.integers(n, size=9)
        want = reference.look_up(
            ids, table.codes, table.scales, table.offsets, block=block, rotated=bool(format.rotated)
        )
        yield Case(f"rows of {n}x{k}", embedding(placed(rng, ids), table), want)
        scaled = want if input_scales is None else want * input_scales
        yield Case(f"columns of {k}x{n}", embedding(ids, pack(head, input_scales=input_scales)), scaled)


def _quantizings(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    options = _QUANTIZINGS[kernel.variant]
    for rows, block in product(around(kernel.tile[0]), (16, 32, 256)):
        columns = int(rng.choice(around(block)))
        x = _with_a_hard_row(rng, random_values(rng, (rows, columns), f32))
        got = quantize(placed(rng, x), "row", block=block, **vars(options))
        values = reference.rotate(x) if options.rotate else x
        wanted = reference.quantize_blocks(values, block, bits=options.bits, offsets=options.offsets)
        for part, want in zip(("codes", "scales", "offsets"), wanted, strict=True):
            if want is not None:
                yield Case(f"the {part} of {rows}x{columns} in blocks of {block}", getattr(got, part), want)


def _steppings(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for rows, columns in product((1, 2, 19), (*around(kernel.tile[0]), 777)):
        spread = rng.uniform(0, 1, (rows, columns)).astype(np.float32) ** 8  # so that blocks take every step
        x = _with_a_hard_row(rng, random_values(rng, (rows, columns), f32) * spread)
        got = quantize(placed(rng, x), "row", bits=4, stepped=True, rotate=False)
        for part, want in zip(("codes", "scales", "steps"), reference.quantize_stepped(x), strict=True):
            yield Case(f"the {part} of {rows}x{columns}", getattr(got, part), want)


def _with_a_hard_row(rng: np.random.Generator, x: Array) -> Array:
    """Often, one row is made zero or tiny, or gets a value that is not finite."""
    row, kind = rng.integers(len(x)), rng.integers(6)
    if kind == 0:
        x[row] *= np.float32(rng.choice([0, 1e-40, 1e-38]))
    if kind == 1:
        x[row, rng.integers(x.shape[1])] = rng.choice([np.nan, np.inf, -np.inf])
    return x


def _random_weights(rng: np.random.Generator, format: Format, k: int, n: int) -> tuple[Quantized, Array | None]:
    """A (K, N) matrix whose codes reach both of their limits, and its input scales."""
    assert format.scales
    codes = random_values(rng, (k, n), i8) >> (4 if format.nibbles else 0)
    steps = rng.integers(1, 17, format.blocks_in((k, n)), np.uint8) if format.stepped else None
    if steps is not None:
        each = steps.repeat(32, 0)[:k].astype(int)
        codes = ((codes + 8) * each - 15 * each // 2).astype(np.int8)
    shape = (-(-k // (format.block or k)), n)

    def factors(dtype: DType) -> Array:
        return placed(rng, random_values(rng, shape, dtype).astype(np.float32))

    b = Quantized(
        placed(rng, codes),
        factors(format.scales),
        bits=format.bits,
        block=format.block_shape,
        offsets=factors(format.offsets) if format.offsets else None,
        rotated=format.rotated,
        steps=None if steps is None else placed(rng, steps),
    )
    return b, random_values(rng, (k,), f32) if format.input_scales else None
