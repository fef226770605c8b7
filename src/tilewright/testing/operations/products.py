"""Cases for the matrix products."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from tilewright import reference
from tilewright.dtypes import BY_NAME, BYTES, FLOATS, Array, DType, f32, i8, i32
from tilewright.formats import INT8, Inputs
from tilewright.isa import Isa
from tilewright.isa.records import MAX_TILE_ROWS
from tilewright.kernels.gemm import Epilogue, Gemm, PackWeights, Recipe
from tilewright.ops import Quantized, gemm, matmul, pack
from tilewright.ops.recipes import plain_recipe, quantized_recipe
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    for inputs in get_args(Inputs):
        yield _entry(isa, quantized_recipe(isa, f32, replace(INT8, inputs=inputs), k=1), f32, inputs)
    yield _entry(isa, quantized_recipe(isa, i8, INT8, k=1), f32, "row")
    for a, b in itertools.product(BYTES, BYTES):
        yield _entry(isa, plain_recipe(isa, a, b), i32)
    for dtype in FLOATS:
        yield _entry(isa, plain_recipe(isa, dtype, dtype), dtype)


def _entry(isa: Isa, recipe: Recipe, out: DType, variant: str = "") -> KernelInfo:
    types = (recipe.inputs.dtype, recipe.weights.dtype)
    generators = Gemm(isa, recipe, Epilogue(out)), PackWeights(isa, recipe.layout)
    return entry("gemm", types, recipe.tile, generators, cases, variant)


def cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    rows, columns, step = kernel.tile
    a_type, b_type = (BY_NAME[name] for name in kernel.types)
    depths = [*around(step), 127, 128, 129, 300, 777]
    heights = range(1, min(rows, MAX_TILE_ROWS) + 1)  # each is a tile of its own
    halves = around(rows // 2) if rows > MAX_TILE_ROWS else []  # a matrix unit may leave out the lower one
    for m in sorted({*heights, *halves, *around(rows), 37}):
        for n in [*around(columns), 8 * columns + 3]:
            k = int(rng.choice(depths))
            a, b = random_values(rng, (m, k), a_type), random_values(rng, (k, n), b_type)
            yield _case(rng, f"{m}x{n}x{k}", a, b, kernel.variant or None, a_type)  # type: ignore[arg-type]


def _case(rng: np.random.Generator, shape: str, a: Array, b: Array, inputs: Inputs | None, a_type: DType) -> Case:
    (m, k), n = a.shape, b.shape[1]
    left: Any = placed(rng, a)
    if not inputs and not a_type.is_float:
        want = reference.integer_matmul(a, b).astype(i32.numpy)
        return Case(shape, matmul(left, placed(rng, b), out=placed(rng, ~want)), want)

    b_scales = rng.uniform(0.001, 0.01, (1, n)).astype(np.float32) if inputs else np.ones((1, n), np.float32)
    right = pack(Quantized(placed(rng, b), placed(rng, b_scales)), inputs=inputs) if inputs else placed(rng, b)
    error = None
    if inputs == "group":
        product = reference.grouped_matmul(a, b, b_scales)
    elif inputs == "row" and a_type.is_float:
        product = reference.quantized_matmul(*reference.quantize(a, "row"), b, b_scales)
    elif inputs == "row":
        a_scales = rng.uniform(-0.1, 0.1, (m, 1)).astype(np.float32)
        left, product = (
            Quantized(left, placed(rng, a_scales)),
            reference.quantized_matmul(a, a_scales, b, b_scales),
        )
    else:
        product = reference.float_matmul(a, b) * b_scales
        error = (k + 4) * 2.0**-24 * reference.float_matmul(abs(a), abs(b.astype(np.float32))) * b_scales

    # One epilogue takes every step, and the shape of c is a run-time matter: so a single kernel is compiled.
    out_type = a_type if a_type.is_float else f32
    c = random_values(rng, [(n,), (m, 1), (m, n), ()][rng.integers(4)], f32)
    options: dict[str, Any] = {
        "alpha": rng.uniform(0.5, 1),
        "beta": rng.uniform(-2, 2),
        "activation": (-90, 100),
    }
    residual = random_values(rng, [(m, n), (m, n), (n,), (m, 1)][rng.integers(4)], f32)
    want = reference.epilogue(product, c, residual=residual, out_dtype=out_type.numpy, **options)
    out = placed(rng, np.full_like(want, np.nan))
    got = gemm(left, right, placed(rng, np.asarray(c)), residual=placed(rng, residual), out=out, **options)
    if error is not None:  # a sum that is slightly off may round to the next value of the result's type
        last_bit = {"float32": 2.0**-22, "float16": 2.0**-10, "bfloat16": 2.0**-7}[out_type.name]
        error += last_bit * abs(want.astype(np.float64)) + 2.0**-22 * (abs(product) + 8)
    return Case(f"{shape} with c of shape {np.shape(c)}", got, want, error)
