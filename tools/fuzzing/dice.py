"""Random shapes, values and places in memory."""

import numpy as np

from tilewright import dtypes
from tilewright.testing import guarded
from tilewright.testing.case import placed, random_values

FLOATS = [dtype.numpy for dtype in dtypes.FLOATS]
BYTES = [dtype.numpy for dtype in dtypes.BYTES]
NUMBERS = [dtype.numpy for dtype in dtypes.NUMBERS]
FLOAT32 = np.dtype(np.float32)

_SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1e-36, 6e-8, 65504.0, 3e38]
_LAYOUTS = 3  # in use at one time. Each needs prepared calls of its own, and lowering takes longer than calling.
_CALLS_PER_LAYOUT = 40


class Dice:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._layouts = [self.below(2**32) for _ in range(_LAYOUTS)]
        self.change_layout()

    def change_layout(self) -> None:
        """Between calls. Mostly, the next one's arrays are placed as those of a recent one were."""
        if self.chance(1 / _CALLS_PER_LAYOUT):
            self._layouts[self.below(_LAYOUTS)] = self.below(2**32)
        self._placing = np.random.default_rng(self.pick(*self._layouts))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def below(self, stop: int) -> int:
        return int(self.rng.integers(stop))

    def size(self, most: int, least: int = 0) -> int:
        """Log-uniform, so that small sizes, where the edges are, are common."""
        return 0 if not least and self.chance(0.02) else int(most ** self.rng.random())

    def batch(self) -> tuple[int, ...]:
        return tuple(self.size(4) for _ in range(self.pick(0, 0, 0, 1, 1, 2, 3)))

    def shape(self, rank: int, elements: int) -> tuple[int, ...]:
        """Not empty. Now and then it is large and thin, where a poor loop order costs most."""
        shape = [self.size(round(elements ** (1 / rank)), 1) for _ in range(rank)]
        if self.chance(0.01):
            shape = [self.pick(1, 1, 2, 3) for _ in range(rank)]
            shape[self.below(rank)] = 3 * elements // int(np.prod(shape))
        return tuple(shape)

    def shrunk(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A shape that broadcasts to this one."""
        return tuple(self.pick(1, n, n) for n in shape[self.below(len(shape) + 1) :])

    def values(self, shape: tuple[int, ...], dtype: np.dtype, special: bool = True) -> np.ndarray:
        x = np.array(random_values(self.rng, shape, dtypes.from_numpy(dtype)))
        if special and x.size and dtype.kind not in "iu" and self.chance(0.25):
            x.flat[self.rng.integers(x.size, size=2)] = self.rng.choice(_SPECIAL, 2)
            x *= dtype.type(self.pick(1, 1, 1e-37, 1e30))
        if dtype.itemsize == 1 and self.chance(0.3):  # as a ReLU's codes are: half are the least, and few are large
            tail = np.clip(self.rng.standard_normal(shape) * self.pick(10, 40), 0, 255)
            x[...] = (np.iinfo(dtype).min + tail.astype(int)).astype(dtype)
        return x

    def place(self, x: np.ndarray) -> np.ndarray:
        """The same values with other strides, or misaligned, or in the other byte order."""
        form = self._placing.integers(12)
        if form == 0 and x.dtype.kind == "f":
            return x.astype(x.dtype.newbyteorder())
        if form == 1:
            return _misaligned(x)
        order = self._placing.permutation(x.ndim) if form < 5 else np.arange(x.ndim)
        return placed(self._placing, x.transpose(order)).transpose(np.argsort(order))

    def out(self, like: np.ndarray) -> np.ndarray | None:
        """None, or somewhere for a result that holds other values."""
        return self.place(np.full_like(like, 7)) if self.chance(0.5) else None


def _misaligned(x: np.ndarray) -> np.ndarray:
    shifted = guarded(np.frombuffer(b"\0" + x.tobytes(), np.uint8), at_end=False)
    return shifted[1:].view(x.dtype).reshape(x.shape)
