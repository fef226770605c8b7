"""One generated function: its constants, control flow and calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from llvmlite import ir as ll

from tilewright.dtypes import DType, f32, f64, i32, i64
from tilewright.ir.memory import POINTER, Pointer, Ptr
from tilewright.ir.values import Value, llvm_type


@dataclass(frozen=True)
class Target:
    """What the language must know of a CPU."""

    vector_bytes: int
    masked_loads: tuple[int, ...] = ()  # the bits of the elements that have fast ones
    masked_stores: tuple[int, ...] = ()
    converts_float16: bool = False
    fuses_multiply_add: bool = False
    truncates: bool = False  # it narrows integers faster without saturating than with


@dataclass
class _Frame:
    """An LLVM function that is being written."""

    function: ll.Function
    prologue: ll.IRBuilder  # where stack slots and captured values go
    builder: ll.IRBuilder
    captured: dict[ll.Value, ll.Value] = field(default_factory=dict)  # the outer function's value to ours


@dataclass
class Closure:
    """`code(environment, *args)` is an inner function. `environment` exists once its body is written."""

    code: Pointer
    args: list[Any]
    environment: Pointer = field(init=False)


def _parameter_type(kind: DType | Ptr | None) -> ll.Type:
    return ll.VoidType() if kind is None else POINTER if isinstance(kind, Ptr) else llvm_type(kind)


class Function:
    """A module with one public function, whose body is written by calling methods and operators."""

    def __init__(
        self, name: str, parameters: Sequence[DType | Ptr], target: Target, returns: Ptr | None = None
    ) -> None:
        self.name, self.target, self.module = name, target, ll.Module(name)
        self.callees: dict[str, Any] = {}  # by symbol, the generators of the functions that this one needs
        self._frames: list[_Frame] = []
        self.args = self._open(name, parameters, returns)

    def _open(self, name: str, parameters: Sequence[DType | Ptr], returns: Ptr | None = None) -> list[Any]:
        signature = ll.FunctionType(_parameter_type(returns), map(_parameter_type, parameters))
        function = ll.Function(self.module, signature, name)
        width = 8 * self.target.vector_bytes
        attributes = [
            "nounwind",
            '"no-builtins"',
            '"tune-cpu"="generic"',
            f'"min-legal-vector-width"="{width}"',
        ]
        set.update(function.attributes, attributes)  # llvmlite's own `add` refuses string attributes
        builders = (ll.IRBuilder(function.append_basic_block()) for _ in range(2))
        self._frames.append(_Frame(function, *builders))
        return [
            Pointer(self, arg, kind.dtype) if isinstance(kind, Ptr) else Value(self, arg, kind)
            for arg, kind in zip(function.args, parameters, strict=True)
        ]

    def finish(self, result: Pointer | None = None) -> None:
        frame = self._frames.pop()
        frame.prologue.branch(frame.function.blocks[1])
        if result is None:
            frame.builder.ret_void()
        else:
            frame.builder.ret(result._raw)

    @property
    def builder(self) -> ll.IRBuilder:
        return self._frames[-1].builder

    # Values and memory

    def const(self, dtype: DType, number: float | Sequence[float], lanes: int = 1) -> Value:
        """A number in every lane, or a sequence with one for each."""
        kind = float if dtype in (f32, f64) else int
        numbers = [kind(n) for n in number] if isinstance(number, Sequence) else [kind(number)] * lanes
        lanes = len(numbers)
        constant = ll.Constant(llvm_type(dtype, lanes), numbers if lanes > 1 else numbers[0])
        return Value(self, constant, dtype, lanes)

    def index(self, number: Value | int) -> Value:
        return number.to(i64) if isinstance(number, Value) else self.const(i64, number)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask that is true in the first `count` lanes."""
        return self.const(i32, range(lanes)) < count.to(i32)

    def allocate(self, kind: ll.Type) -> ll.Value:
        slot = self._frames[-1].prologue.alloca(kind)
        slot.type = POINTER
        return slot

    def stack(self, dtype: DType, count: int) -> Pointer:
        """Uninitialized memory that lasts until the function returns."""
        slot = self.allocate(ll.ArrayType(llvm_type(dtype), count))
        slot.align = 64
        return Pointer(self, slot, dtype)

    def symbol(self, name: str) -> Pointer:
        """The address of something that is defined outside this module."""
        variable = self.module.globals.get(name) or ll.GlobalVariable(self.module, ll.IntType(8), name)
        variable.type = POINTER
        return Pointer(self, variable)

    def text(self, text: str) -> Pointer:
        """A constant C string."""
        content = bytearray(text.encode() + b"\0")
        kind = ll.ArrayType(ll.IntType(8), len(content))
        variable = ll.GlobalVariable(self.module, kind, self.module.get_unique_name(f"{self.name}.text"))
        variable.linkage = "private"
        variable.global_constant = True
        variable.initializer = ll.Constant(kind, content)
        variable.type = POINTER
        return Pointer(self, variable)

    # Control flow

    @contextmanager
    def loop(self, first: Value | int, stop: Value | int | None = None, step: Value | int = 1) -> Iterator[Value]:
        """As `for i in range(...)`, with a positive step."""
        start, stop = map(self.index, (0, first) if stop is None else (first, stop))
        builder = self.builder
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        initial = start.raw
        builder.cbranch((start < stop).raw, body, after)
        builder.position_at_end(body)
        counter = builder.phi(initial.type)
        counter.add_incoming(initial, before)
        yield start.like(counter)
        following = start.like(counter) + step
        counter.add_incoming(following.raw, builder.block)
        builder.cbranch((following < stop).raw, body, after)
        builder.position_at_end(after)

    def sweep(self, length: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """Cover `length` elements with vectors: `for i, count in fn.sweep(n, 8): (p + i).load(8, count)`.

        The body is written twice: as a loop over whole vectors, where `count` is None, and for the tail.
        """
        rest = length % lanes
        with self.loop(0, length - rest, lanes) as i:
            yield i, None
        with self.when(rest > 0):
            yield length - rest, rest

    @contextmanager
    def forever(self) -> Iterator[Exit]:
        """As `while True`. It gives the means to leave."""
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        yield Exit(self, after)
        self.builder.branch(body)
        self.builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value, *, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.raw, likely):
            yield

    @contextmanager
    def branch(self, condition: Value) -> Iterator[Any]:
        """`with fn.branch(c) as (then, otherwise)`, and inside it `with then` and `with otherwise`."""
        with self.builder.if_else(condition.raw) as arms:
            yield arms

    @contextmanager
    def switch(self, selector: Value) -> Iterator[Callable[[int], AbstractContextManager[None]]]:
        """`with fn.switch(x) as case`, and inside it `with case(3)`. A value that has no case does nothing."""
        builder = self.builder
        after = builder.append_basic_block()
        jump = builder.switch(selector.raw, after)

        @contextmanager
        def case(number: int) -> Iterator[None]:
            body = builder.append_basic_block()
            jump.add_case(self.const(selector.dtype, number).raw, body)
            builder.position_at_end(body)
            yield
            builder.branch(after)

        yield case
        builder.position_at_end(after)

    # Calls

    def call(self, callee: str | Pointer, returns: DType | Ptr, *args: Value | Pointer | int) -> Any:
        """Call a function by name or address. A plain number is passed as an int64."""
        result = self._call(callee, _parameter_type(returns), args)
        return Pointer(self, result, returns.dtype) if isinstance(returns, Ptr) else Value(self, result, returns)

    def run(self, callee: str | Pointer, *args: Value | Pointer | int) -> None:
        """Call a function that returns nothing."""
        self._call(callee, ll.VoidType(), args)

    def intrinsic(self, name: str, like: Value, *args: Value | Pointer) -> Value:
        """Call one of LLVM's intrinsics, whose result has the type of `like`."""
        return like.like(self._call(name, llvm_type(like.dtype, like.lanes), args))

    def barrier(self) -> None:
        """Keep LLVM from moving or merging memory accesses across this point. It is no instruction."""
        self.builder.fence("seq_cst", "singlethread")

    def opaque(self, value: Value, constraint: str) -> Value:
        """Pass a value through an empty piece of assembly that holds it in a register of the given class."""
        signature = ll.FunctionType(value.raw.type, [value.raw.type])
        return value.like(self.builder.asm(signature, "", f"={constraint},0", [value.raw], side_effect=True))

    def _call(self, callee: str | Pointer, returns: ll.Type, args: Sequence[Value | Pointer | int]) -> ll.Value:
        operands = [(self.index(arg) if isinstance(arg, int) else arg).raw for arg in args]
        signature = ll.FunctionType(returns, [operand.type for operand in operands])
        if isinstance(callee, str):
            function = self.module.globals.get(callee) or ll.Function(self.module, signature, callee)
        else:
            function = self.builder.inttoptr(callee.address.raw, signature.as_pointer())
        return self.builder.call(function, operands)

    @contextmanager
    def closure(self, *parameters: DType | Ptr) -> Iterator[Closure]:
        """Write the body as an inner function. It captures the scalars and pointers that it uses."""
        name = self.module.get_unique_name(f"{self.name}.inner")
        _, *args = self._open(name, (Ptr(), *parameters))
        frame = self._frames[-1]
        frame.function.linkage = "internal"
        closure = Closure(Pointer(self, frame.function), args)
        yield closure
        self.finish()
        closure.code = Pointer.at(closure.code.address)
        closure.environment = self.stack(i64, len(frame.captured))
        for slot, value in enumerate(frame.captured):
            self.builder.store(self.reach(value), (closure.environment + slot).raw)

    def reach(self, value: ll.Value) -> ll.Value:
        """`value` as the function now being written sees it: captured, if it belongs to an outer one."""
        frame = self._frames[-1]
        if len(self._frames) == 1 or not isinstance(value, ll.Instruction | ll.Argument):
            return value
        if (value.parent if isinstance(value, ll.Argument) else value.function) is frame.function:
            return value
        if isinstance(value.type, ll.VectorType):
            raise TypeError("a closure captures scalars and pointers, not vectors")
        if value not in frame.captured:
            word, environment = llvm_type(i64), frame.function.args[0]
            slot = frame.prologue.gep(environment, [word(len(frame.captured))], source_etype=word)
            frame.captured[value] = frame.prologue.load(slot, typ=value.type)
        return frame.captured[value]


@dataclass(frozen=True)
class Exit:
    """The way out of a `forever` loop."""

    fn: Function
    after: ll.Block

    def when(self, condition: Value) -> None:
        rest = self.fn.builder.append_basic_block()
        self.fn.builder.cbranch(condition.raw, self.after, rest)
        self.fn.builder.position_at_end(rest)
