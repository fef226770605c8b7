"""Cases for convolution, pooling, resizing, and products with zero points."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np

from tilewright import nn, reference
from tilewright.dtypes import Array, DType, f32, i8, i32, u8
from tilewright.formats import INT8
from tilewright.isa import Isa
from tilewright.kernels.conv import folds, placements
from tilewright.kernels.conv.images import Bound, EncodeImages
from tilewright.kernels.conv.rows import WindowRows
from tilewright.kernels.conv.tiled_walk import TILE_WINDOWS
from tilewright.kernels.conv.walk import Walk
from tilewright.kernels.gemm import Epilogue, Gemm
from tilewright.kernels.rotation import RUN
from tilewright.nn.depthwise import integer_fold
from tilewright.nn.walks import tiled_walk
from tilewright.nn.windows import Axis
from tilewright.ops import integer_gemm
from tilewright.ops.recipes import plain_recipe, quantized_recipe
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    floats, integers = plain_recipe(isa, f32, f32), plain_recipe(isa, u8, i8)
    codes = quantized_recipe(isa, i8, replace(INT8, rotated=-2), 1)
    encoding = [kernel(isa, f32, True) for kernel in (Bound, EncodeImages)]
    yield entry("conv", [f32, f32], floats.tile, [Gemm(isa, floats, Epilogue(f32), WindowRows())], _float_cases)
    yield entry(
        "conv", [f32, i8], codes.tile, [Gemm(isa, codes, Epilogue(f32), WindowRows()), *encoding], _rotated_cases
    )
    yield entry("conv", [u8, i8], integers.tile, [Gemm(isa, integers, Epilogue(i32), WindowRows())], _integer_cases)
    yield entry("integer_gemm", [u8, i8], integers.tile, [Gemm(isa, integers, Epilogue(i32))], _gemm_cases)

    tile = (TILE_WINDOWS, isa.lanes(f32))
    small = [Axis(size=3)] * 2
    for fold, cases in ((folds.Depthwise(f32, f32), _depthwise_cases), (integer_fold(isa, u8, i8), _integer_cases)):
        walk = tiled_walk(isa, fold, small)(isa, placements.Sliding, fold, Epilogue(fold.result))
        yield entry("depthwise", [fold.dtype, fold.weights], tile, [walk], cases)
    greatest = folds.Greatest(f32)
    walks = [
        walk(isa, placements.Sliding, greatest, Epilogue(f32)) for walk in (Walk, tiled_walk(isa, greatest, small))
    ]
    yield entry("max_pool", [f32], tile, walks, _pooling_cases)
    for name, placement, folding, walk_cases in [
        ("avg_pool", placements.Padded, folds.Mean(f32), _pooling_cases),
        ("resize", placements.Cubic, folds.Mean(f32), _resizing_cases),
        ("conv_transpose", placements.Transposed, folds.Shares(f32), _transposed_cases),
    ]:
        yield entry(name, [f32], tile, [Walk(isa, placement, folding, Epilogue(f32))], walk_cases)


@dataclass(frozen=True)
class Layer:
    """Images and windows that fit each other."""

    pixels: tuple[int, ...]  # the images' shape, bar the channels
    window: tuple[int, ...]
    geometry: list[tuple[int, int, int, int]]

    @classmethod
    def random(cls, rng: np.random.Generator, results: int, last: tuple[int, int, int] | None = None) -> "Layer":
        """With so many results in a line. `last` fixes the size, stride and dilation along the line."""
        axes = []
        for count in [int(rng.integers(1, 4)), results][rng.choice([0, 0, 1]) :]:
            axes.append((count, *rng.choice([1, 1, 2, 2, 3, 4], 3).tolist()))
        axes[-1] = (results, *last) if last else axes[-1]
        extents, geometry = [], []
        for count, size, stride, dilation in axes:
            span = (size - 1) * dilation + 1
            padded = (count - 1) * stride + span + int(rng.integers(stride))
            before = int(rng.integers(span))
            after = int(rng.integers(min(span, padded - before)))
            extents.append(padded - before - after)
            geometry.append((stride, dilation, before, after))
        return cls((int(rng.integers(1, 4)), *extents), tuple(axis[1] for axis in axes), geometry)

    @property
    def options(self) -> dict[str, Any]:
        stride, dilation, *padding = zip(*self.geometry, strict=True)
        return {"stride": stride, "dilation": dilation, "padding": list(zip(*padding, strict=True))}

    def operands(
        self, rng: np.random.Generator, groups: int, inputs: int, outputs: int, x: DType = f32, weight: DType = f32
    ) -> tuple[Array, Array]:
        """With so many inputs and outputs in each group."""
        images = random_values(rng, (*self.pixels, groups * inputs), x)
        return images, random_values(rng, (groups * outputs, inputs, *self.window), weight)


def _layers(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[tuple[Layer, int, int, int]]:
    """With the groups, and the inputs and outputs of each. Results and outputs are around a tile's."""
    for results, columns in zip(
        around(kernel.tile[0]) * 3, rng.permutation(around(kernel.tile[1]) * 3).tolist(), strict=False
    ):
        if kernel.operation == "depthwise":
            yield Layer.random(rng, results, (3, 1, 1)), columns + 1, 1, int(rng.choice([1, 1, 2]))
        else:
            yield Layer.random(rng, results), int(rng.choice([1, 1, 2])), int(rng.choice([2, 3, 17, 70])), columns


def _case(rng: np.random.Generator, call: Any, x: Array, want: Array, tolerance: Any = None, **options: Any) -> Case:
    got = call(placed(rng, x), out=placed(rng, np.full_like(want, 7)), **options)
    return Case(f"{x.shape} with { {k: getattr(v, 'shape', v) for k, v in options.items()} }", got, want, tolerance)


def _float_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for layer, groups, inputs, outputs in _layers(kernel, rng):
        x, weight = layer.operands(rng, groups, inputs, outputs)
        want = reference.float_conv(x, weight, layer.geometry).astype(np.float32)
        error = (weight[0].size + 1) * 2.0**-24 * reference.float_conv(abs(x), abs(weight), layer.geometry)
        yield _case(rng, nn.conv, x, want, error, filter=placed(rng, weight), groups=groups, **layer.options)


def _rotated_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for layer, groups, _, outputs in _layers(kernel, rng):
        if prod(layer.window) > 1:
            x, weight = layer.operands(rng, groups, RUN, outputs)
            filter, want = (
                nn.pack_filter(weight, groups=groups, bits=8),
                reference.quantized_conv(x, weight, layer.geometry),
            )
            yield _case(rng, nn.conv, x, want, filter=filter, **layer.options)


def _integer_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for layer, groups, inputs, outputs in _layers(kernel, rng):
        (x, weight), zero = layer.operands(rng, groups, inputs, outputs, u8, i8), int(rng.integers(1, 256))
        want = reference.integer_conv(x.astype(int) - zero, weight, layer.geometry).astype(np.int32)
        yield _case(
            rng, nn.integer_conv, x, want, filter=placed(rng, weight), groups=groups, x_zero=zero, **layer.options
        )


def _gemm_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for m, n, k in zip(*(rng.permutation(around(size)).tolist() for size in kernel.tile), strict=False):
        a, b, zero = random_values(rng, (m, k), u8), random_values(rng, (k, n), i8), int(rng.integers(1, 256))
        want = reference.integer_matmul(a.astype(int) - zero, b).astype(np.int32)
        yield _case(rng, integer_gemm, a, want, b=placed(rng, b), a_zero=zero)


def _depthwise_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for layer, groups, inputs, outputs in _layers(kernel, rng):
        x, weight = layer.operands(rng, groups, inputs, outputs)
        want = reference.depthwise_conv(x, weight, layer.geometry)
        yield _case(rng, nn.conv, x, want, filter=placed(rng, weight), groups=groups, **layer.options)


def _pooling_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for layer, *_, channels in _layers(kernel, rng):
        x, ceil_mode = random_values(rng, (*layer.pixels, channels), f32), bool(rng.integers(2))
        want = getattr(reference, kernel.operation)(x, layer.window, layer.geometry, ceil_mode)
        yield _case(
            rng, getattr(nn, kernel.operation), x, want, window=layer.window, ceil_mode=ceil_mode, **layer.options
        )


def _resizing_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for layer, *_, channels in _layers(kernel, rng):
        x, size = random_values(rng, (*layer.pixels, channels), f32), rng.integers(1, 20, len(layer.window)).tolist()
        options: dict[str, Any] = {
            "mode": "cubic",
            "antialias": rng.random() < 0.5,
            "exclude_outside": rng.random() < 0.5,
        }
        want = reference.resize(x, list(map(Fraction, size, layer.pixels[1:])), **options).astype(np.float32)
        yield _case(rng, nn.resize, x, want, 1e-5 * abs(x).max(), size=size, **options)


def _transposed_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for layer, groups, inputs, outputs in _layers(kernel, rng):
        x, weight = layer.operands(rng, groups, outputs, inputs)
        x = random_values(rng, (*reference.windows(x, layer.window, layer.geometry).shape[:-2], len(weight)), f32)
        geometry = [(stride, dilation, before, 0) for stride, dilation, before, _ in layer.geometry]
        want = reference.conv_transpose(x, weight, geometry, groups).astype(np.float32)
        error = 1e-5 * reference.conv_transpose(abs(x), abs(weight), geometry, groups)
        options = replace(layer, geometry=geometry).options
        yield _case(rng, nn.conv_transpose, x, want, error, filter=placed(rng, weight), groups=groups, **options)
