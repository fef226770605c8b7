"""One comparison with the reference, and what all operations need to make their inputs."""

from dataclasses import dataclass

import numpy as np

from tilewright.dtypes import Array, DType
from tilewright.testing.guard import guarded


@dataclass(frozen=True)
class Case:
    description: str
    got: Array
    want: Array
    tolerance: Array | None = None  # for sums of floats; all else must match bit for bit, NaN's payload aside

    def fault(self) -> str | None:
        got, want = np.asarray(self.got), np.asarray(self.want)
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"got {got.dtype} {got.shape}, wanted {want.dtype} {want.shape}"
        with np.errstate(all="ignore"):
            bits = f"u{got.itemsize}"
            right = (got.view(bits) == want.view(bits)) | ((got != got) & (want != want))
            if self.tolerance is not None:
                right |= abs(got.astype(np.float64) - want.astype(np.float64)) <= self.tolerance
        if right.all():
            return None
        place = tuple(np.argwhere(~right)[0].tolist())
        return f"{(~right).sum()} of {right.size} values are wrong; at {place} got {got[place]}, wanted {want[place]}"


def around(size: int) -> list[int]:
    """Sizes equal to a tile's, a multiple of it, less and greater."""
    return sorted({1, max(size - 1, 1), size, size + 1, 2 * size, 3 * size + size // 2})


def random_values(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """Gaussian or uniform, which between them take every route through a kernel. Integers reach their limits."""
    values = rng.standard_normal(shape) / 3.5 if rng.random() < 0.6 else rng.uniform(-1.1, 1.1, shape)
    if dtype.is_float:
        return (values * 4).astype(dtype.numpy)
    limits = np.iinfo(dtype.numpy)
    middle, half = (limits.min + limits.max) / 2, (limits.max - limits.min) / 2
    highest = limits.max if dtype.bits < 64 else np.nextafter(float(limits.max), 0)  # the greatest float that fits
    return np.asarray(np.rint(middle + values * half).clip(limits.min, highest), dtype.numpy)


def placed(rng: np.random.Generator, x: Array) -> Array:
    """A copy of `x` against a guard page: mostly dense, else transposed, reversed or with gaps."""
    at_end, form = bool(rng.integers(2)), rng.integers(6) if x.ndim else 0
    if form == 3:
        return guarded(np.asfortranarray(x), at_end=at_end)
    if form == 4:
        return guarded(np.ascontiguousarray(x[::-1]), at_end=at_end)[::-1]
    if form == 5:
        return guarded(np.ascontiguousarray(x.repeat(2, -1)[..., 1:]), at_end=at_end)[..., ::2]
    return guarded(x.copy(), at_end=at_end)
