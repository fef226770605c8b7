"""Quantizes many short blocks, to 8 bits or 4, with or without offsets.

Each lane of a vector works on a block of its own. So a sum over a block runs from its first value to its last at any
vector width, and every CPU chooses the same codes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import DType, bf16, f32, i8, i32
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, clamp, maximum, minimum, select
from tilewright.kernels import quantize
from tilewright.kernels.copy import Copy, Matrix
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import cut_into_tasks, units_of

_PATCH_LENGTH = 256  # values of each block at a time: the whole of any that has 4 bits

# The grids that the 4-bit search tries, as (gain, shift): a block that is scaled to [-1, 1] gets the codes nearest to
# `value * gain + shift`. Without offsets its extreme is at +1, and gets the long side of the codes, down to -8.
_PLAIN_GRIDS = [(gain, 0.0) for gain in (-8.0, -7.0, -7.25, -7.5, -7.75, -8.25, -8.5, -8.75, -9.0)]
_OFFSET_GRIDS = [(gain, shift) for gain in (7.5, 7.25, 7.75, 8.0) for shift in (-0.5, -0.75, -0.25)]
_ROUNDER = 1.5 * 2**23  # a float32 this large has no bits left for a fraction


@dataclass(frozen=True)
class QuantizeBlocks(Kernel):
    """Each row of `x` is a block, and gets a scale and perhaps an offset. Strides are free."""

    dtype: DType
    nibbles: bool
    offsets: bool

    @property
    def signature(self) -> Signature:
        return (
            In("x", self.dtype, "... n k"),
            Out("codes", i8, "... n k"),
            Out("scales", f32, "... n"),
            Out("offsets", f32, "... n") if self.offsets else None,
        )

    @property
    def lanes(self) -> int:
        """Two registers hide half of an addition's latency, and bytes are transposed 16 at a time."""
        return max(2 * self.isa.lanes(f32), 16)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        if self.nibbles:
            machine.require(args.k <= _PATCH_LENGTH, "a block of {} is too long for 4 bits", args.k)
        bundles = args.batch * ceil_div(args.n, self.lanes)
        nanoseconds = bundles * (args.k + 8) * self.lanes // (1 if self.nibbles else 4)
        scratch_bytes = _PATCH_LENGTH * self.lanes * (self.dtype.size + f32.size + i8.size)
        return cut_into_tasks(machine, (bundles,), nanoseconds, scratch_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        bundles_in_matrix = ceil_div(args.n, self.lanes)
        batch_is_nearer = abs(args.x.strides[0]) < abs(args.x.strides[1])  # walk through memory in order
        with units_of(job, index) as (number,):
            matrix = select(batch_is_nearer, number % args.batch, number // bundles_in_matrix)
            place = select(batch_is_nearer, number // args.batch, number % bundles_in_matrix)
            _Bundle(self, args, matrix, place * self.lanes, scratch).quantize()


class _Bundle:
    """As many blocks as there are lanes. They pass, transposed, through patches with a vector in each row."""

    def __init__(self, kernel: QuantizeBlocks, args: Arguments, matrix: Value, first: Value, scratch: Pointer) -> None:
        self.kernel = kernel
        self.args = args
        self.corner = (matrix, first)
        self.fn = first.fn
        self.lanes = kernel.lanes
        self.count = minimum(args.n - first, self.lanes)
        self.zero = self.fn.const(f32, 0.0, self.lanes)
        patch = _PATCH_LENGTH * self.lanes
        self.values = scratch.view(kernel.dtype)
        self.normalized = (self.values + patch).view(f32)
        self.codes = (self.normalized + patch).view(i8)

    def quantize(self) -> None:
        middle, high, absmax = self._measure()
        if self.kernel.nibbles:
            scale, offset = self._fit_nibbles(middle, high, absmax)
            multiplier = select(abs(scale) > 0.0, 1.0 / scale, 0.0)
        else:
            scale, offset = quantize.scale_of(absmax), middle
            multiplier = quantize.multiplier_of(absmax)
        self._encode(offset, multiplier)
        self._store_factors("scales", scale)
        if self.kernel.offsets:
            self._store_factors("offsets", offset)

    def _measure(self) -> tuple[Value, Value, Value]:
        """The middle of each block, or 0 without offsets; its greatest value; and the bits of its absmax from there."""
        low = Var(self.zero + float("inf"))
        high = Var(self.zero - float("inf"))
        absmax = Var(self.zero.view(i32))
        with self._patches() as (first, length):
            self._fetch(first, length)
            with self.fn.loop(length) as k:
                x = self._row(self.values, k).to(f32)
                low.value = minimum(low.value, x)
                high.value = maximum(high.value, x)
                absmax.value = maximum(absmax.value, quantize.magnitude(x))
        if not self.kernel.offsets:
            return self.zero, high.value, absmax.value
        has_middle = (absmax.value.view(f32) < float("inf")) & (low.value <= high.value)
        middle = select(has_middle, low.value * 0.5 + high.value * 0.5 + 0.0, 0.0)  # adding 0 turns -0 into 0
        reach = maximum(quantize.magnitude(high.value - middle), quantize.magnitude(low.value - middle))
        return middle, high.value, select(has_middle, reach, absmax.value)

    def _fit_nibbles(self, middle: Value, high: Value, absmax: Value) -> tuple[Value, Value]:
        """The best scale and offset, shortened to 16 bits."""
        extreme = absmax.view(f32)
        if not self.kernel.offsets:
            extreme = select(high == extreme, extreme, -extreme)
        inverse = 1.0 / extreme
        total = Var(self.zero)
        with self.fn.loop(self.args.k) as k:
            x = (self._row(self.values, k).to(f32) - middle) * inverse
            (self.normalized + k * self.lanes).store(x)
            total.value += x
        slope, intercept = self._search(total.value)

        scale = (slope * extreme).to(bf16).to(f32)
        offset = intercept * extreme + middle
        # Far from zero, 16 bits would move an offset by a good part of a step.
        offset = select(abs(offset) <= scale * 16.0, offset.to(bf16).to(f32), offset)
        usable = quantize.multiplier_of(absmax) > 0.0
        return select(usable, scale, quantize.scale_of(absmax)), select(usable, offset, middle)

    def _search(self, total: Value) -> tuple[Value, Value]:
        """The least-squares line through the codes of each grid. The first of those that explain the most wins."""
        fn, offsets = self.fn, self.kernel.offsets
        grids = _OFFSET_GRIDS if offsets else _PLAIN_GRIDS
        table = fn.stack(f32, 2 * len(grids))
        table.store(fn.const(f32, [number for grid in grids for number in grid]))
        length = self.args.k.to(f32)
        best_score, best_slope, best_intercept = Var(self.zero), Var(self.zero), Var(self.zero)
        with fn.loop(len(grids)) as grid:
            covariance, variance, code_total = self._sums_on_grid(table[2 * grid], table[2 * grid + 1])
            if offsets:
                covariance = covariance * length - code_total * total
                variance = variance * length - code_total * code_total
            slope = covariance / variance
            score = slope * covariance
            better = score > best_score.value
            best_score.value = select(better, score, best_score.value)
            best_slope.value = select(better, slope, best_slope.value)
            if offsets:
                best_intercept.value = select(better, (total - slope * code_total) / length, best_intercept.value)
        return best_slope.value, best_intercept.value

    def _sums_on_grid(self, gain: Value, shift: Value) -> tuple[Value, Value, Value]:
        """Those of `codes * x`, of `codes * codes` and of the codes."""
        products, squares, codes = Var(self.zero), Var(self.zero), Var(self.zero)
        with self.fn.loop(self.args.k) as k:
            x = self._row(self.normalized, k)
            code = _nearest_nibble(x * gain + shift if self.kernel.offsets else x * gain)
            products.value += code * x
            squares.value += code * code
            if self.kernel.offsets:
                codes.value += code
        return products.value, squares.value, codes.value

    def _encode(self, offset: Value, multiplier: Value) -> None:
        with self._patches() as (first, length):
            with self.fn.when(self.args.k > _PATCH_LENGTH):
                self._fetch(first, length)
            with self.fn.loop(length) as k:
                x = self._row(self.values, k).to(f32) - offset
                if self.kernel.nibbles:
                    codes = _nearest_nibble(x * multiplier).to(i32, in_range=True)
                else:
                    codes = quantize.encode(x, multiplier)
                (self.codes + k * self.lanes).store(quantize.to_bytes(select(multiplier != 0.0, codes, 0)))
            target = Matrix.within(self.args.codes, *self.corner, first)
            Copy(self.kernel.isa, i8.size)(target, self._transposed(self.codes), self.count, length)

    def _store_factors(self, name: str, factors: Value) -> None:
        target = self.args.get(name)
        self.normalized.store(factors)
        place = Matrix(target.at(*self.corner), 0, target.strides[1])
        Copy(self.kernel.isa, f32.size)(place, Matrix.dense(self.normalized, 0), 1, self.count)

    @contextmanager
    def _patches(self) -> Iterator[tuple[Value, Value]]:
        """A loop over the stretches of the blocks that fit a patch, as (first value, length)."""
        with self.fn.loop(0, self.args.k, _PATCH_LENGTH) as first:
            yield first, minimum(self.args.k - first, _PATCH_LENGTH)

    def _fetch(self, first: Value, length: Value) -> None:
        source = Matrix.within(self.args.x, *self.corner, first)
        Copy(self.kernel.isa, self.kernel.dtype.size)(self._transposed(self.values), source, self.count, length)

    def _transposed(self, patch: Pointer) -> Matrix:
        """The patch as a matrix with a block in each row."""
        return Matrix(patch, patch.dtype.size, self.lanes * patch.dtype.size)

    def _row(self, patch: Pointer, k: Value) -> Value:
        return (patch + k * self.lanes).load(self.lanes)


def _nearest_nibble(x: Value) -> Value:
    """The nearest whole number from -8 to 7, with ties to even."""
    return clamp(x, -8.0, 7.0) + _ROUNDER - _ROUNDER
