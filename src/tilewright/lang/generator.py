"""A user's function as a `Kernel`. Its key is the code that it emits, since its source does not tell what it reads."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from tilewright.dtypes import f64, i64
from tilewright.forks import cached_property
from tilewright.ir import Function, Pointer, Value, minimum
from tilewright.lang.arrays import CheckedArguments
from tilewright.lang.declaration import Declaration
from tilewright.runtime import Arguments, Job, Kernel, Machine, Signature
from tilewright.runtime.fingerprint import fingerprint
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_STEPS_PER_NANOSECOND = 8  # a step is one index of every axis. So many is vector code that is bound by the cache.
_LONGEST_NANOSECONDS = 1e15
_STACK_BYTES = 64 << 10


@dataclass(frozen=True, eq=False)
class UserKernel(Kernel):
    name: str
    declaration: Declaration
    body: Callable[..., object]

    @property
    def signature(self) -> Signature:
        return self.declaration.signature

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        extents = [args.get(axis).to(f64) for axis in self.declaration.axes]
        fixed = max(prod(int(axis) for axis in array.all_axes if axis.isdigit()) for array in self.parameters.arrays)
        steps = prod(extents, start=fn.const(f64, fixed))
        nanoseconds = minimum(steps / _STEPS_PER_NANOSECOND, _LONGEST_NANOSECONDS).to(i64)
        grid = [Split(args.get(name), run) if run else args.get(name) for name, run in self.declaration.grid]
        return cut_into_tasks(machine, grid or [1], nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as unit:
            result = self.body(fn, CheckedArguments(args, self.parameters), *unit[: len(self.declaration.grid)])
        if result is not None:
            raise TypeError(f"{self.name} returns {result!r}; a kernel stores its results in its Out arrays")
        if fn.stack_bytes > _STACK_BYTES:
            raise ValueError(f"{self.name} asks fn.stack for {fn.stack_bytes} bytes, and may have {_STACK_BYTES}")

    @cached_property
    def _emitted(self) -> Function:
        """The body runs once, so the code that is compiled is the code that the key was made from."""
        return self.generate_as(self.name)

    @cached_property
    def fingerprint(self) -> tuple[str, bool]:
        return fingerprint((UserKernel, self.isa, self.declaration, self._emitted.llvm_ir()))

    @property
    def label(self) -> str:
        return f"{self.name} {self.isa.name}"

    def generate(self) -> Function:
        self._emitted.name = self.symbol
        return self._emitted

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserKernel) and self.symbol == other.symbol

    def __hash__(self) -> int:
        return hash(self.symbol)
