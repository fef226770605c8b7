"""The one way from Python into kernels: `run(prepared_calls, arguments, forced_isa, team)`.

It tries each prepared call of the list in turn. The first whose guards the arguments meet is run, and moves to
the front. With none, the result is `NotImplemented`. A prepared call is a tuple of its words, as bytes, and of the
objects to which they refer. See `instructions.py`.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tilewright.dtypes import f64, i32, i64
from tilewright.ir import Function, Pointer, Ptr, Struct, Value, Var, maximum, minimum, round_up, select
from tilewright.ir.function import Exit
from tilewright.isa import baseline
from tilewright.runtime import capi, pool
from tilewright.runtime.dispatch import Call, Dispatch, default_float_mode, return_to_python, run_out_of_memory
from tilewright.runtime.instructions import ARGUMENTS_REGISTER, HEADER_WORDS, ISA_REGISTER, Op
from tilewright.runtime.kernel import MOST_VALUES, Launch
from tilewright.runtime.linker import Routine, address_of
from tilewright.runtime.workspace import Block, Workspace, borrowed_workspace


def _saturating(name: str, x: Value, y: Value, *more: Value) -> Value:
    return x.fn.intrinsic(f"llvm.{name}.sat.i64", x, x, y, *more)


_ARITHMETIC: dict[Op, Callable[[Value, Value], Value]] = {
    Op.ADD: lambda x, y: _saturating("sadd", x, y),
    Op.SUBTRACT: lambda x, y: _saturating("ssub", x, y),
    Op.MULTIPLY: lambda x, y: _saturating("smul.fix", x, y, x.fn.const(i32, 0)),
    Op.DIVIDE: lambda x, y: x // y,
    Op.MINIMUM: minimum,
    Op.MAXIMUM: maximum,
    Op.AND: lambda x, y: x & y,
    Op.TO_REAL: lambda x, y: x.to(f64).view(i64),
    Op.REAL_AT_MOST: lambda x, y: (x.view(f64) <= y.view(f64)).to(i64),
    Op.LOAD: lambda x, y: Pointer.at(x + y, i64).load(),
}
_VIOLATIONS: dict[Op, Callable[[Value, Value], Value]] = {
    Op.GUARD_EQUAL: lambda x, y: x.ne(y),
    Op.GUARD_UNEQUAL: lambda x, y: x.eq(y),
    Op.GUARD_LESS: lambda x, y: x >= y,
    Op.GUARD_AT_MOST: lambda x, y: x > y,
}
_GETTERS = {Op.ATTRIBUTE: "PyObject_GetAttr", Op.ITEM: "PyObject_GetItem", Op.APPLY: "PyObject_CallOneArg"}


@cache
def entry() -> Callable[[list[Any], tuple[Any, ...], object, int], Any]:
    pool.settle()
    run: Callable[..., Any] = capi.new_builtin("run", address_of(Interpreter(baseline())))
    return run


@dataclass(frozen=True)
class Interpreter(Routine):
    # Part of the cache's key, since two builds of one Python may have the same bytecode and other layouts.
    offsets: tuple[int, ...] = (capi.SEQUENCE_LENGTH, capi.LIST_ITEMS, capi.TUPLE_ITEMS)

    def generate(self) -> Function:
        fn = Function(self.symbol, (Ptr(), Ptr(i64), i64), self.isa.target, returns=Ptr())
        objects = fn.args[1]
        calls = Pointer.at(objects[0])
        call = Struct(fn.stack(i64, ctypes.sizeof(Call) // 8), Call)
        for field, _ in Call._fields_:
            getattr(call, field)[0] = 0
        call.team[0] = _integer(fn, objects[3])[0]

        result = Var(fn.index(0))
        with default_float_mode(fn, self.isa.architecture), borrowed_workspace(fn) as workspace:
            call.workspace[0] = workspace.base.address
            place = Var(fn.index(0))
            with fn.forever() as leave:
                leave.when(place.value >= calls.skip(capi.SEQUENCE_LENGTH).view(i64)[0])
                _Attempt(self, call, calls, place.value, result).emit(objects[1], objects[2])
                leave.when(result.value.ne(0) | call.failed[0].ne(0))
                place.value += 1
        with fn.when(result.value.eq(0) & call.failed[0].eq(0)):
            result.value = fn.symbol("_Py_NotImplementedStruct").address
            fn.run("Py_IncRef", Pointer.at(result.value))
        fn.finish(Pointer.at(result.value))
        return fn


def _integer(fn: Function, number: Value) -> tuple[Value, Value]:
    """The value of a Python int, and whether it is too large for that to be right."""
    overflow = fn.stack(i32, 1)
    value = fn.call("PyLong_AsLongLongAndOverflow", i64, Pointer.at(number), overflow)
    return value, overflow[0].ne(0)


class _Attempt:
    """Emits the walk of one prepared call. Its memory is:  | launch | registers | objects to let go at the end |"""

    def __init__(self, routine: Routine, call: Struct, calls: Pointer, place: Value, result: Var) -> None:
        self.fn = fn = place.fn
        self.routine = routine
        self.call = call
        self.place = place
        self.result = result
        self.workspace = Struct(Pointer.at(call.workspace[0]), Workspace)
        self.listed = Pointer.at(calls.skip(capi.LIST_ITEMS).view(i64)[0], i64)
        self.prepared = Pointer.at(self.listed[place])
        self.held_count = Var(fn.index(0))

    def emit(self, arguments: Value, forced_isa: Value) -> None:
        fn = self.fn
        words = Pointer.at(self.prepared.skip(capi.TUPLE_ITEMS).view(i64)[0])
        header = fn.call("PyBytes_AsString", Ptr(i64), words)
        registers, most_arguments, constants = header[0], header[1], header[2]
        launch_bytes = round_up((most_arguments + MOST_VALUES) * 8 + ctypes.sizeof(Launch), 128)
        memory = Block(self.workspace.registers)
        size = launch_bytes + registers * 16
        with fn.branch(memory.reserve(size)) as (granted, refused):
            with granted:
                self.code = header + (HEADER_WORDS + constants)
                self.launch = Struct(memory.start, Launch)
                self.arguments = self.launch.arguments
                self.registers = memory.start.skip(launch_bytes).view(i64)
                self.held = self.registers + registers
                self.registers[ARGUMENTS_REGISTER] = arguments
                self.registers[ISA_REGISTER] = forced_isa
                self._walk()
                with fn.loop(self.held_count.value) as index:
                    fn.run("Py_DecRef", Pointer.at(self.held[index]))
            with refused:
                run_out_of_memory(fn, self.call, size)

    def _walk(self) -> None:
        fn = self.fn
        self.position = Var(fn.index(0))
        with fn.forever() as leave:
            instruction = self.code + self.position.value
            self.position.value += 4
            target = instruction[1]
            x = self._operand(instruction[2])
            y = self._operand(instruction[3])
            with fn.switch(instruction[0]) as case:
                for op, compute in _ARITHMETIC.items():
                    with case(op):
                        self.registers[target] = compute(x, y)
                for op, is_violated in _VIOLATIONS.items():
                    with case(op):
                        leave.when(is_violated(x, y))
                self._read_objects(case, leave, target, x, y)
                self._launch_kernels(case, leave, target, x, y)
                self._make_objects(case, leave, target, x, y)

    def _read_objects(self, case: Any, leave: Exit, target: Value, x: Value, y: Value) -> None:
        """None of this runs Python code, so the list of prepared calls stays as it is until BEGIN."""
        fn = self.fn
        for op, getter in _GETTERS.items():
            with case(op):
                # Python 3.11 may collect whenever it makes an object, such as an instance's `__dict__`.
                was_collecting = fn.call("PyGC_Disable", i32)
                found = fn.call(getter, Ptr(), Pointer.at(x), Pointer.at(y)).address
                with fn.when(was_collecting.ne(0)):
                    fn.call("PyGC_Enable", i32)
                with fn.when(found.eq(0)):
                    fn.run("PyErr_Clear")
                leave.when(found.eq(0))
                self._hold(found)
                self.registers[target] = found
        with case(Op.INTEGER):
            self.registers[target], is_too_large = _integer(fn, x)
            leave.when(is_too_large)

    def _launch_kernels(self, case: Any, leave: Exit, target: Value, x: Value, y: Value) -> None:
        fn = self.fn
        with case(Op.BEGIN):
            self._move_to_front()
            arena = Block(self.workspace.arena)
            with fn.when(~arena.reserve(x), likely=False):
                run_out_of_memory(fn, self.call, x)
            leave.when(self.call.failed[0].ne(0))
            self.registers[target] = arena.start.address
        with case(Op.ARGUMENTS):
            operands = self.code + self.position.value
            with fn.loop(target) as index:
                self.arguments[index] = self._operand(operands[index])
            self.position.value += target
        with case(Op.LAUNCH):
            Dispatch(self.routine.isa).call(fn, call=self.call.base, kernel=Pointer.at(x), launch=self.launch.base)
            leave.when(self.call.failed[0].ne(0))
        with case(Op.JUMP_IF_LESS):
            self.position.value += select(x < y, target, 0)
        with case(Op.END):
            return_to_python(fn, self.call)

    def _make_objects(self, case: Any, leave: Exit, target: Value, x: Value, y: Value) -> None:
        fn, arguments = self.fn, self.arguments

        def keep(made: Pointer) -> Pointer:
            self.call.failed[0] = made.address.eq(0).to(i64)
            leave.when(made.address.eq(0))
            self._hold(made.address)
            self.registers[target] = made.address
            return made

        with case(Op.NEW_ARRAY):
            array = keep(self._new_array(x, y))
            base = arguments[1]
            with fn.when(base.ne(0)):
                fn.call("PyArray_SetBaseObject", i32, array, self._new_reference(base))
        with case(Op.NEW_INTEGER):
            keep(fn.call("PyLong_FromLongLong", Ptr(), x))
        with case(Op.SCALAR):
            keep(fn.call("PyArray_Return", Ptr(), self._new_reference(x)))
        with case(Op.TUPLE):
            made = keep(fn.call("PyTuple_New", Ptr(), x))
            with fn.loop(x) as index:
                fn.call("PyTuple_SetItem", i32, made, index, self._new_reference(arguments[index]))
        with case(Op.CALL):
            keep(fn.call("PyObject_CallObject", Ptr(), Pointer.at(x), Pointer.at(y)))
        with case(Op.RETURN):
            self.result.value = self._new_reference(x).address
            leave.when(x.eq(x))

    def _new_array(self, dtype: Value, ndim: Value) -> Pointer:
        """With no data, NumPy allocates it and chooses the strides."""
        fn, arguments = self.fn, self.arguments
        data, flags = arguments[0], arguments[2]
        shape = arguments + 3
        strides = Pointer.at(select(data.ne(0), (shape + ndim).address, 0))
        kind = (fn.symbol("PyArray_Type"), self._new_reference(dtype))
        memory = (Pointer.at(data), flags.to(i32), Pointer.at(fn.index(0)))
        array: Pointer = fn.call("PyArray_NewFromDescr", Ptr(), *kind, ndim.to(i32), shape, strides, *memory)
        return array

    def _operand(self, number: Value) -> Value:
        return Pointer.select(number < 0, self.code, self.registers).view(i64)[number]

    def _new_reference(self, address: Value) -> Pointer:
        self.fn.run("Py_IncRef", Pointer.at(address))
        return Pointer.at(address)

    def _hold(self, reference: Value) -> None:
        self.held[self.held_count.value] = reference
        self.held_count.value += 1

    def _move_to_front(self) -> None:
        """And hold it, since another thread may drop it from the list while it runs."""
        with self.fn.loop(self.place) as steps:
            self.listed[self.place - steps] = self.listed[self.place - steps - 1]
        self.listed[0] = self.prepared.address
        self._hold(self._new_reference(self.prepared.address).address)
