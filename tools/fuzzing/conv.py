"""Convolution, pooling and resizing, and products with zero points."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

import tilewright as tw
from fuzzing.dice import BYTES, FLOAT32, FLOATS, Dice
from fuzzing.judge import Judge
from fuzzing.products import ACTIVATIONS, operands
from tilewright import reference
from tilewright.nn import resizing, strips
from tilewright.testing.operations.conv import Layer

_IMAGES_PER_LAYER = 5


def convolutions(dice: Dice, judge: Judge) -> Callable[[], None]:
    x_type, activation, transposed = dice.pick(*FLOATS), dice.pick(*ACTIVATIONS), dice.chance(0.3)
    bits, layers = dice.pick(8, 8, None), _layers(dice, _last_axis(dice))
    _cut_into_strips(dice)

    def draw() -> None:
        layer, (groups, inputs, outputs) = next(layers)
        x = dice.values((*layer.pixels, groups * inputs), x_type, special=bool(bits))
        x = dice.pick(x, np.maximum(x, x_type.type(0)))  # whose codes lie near the least
        weight = dice.values((groups * outputs, inputs, *layer.window), FLOAT32, special=False)
        conv, convolve, options = tw.nn.conv, reference.quantized_conv if bits else reference.float_conv, layer.options
        if transposed:
            extra = [dice.below(3) for _ in layer.window]
            geometry = [(*axis[:3], -more) for axis, more in zip(layer.geometry, extra, strict=True)]
            options = replace(layer, geometry=[(*axis[:3], 0) for axis in geometry]).options | {"output_padding": extra}
            weight = weight.reshape(groups * inputs, outputs, *layer.window)
            conv, sums = tw.nn.conv_transpose, lambda x, w: reference.conv_transpose(x, w, geometry, groups, convolve)
        else:
            sums = partial(convolve, geometry=layer.geometry)
        exact, filter = sums(x, weight), tw.nn.pack_filter(weight, groups=groups, bits=bits, transposed=transposed)
        note = f"{conv.__name__} of {x_type} {x.shape} by {filter}, {options}"
        if bits:
            bias, residual = (dice.values(dice.shrunk(exact.shape), FLOAT32) for _ in range(2))
            want, tolerance = reference.epilogue(exact, bias, activation=activation, residual=residual), None
            options |= {"bias": dice.place(bias), "activation": activation, "residual": dice.place(residual)}
        else:
            want, tolerance = exact.astype(np.float32), 1e-5 * sums(abs(x), abs(weight))
            filter = dice.pick(filter, dice.place(weight))
        call = partial(conv, dice.place(x), filter, **options, groups=groups, out=dice.place(np.full_like(want, 7)))
        judge.check(note, call, want, tolerance=tolerance, multiplies=_multiplies(x, want, weight))

    return draw


def zero_points(dice: Dice, judge: Judge) -> Callable[[], None]:
    x_type, weight_type, out_type = dice.pick(*BYTES), dice.pick(*BYTES), dice.pick(None, *BYTES)
    layers = _layers(dice, _last_axis(dice))
    _cut_into_strips(dice)

    def zero(shape: tuple[int, ...], dtype: np.dtype) -> int | np.ndarray:
        return dice.pick(0, int(dice.values((), dtype)), dice.values(shape, dtype))

    def check(note: str, call: partial, sums: np.ndarray, multiplies: int) -> None:
        bias = dice.rng.integers(-9999, 9999, sums.shape[-1:], np.int32)
        want, options = (sums + bias).astype(np.int32), {"bias": dice.place(bias)}
        if out_type:
            scale = np.asarray(2.0 ** -dice.rng.integers(1, 12, dice.pick((), bias.shape)), np.float32)  # many ties
            options |= {"scale": scale, "out_zero": zero((), out_type), "out_dtype": out_type}
            want = reference.requantize(want, scale, options["out_zero"], out_type)
        judge.check(note, partial(call, **options, out=dice.out(want)), want, multiplies=multiplies)

    def draw() -> None:
        layer, (groups, inputs, outputs) = next(layers)
        x = dice.values((*layer.pixels, groups * inputs), x_type)
        weight = dice.values((groups * outputs, inputs, *layer.window), weight_type)
        zeros = {"x_zero": zero((), x_type), "filter_zero": zero(weight.shape[:1], weight_type)}
        centered = (weight.T.astype(int) - zeros["filter_zero"]).T
        sums = reference.integer_conv(x.astype(int) - zeros["x_zero"], centered, layer.geometry)
        filter = tw.nn.pack_filter(weight, groups=groups) if dice.chance(0.5) else dice.place(weight)
        call = partial(tw.nn.integer_conv, dice.place(x), filter, groups=groups, **zeros, **layer.options)
        check(f"{x.shape} by {weight.shape}, {layer.options}", call, sums, _multiplies(x, sums, weight))

        a, b = operands(dice, x_type, weight_type)
        if a.shape[-1] < 30_000:
            zeros = {"a_zero": zero((*a.shape[:-1], 1), x_type), "b_zero": zero(b.shape[-1:], weight_type)}
            sums = reference.integer_matmul(a.astype(int) - zeros["a_zero"], b.astype(int) - zeros["b_zero"])
            right = tw.pack(b) if b.ndim == 2 and dice.chance(0.5) else dice.place(b)
            call = partial(tw.integer_gemm, dice.place(a), right, **zeros)
            check(f"{a.shape} @ {b.shape}", call, sums, sums.size * a.shape[-1])

    return draw


def pooling_and_resizing(dice: Dice, judge: Judge) -> Callable[[], None]:
    dtype, layers = dice.pick(*FLOATS, *BYTES), _layers(dice, None)
    _cut_into_strips(dice)

    def check(function: Callable, x: np.ndarray, want: np.ndarray, tolerance=None, **options) -> None:
        call = partial(function, dice.place(x), **options, out=dice.place(np.full_like(want, 7)))
        judge.check(f"{function.__name__} of {dtype} {x.shape}, {options}", call, want, tolerance=tolerance)

    def draw() -> None:
        (layer, _), ceil_mode, counts = next(layers), dice.chance(0.5), dice.chance(0.5)
        x, options = dice.values((*layer.pixels, dice.size(150)), dtype), layer.options
        options |= {"window": layer.window, "ceil_mode": ceil_mode}
        check(tw.nn.max_pool, x, reference.max_pool(x, layer.window, layer.geometry, ceil_mode), 0, **options)
        if dtype in FLOATS:
            want = reference.avg_pool(x, layer.window, layer.geometry, ceil_mode, counts)
            check(tw.nn.avg_pool, x, want, count_padding=counts, **options)

        extents = layer.pixels[1:]
        scales = [max(Fraction(dice.size(40, 1), dice.pick(n, 10)), Fraction(1, n)) for n in extents]
        options = {"coordinates": dice.pick(*resizing._COORDINATES), "rounding": dice.pick(*resizing._ROUNDINGS)}
        check(tw.nn.resize, x, reference.resize(x, scales, **options), scale=list(map(float, scales)), **options)
        if dtype in FLOATS:
            x = dice.values(x.shape, dtype, special=False)
            options |= {"mode": dice.pick("linear", "cubic"), "antialias": counts, "exclude_outside": ceil_mode}
            want = reference.resize(x, scales, **options).astype(np.float32)
            check(tw.nn.resize, x, want, 1e-3, scale=list(map(float, scales)), **options)

    return draw


def _cut_into_strips(dice: Dice) -> None:
    strips._STRIP_BYTES = dice.pick(4 << 20, 4 << 20, 50_000)


def _last_axis(dice: Dice) -> tuple[int, int, int] | None:
    """A depthwise filter has a kernel for each width and stride, so a round keeps to a few."""
    return dice.pick(None, (3, 1, 1), (3, 2, 1), (dice.size(12, 1), dice.size(4, 1), 1))


def _layers(dice: Dice, last: tuple[int, int, int] | None) -> Iterator[tuple[Layer, tuple[int, int, int]]]:
    """With their channels. Options select a prepared call, so each set of them meets images of a few sizes."""
    while True:
        layer, channels = Layer.random(dice.rng, dice.size(4, 1), last), _channels(dice)
        if not last and dice.chance(0.4):  # as real networks have them
            size, stride = dice.pick((1, 1), (1, 1), (3, 1), (3, 1), (3, 2), (1, 2), (5, 1), (7, 2))
            layer = Layer((dice.pick(1, 1, 2), 1, 1), (size, size), [(stride, 1, size // 2, size // 2)] * 2)
        for _ in range(_IMAGES_PER_LAYER):
            batch, *lines, width = layer.pixels
            batch = 0 if dice.chance(0.02) else batch
            extents = *(n + dice.size(12, 1) - 1 for n in lines), width + dice.size(90, 1) - 1
            yield replace(layer, pixels=(batch, *extents)), channels


def _channels(dice: Dice) -> tuple[int, int, int]:
    """The groups, and the inputs and outputs of each."""
    if dice.chance(0.3):
        return dice.size(80, 1), 1, dice.pick(1, 1, 2, 3)
    return dice.pick(1, 1, 2, 3), dice.pick(dice.size(80, 1), 64), dice.size(100, 1)


def _multiplies(x: np.ndarray, result: np.ndarray, weight: np.ndarray) -> int:
    return max(x.size // x.shape[-1], result.size // result.shape[-1]) * weight.size
