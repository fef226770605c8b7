"""The convolutions of three networks, and values for them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tilewright import reference
from tilewright.dtypes import Array
from tilewright.forks import cached_property


class Layer(NamedTuple):
    """Its padding keeps the size of the image, bar the stride. A signal is an image of one line."""

    image: tuple[int, int]
    inputs: int
    outputs: int
    window: tuple[int, int]
    stride: int = 1
    groups: int = 1

    @property
    def padding(self) -> tuple[int, int]:
        return self.window[0] // 2, self.window[1] // 2

    @property
    def result(self) -> tuple[int, int, int, int]:
        height, width = (-(-extent // self.stride) for extent in self.image)
        return 1, height, width, self.outputs

    @property
    def operations(self) -> int:
        return 2 * int(np.prod([*self.result, *self.window])) * self.inputs // self.groups

    def __str__(self) -> str:
        channels = f"depthwise {self.inputs}" if self.groups > 1 else f"{self.inputs}>{self.outputs}"
        stride = f"/{self.stride}" if self.stride > 1 else ""
        return f"{self.window[0]}x{self.window[1]}{stride} {channels} at {self.image[1]}"


def _square(size: int, inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> Layer:
    return Layer((size, size), inputs, outputs, (window, window), stride, groups)


def _resnet50() -> Iterator[Layer]:
    yield _square(224, 3, 64, 7, 2)
    size, inputs = 56, 64
    for width, blocks, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        yield _square(size, inputs, 4 * width, 1, first_stride)
        for stride in [first_stride] + [1] * (blocks - 1):
            yield _square(size, inputs, width)
            yield _square(size, width, width, 3, stride)
            size, inputs = size // stride, 4 * width
            yield _square(size, width, inputs)


def _mobilenet_v2() -> Iterator[Layer]:
    yield from (_square(224, 3, 32, 3, 2), _square(112, 32, 32, 3, groups=32), _square(112, 32, 16))
    size, inputs = 112, 16
    for outputs, blocks, first_stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * inputs
            yield _square(size, inputs, wide)
            yield _square(size, wide, wide, 3, stride, wide)
            size, inputs = size // stride, outputs
            yield _square(size, wide, outputs)
    yield _square(size, inputs, 1280)


NETWORKS = {
    "ResNet-50": Counter(_resnet50()),
    "MobileNetV2": Counter(_mobilenet_v2()),
    # The front of the base model, on 30 s of sound.
    "Whisper": Counter([Layer((1, 3000), 80, 512, (1, 3)), Layer((1, 3000), 512, 512, (1, 3), 2)]),
}


@dataclass(frozen=True)
class Work:
    """`relu(conv(x, weight) + bias)`, where all three are codes times scales. So every precision has one answer."""

    layer: Layer
    x_codes: Array  # uint8 and channels-last. They are even, so that half of each is an int8
    weight_codes: Array
    bias_codes: Array
    weight_scales: Array
    x_scale: float = 1 / 64

    @classmethod
    def typical(cls, layer: Layer) -> Self:
        """What a ReLU leaves of Gaussian values, against Gaussian weights."""
        rng, shape = np.random.default_rng(0), (layer.outputs, layer.inputs // layer.groups, *layer.window)
        x = 2 * np.rint(32 * rng.standard_normal((1, *layer.image, layer.inputs), np.float32)).clip(0, 127)
        weight = np.rint(32 * rng.standard_normal(shape, np.float32)).clip(-127, 127)
        bias, scales = rng.integers(-999, 999, layer.outputs, np.int32), rng.uniform(1e-3, 2e-3, layer.outputs)
        return cls(layer, x.astype(np.uint8), weight.astype(np.int8), bias, scales.astype(np.float32))

    @classmethod
    def extreme(cls, layer: Layer) -> Self:
        """Every product is as large as it can be, which shows whether sums saturate."""
        work = cls.typical(layer)
        x, weight = np.full_like(work.x_codes, 254), np.full_like(work.weight_codes, 127)
        return cls(layer, x, weight, work.bias_codes, work.weight_scales)

    def without_stride(self) -> Self:
        """Of a pointwise layer: the same sums, from only the pixels that it reads."""
        x = self.x_codes[:, :: self.layer.stride, :: self.layer.stride]
        return replace(self, layer=self.layer._replace(image=x.shape[1:3], stride=1), x_codes=x)

    @property
    def x(self) -> Array:
        return self.x_codes * np.float32(self.x_scale)

    @property
    def weight(self) -> Array:
        return np.asarray(self.weight_codes * self.weight_scales[:, None, None, None])

    @property
    def sum_scales(self) -> Array:
        return self.weight_scales * np.float32(self.x_scale)

    @property
    def bias(self) -> Array:
        return np.asarray(self.bias_codes.astype(np.float32) * self.sum_scales)

    @cached_property
    def expected(self) -> Array:
        geometry = [(self.layer.stride, 1, padding, padding) for padding in self.layer.padding]
        return np.asarray(np.maximum(reference.float_conv(self.x, self.weight, geometry) + self.bias, 0))

    @property
    def out_scale(self) -> float:
        return float(np.float32(self.expected.max() / 255))
