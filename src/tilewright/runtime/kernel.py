"""The one convention for kernels: a signature, a plan and a task.

A kernel compiles to `void kernel(Launch *launch, int64 index, void *scratch)`. With an index of -1 it plans, and
writes its job into the launch. With any other it runs that task. It knows nothing of Python or of threads.
"""

import ctypes
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.dtypes import i64
from tilewright.forks import cached_property
from tilewright.ir import Function, Pointer, Ptr, Struct, Value, clamp
from tilewright.ir.function import Exit
from tilewright.runtime.linker import Routine
from tilewright.runtime.signature import Arguments, Parameters, Signature

PLAN = -1
MOST_VALUES = 32  # that a plan may hand to its tasks
REFUSAL_VALUES = 4  # that its message may show


class Launch(ctypes.Structure):
    """One run of one kernel. The words of its arguments start at `arguments`, and the plan's values follow them."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("thread_limit", "least_share", "cache_bytes")),  # for the plan
        *((name, ctypes.c_int64) for name in ("tasks", "nanoseconds", "threads", "scratch_bytes")),  # from it
        ("refusal", ctypes.c_int64),  # the format of an error's message, or null
        ("refusal_error", ctypes.c_int64),  # the error's class
        ("refusal_values", ctypes.c_int64 * REFUSAL_VALUES),
        ("padding", ctypes.c_int64 * 3),  # workers read only what follows, which starts a pair of cache lines
        ("arguments", ctypes.c_int64),
    )


@dataclass(frozen=True)
class Job:
    """How a launch is cut into tasks. They may run in any order, on any thread."""

    tasks: Value | int
    nanoseconds: Value | int  # a rough time for all of them on one thread
    threads: Value | int | None = None  # by default, as many as that time repays
    scratch_bytes: Value | int = 0  # for each thread; aligned to 64, with its first word 0 when the job starts
    values: Mapping[str, Any] = field(default_factory=dict)  # scalars and pointers that the tasks need


class Machine:
    """What a plan may know of the machine, and its way to refuse a launch."""

    def __init__(self, launch: Struct, leave: Exit) -> None:
        self._launch = launch
        self._leave = leave
        self.threads = launch.thread_limit[0]
        self.cache_bytes = launch.cache_bytes[0]  # of the second level, for one core

    def threads_for(self, nanoseconds: Value | int) -> Value:
        """How many threads a job of about this length should have."""
        return clamp(self.threads.fn.index(nanoseconds) // self._launch.least_share[0], 1, self.threads)

    def require(
        self, condition: Value, message: str, *values: Value | int, error: type[ValueError | IndexError] = ValueError
    ) -> None:
        """Unless the condition holds, end the plan here with the error. Each `{}` shows an integer."""
        if not message.count("{}") == len(values) <= REFUSAL_VALUES:
            raise ValueError(f"{message!r} needs a value for each {{}}, and may have {REFUSAL_VALUES}")
        fn = condition.fn
        with fn.when(~condition, likely=False):
            self._launch.refusal[0] = fn.text(message.replace("%", "%%").replace("{}", "%lld")).address
            self._launch.refusal_error[0] = fn.symbol(f"PyExc_{error.__name__}").view(i64)[0]
            for place, value in enumerate(values):
                self._launch.refusal_values.view(i64)[place] = fn.index(value)
        self._leave.when(~condition)


@dataclass(frozen=True)
class Kernel(Routine):
    """The base of all kernels. One whose written arrays are all empty is neither planned nor run."""

    @property
    @abstractmethod
    def signature(self) -> Signature: ...

    @abstractmethod
    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        """Emit the code that cuts the work into tasks. It runs once a launch, on the calling thread."""

    @abstractmethod
    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        """Emit the code of one task. It may have only 64 KiB of stack."""

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.signature)

    def generate(self) -> Function:
        return self.generate_as(self.symbol)

    def generate_as(self, name: str) -> Function:
        fn = Function(name, (Ptr(), i64, Ptr()), self.isa.target)
        address, index, scratch = fn.args
        launch = Struct(address, Launch)
        with fn.branch(index.eq(PLAN)) as (planning, running):
            with planning:
                planned = self._emit_plan(fn, launch)
            with running:
                args = Arguments(self.parameters, launch.arguments)
                self.task(fn, args, self._load_job(launch, planned), index, scratch)
        fn.finish()
        return fn

    def _emit_plan(self, fn: Function, launch: Struct) -> Job:
        args = Arguments(self.parameters, launch.arguments)
        launch.tasks[0] = 0
        launch.refusal[0] = 0
        with fn.forever() as leave:
            if self.parameters.written:
                leave.when(self._writes_nothing(fn, args))
            machine = Machine(launch, leave)
            job = self.plan(fn, args, machine)
            self._store_job(launch, job, machine)
            leave.when(fn.index(0).eq(0))
        return job

    def _writes_nothing(self, fn: Function, args: Arguments) -> Value:
        nothing = fn.index(0).eq(0)
        for array in self.parameters.written:
            is_empty = fn.index(0).ne(0)
            for extent in args.get(array.name).shape:
                is_empty |= extent.eq(0)
            nothing &= is_empty
        return nothing

    def _store_job(self, launch: Struct, job: Job, machine: Machine) -> None:
        fn = launch.base.fn
        if len(job.values) > MOST_VALUES:
            raise ValueError(f"a plan may hand {MOST_VALUES} values to its tasks, not {len(job.values)}")
        launch.tasks[0] = fn.index(job.tasks)
        launch.nanoseconds[0] = fn.index(job.nanoseconds)
        launch.threads[0] = machine.threads_for(job.nanoseconds) if job.threads is None else fn.index(job.threads)
        launch.scratch_bytes[0] = fn.index(job.scratch_bytes)
        for place, (name, value) in enumerate(job.values.items(), self.parameters.words):
            if isinstance(value, Pointer):
                launch.arguments[place] = value.address
            elif isinstance(value, Value):
                if value.lanes > 1:
                    raise TypeError(f"a plan hands scalars to its tasks, and {name} is a vector")
                (launch.arguments + place).view(value.dtype).store(value)

    def _load_job(self, launch: Struct, planned: Job) -> Job:
        values = dict(planned.values)  # Python's own numbers need no passing
        for place, (name, value) in enumerate(planned.values.items(), self.parameters.words):
            if isinstance(value, Pointer):
                values[name] = Pointer.at(launch.arguments[place], value.dtype)
            elif isinstance(value, Value):
                values[name] = (launch.arguments + place).view(value.dtype).load()
        return Job(launch.tasks[0], launch.nanoseconds[0], launch.threads[0], launch.scratch_bytes[0], values)
