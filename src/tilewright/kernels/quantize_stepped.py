"""Quantizes rows to the stepped format. Steps are chosen in integers, so no order of summing matters."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i8, i32, u8
from tilewright.formats import LARGEST_STEP, NIBBLE_BLOCK, grid_depth
from tilewright.ir import Function, Pointer, Value, Var, clamp, minimum, select
from tilewright.ir.conversions import nearest_integer
from tilewright.kernels.quantize import absmax_of, multiplier_of, scale_of, to_bytes
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import cut_into_tasks, units_of

_REACH = 133.0  # of a row's absmax, in codes. The widest grid ends at 120, since a little clipping pays.
_FINE = 16  # values are held in so many parts of a code
_STEPS_TRIED = 4


@dataclass(frozen=True)
class QuantizeStepped(Kernel):
    """Each block tries the least step whose grid covers it, and the next few below, and keeps the best."""

    dtype: DType

    @property
    def signature(self) -> Signature:
        return (
            In("x", self.dtype, "... k", dense=True),
            Out("codes", i8, "... k", dense=True),
            Out("steps", u8, "... blocks"),
            Out("scales", f32, "... one"),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return cut_into_tasks(machine, (args.batch,), args.batch * (args.k + 32))

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (row,):
            absmax = absmax_of(args.x.at(row), args.k, self.isa.lanes(f32))
            args.scales.at(row).store(scale_of(absmax, _REACH))
            multiplier = multiplier_of(absmax, _REACH)
            for k, count in fn.sweep(args.k, NIBBLE_BLOCK):
                scaled = args.x.at(row, k).load(NIBBLE_BLOCK, count).to(f32) * multiplier
                values = nearest_integer(select(multiplier > 0.0, scaled * _FINE, 0.0))
                step = _best_step(values, count)
                args.steps.at(row, k // NIBBLE_BLOCK).store(step.to(u8))
                args.codes.at(row, k).store(to_bytes(_nearest_codes(values, step)), count)


def _best_step(values: Value, count: Value | None) -> Value:
    fn = values.fn
    covering = minimum(abs(values).reduce("max") // (15 * _FINE // 2) + 1, LARGEST_STEP + 1)
    best, least_error = Var(covering), Var(fn.const(i32, 2**31 - 1))
    with fn.loop(_STEPS_TRIED) as less:
        step = clamp(covering - less.to(i32), 1, LARGEST_STEP)
        errors = _nearest_codes(values, step) * _FINE - values
        if count is not None:
            errors = select(fn.first_lanes(count, NIBBLE_BLOCK), errors, 0)
        error = (errors * errors).reduce("add")
        best.value = select(error < least_error.value, step, best.value)
        least_error.value = minimum(error, least_error.value)
    return best.value


def _nearest_codes(values: Value, step: Value) -> Value:
    """On the grid of that step, with ties upward. The quotients are of small integers, so floats divide exactly."""
    depth, spacing = grid_depth(step), step * _FINE
    quotients = (values + (depth * _FINE + (spacing >> 1))).to(f32) / spacing.to(f32)
    return clamp(quotients, 0.0, 15.0).to(i32, in_range=True) * step - depth
