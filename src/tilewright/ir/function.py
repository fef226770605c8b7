"""One generated function: its constants, control flow and calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeGuard

from llvmlite import ir as ll

from tilewright.dtypes import DType, boolean, i32, i64, u8
from tilewright.ir.constants import check_type, constant, llvm_type, spread_integer
from tilewright.ir.memory import POINTER, Pointer, Ptr
from tilewright.ir.scopes import Scopes, is_computed_from, rejoin
from tilewright.ir.values import Operand, Value, clamp, maximum

_UNNAMED = "this.function"  # until it is written out, since a name may be a digest of the code


@dataclass(frozen=True)
class Target:
    """What the language must know of a CPU."""

    vector_bytes: int
    masked_loads: tuple[int, ...] = ()  # the bits of the elements that have fast ones
    masked_stores: tuple[int, ...] = ()
    converts_float16: bool = False
    fuses_multiply_add: bool = False
    truncates: bool = False  # it narrows integers faster without saturating than with

    def __post_init__(self) -> None:
        if self.vector_bytes not in (16, 32, 64):
            raise ValueError(f"a vector has 16, 32 or 64 bytes, not {self.vector_bytes}")
        if not {*self.masked_loads, *self.masked_stores} <= {8, 16, 32, 64}:
            raise ValueError("masked loads and stores are listed by the bits of their elements: 8, 16, 32 or 64")


def _parameter_type(kind: DType | Ptr | None) -> ll.Type:
    return ll.VoidType() if kind is None else POINTER if isinstance(kind, Ptr) else llvm_type(kind)


def _is_of_kind(arg: object, kind: DType | Ptr) -> TypeGuard[Value | Pointer]:
    if isinstance(kind, Ptr):
        return isinstance(arg, Pointer) and kind.dtype in (u8, arg.dtype)
    return isinstance(arg, Value) and arg.dtype is kind and arg.lanes == 1


def _truth(condition: Value) -> ll.Value:
    if not _is_of_kind(condition, boolean):
        raise TypeError(f"a branch needs one run-time comparison, not {condition!r}")
    return condition._llvm


class Function:
    """A module with one function, whose body is written by calling methods and operators."""

    def __init__(
        self, name: str, parameters: Sequence[DType | Ptr], target: Target, returns: Ptr | None = None
    ) -> None:
        self.name, self.target, self._module = name, target, ll.Module()
        self.callees: dict[str, Any] = {}  # by symbol, the generators of the functions that this one needs
        self._scopes = Scopes()
        self._tails: list[tuple[Value, int]] = []  # the start and the lanes of each sweep whose tail is being written
        self.stack_bytes = 0
        signature = ll.FunctionType(_parameter_type(returns), map(_parameter_type, parameters))
        function = ll.Function(self._module, signature, _UNNAMED)
        width = 8 * self.target.vector_bytes
        attributes = [
            "nounwind",
            '"no-builtins"',
            '"tune-cpu"="generic"',
            f'"min-legal-vector-width"="{width}"',
        ]
        set.update(function.attributes, attributes)  # llvmlite's own `add` refuses string attributes
        self._prologue = ll.IRBuilder(function.append_basic_block())  # where stack slots go
        self._body = function.append_basic_block()
        self._builder = ll.IRBuilder(self._body)
        self.args: list[Any] = [
            Pointer(self, arg, kind.dtype) if isinstance(kind, Ptr) else Value(self, arg, kind)
            for arg, kind in zip(function.args, parameters, strict=True)
        ]

    def finish(self, result: Pointer | None = None) -> None:
        if self._scopes.depth:
            raise TypeError(
                f"{self.name} left a loop half written, as `break` or `return` in a `for` over fn.sweep does"
            )
        self._prologue.branch(self._body)
        if result is None:
            self._builder.ret_void()
        else:
            self._builder.ret(result._llvm)

    def llvm_ir(self, triple: str = "", data_layout: str = "") -> str:
        """The finished module, as text."""
        self._module.triple, self._module.data_layout = triple, data_layout
        return str(self._module).replace(f'@"{_UNNAMED}"', f'@"{self.name}"', 1)

    @property
    def externals(self) -> list[str]:
        """The symbols that it uses, and that neither it nor LLVM defines."""
        used = (name for name, value in self._module.globals.items() if value.linkage != "private")
        return [name for name in used if name != _UNNAMED and not name.startswith("llvm.")]

    # Values and memory

    def lanes(self, dtype: DType) -> int:
        """How many elements fill one vector register."""
        check_type(dtype)
        return self.target.vector_bytes // dtype.size

    def const(self, dtype: DType, number: float | Sequence[float], lanes: int = 1) -> Value:
        """A number in every lane, or a sequence with one for each."""
        check_type(dtype)
        if isinstance(number, int):
            return Value(self, spread_integer(dtype, number, lanes), dtype, lanes)
        numbers = number if isinstance(number, Sequence) else [number] * lanes
        return Value(self, constant(dtype, numbers), dtype, len(numbers))

    def index(self, number: Value | int) -> Value:
        """An integer as one int64, which is the type of sizes and of loops' counters."""
        if not isinstance(number, Value):
            return self.const(i64, number)
        if number.dtype.is_float or number.lanes > 1:
            raise TypeError(f"an index or a size is one integer, not {number}")
        return number.to(i64)

    def first_lanes(self, count: Value | int, lanes: int) -> Value:
        """A mask that is true in the lanes below `count`."""
        return self.const(i32, range(lanes)) < clamp(self.index(count), 0, lanes).to(i32)

    def _allocate(self, kind: ll.Type) -> ll.Value:
        slot = self._prologue.alloca(kind)
        slot.type = POINTER
        return slot

    def stack(self, dtype: DType, count: int) -> Pointer:
        """Uninitialized memory that lasts until the function returns."""
        slot = self._allocate(ll.ArrayType(llvm_type(dtype), count))
        slot.align = 64
        self.stack_bytes += count * dtype.size
        return Pointer(self, slot, dtype)

    def symbol(self, name: str) -> Pointer:
        """The address of something that is defined outside this module."""
        variable = self._module.globals.get(name) or ll.GlobalVariable(self._module, ll.IntType(8), name)
        variable.type = POINTER
        return Pointer(self, variable)

    def text(self, text: str) -> Pointer:
        """A constant C string."""
        content = bytearray(text.encode() + b"\0")
        kind = ll.ArrayType(ll.IntType(8), len(content))
        variable = ll.GlobalVariable(self._module, kind, self._module.get_unique_name("text"))
        variable.linkage = "private"
        variable.global_constant = True
        variable.initializer = ll.Constant(kind, content)
        variable.type = POINTER
        return Pointer(self, variable)

    # Control flow

    @contextmanager
    def loop(self, first: Value | int, stop: Value | int | None = None, step: Value | int = 1) -> Iterator[Value]:
        """As `for i in range(...)`. A step that is 0 at run time gives no iterations."""
        start, stop = map(self.index, (0, first) if stop is None else (first, stop))
        if not isinstance(step, Value) and step == 0:
            raise ValueError("a loop's step cannot be 0")
        stride, builder = self.index(step), self._builder

        def is_inside(i: Value) -> Value:
            if not isinstance(step, Value):
                return i < stop if step > 0 else i > stop
            backward = stride >> 63  # inverting both sides turns the comparison round
            return (i ^ backward) < (stop ^ backward)

        enters = is_inside(start) & (stride != 0) if isinstance(step, Value) else is_inside(start)
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        initial = start._llvm
        builder.cbranch(enters._llvm, body, after)
        with self._scopes.body(builder, body, repeats=True):
            counter = builder.phi(initial.type)
            counter.add_incoming(initial, before)
            yield start._like(counter)
            following = start._like(counter) + stride
            counter.add_incoming(following._llvm, builder.block)
            builder.cbranch(is_inside(following)._llvm, body, after)
        builder.position_at_end(after)

    def sweep(self, length: Value | int, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """Cover `length` elements with vectors: `for i, count in fn.sweep(n, 8): (p + i).load(8, count)`.

        The body is written twice: as a loop over whole vectors, where `count` is None, and for the tail.
        """
        length = maximum(self.index(length), 0)
        rest = length % lanes
        with self.loop(0, length - rest, lanes) as i:
            yield i, None
        with self.when(rest > 0):
            self._tails.append((length - rest, lanes))
            yield self._tails[-1][0], rest
            self._tails.pop()

    def overruns_sweep(self, pointer: Pointer, lanes: int) -> bool:
        """Whether this address is worked out from the start of a sweep's tail, where so many lanes do not fit."""
        starts = [start._llvm for start, swept in self._tails if lanes >= swept > 1]
        return any(is_computed_from(pointer._llvm, start) for start in starts)

    @contextmanager
    def forever(self) -> Iterator[Exit]:
        """As `while True`. It gives the means to leave."""
        builder = self._builder
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        with self._scopes.body(builder, body, repeats=True):
            yield Exit(self, after)
            builder.branch(body)
        builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value, *, likely: bool | None = None) -> Iterator[None]:
        builder = self._builder
        body, after = builder.append_basic_block(), builder.append_basic_block()
        jump = builder.cbranch(_truth(condition), body, after)
        if likely is not None:
            jump.set_weights([99, 1] if likely else [1, 99])
        with self._scopes.arm(builder, body, after):
            yield
        builder.position_at_end(after)

    @contextmanager
    def branch(self, condition: Value) -> Iterator[list[AbstractContextManager[None]]]:
        """`with fn.branch(c) as (then, otherwise)`, and inside it `with then` and `with otherwise`."""
        builder = self._builder
        *bodies, after = (builder.append_basic_block() for _ in range(3))
        builder.cbranch(_truth(condition), *bodies)
        yield [self._scopes.arm(builder, body, after) for body in bodies]
        if not all(body.is_terminated for body in bodies):
            raise TypeError("a branch needs both of its arms: for one, use fn.when")
        rejoin(builder, after)

    @contextmanager
    def switch(self, selector: Value) -> Iterator[Callable[[int], AbstractContextManager[None]]]:
        """`with fn.switch(x) as case`, and inside it `with case(3)`. A value that has no case does nothing."""
        builder = self._builder
        after = builder.append_basic_block()
        jump = builder.switch(self.index(selector)._llvm, after)
        numbers = set()

        def case(number: int) -> AbstractContextManager[None]:
            if number in numbers:
                raise ValueError(f"this switch has a case for {number} already")
            numbers.add(number)
            body = builder.append_basic_block()
            jump.add_case(self.index(number)._llvm, body)
            return self._scopes.arm(builder, body, after)

        yield case
        rejoin(builder, after)

    # Calls

    def call(self, callee: str | Pointer, returns: DType | Ptr, *args: Value | Pointer | int) -> Any:
        """Call a function by name or address. A plain number is passed as an int64."""
        result = self._call(callee, _parameter_type(returns), args)
        return Pointer(self, result, returns.dtype) if isinstance(returns, Ptr) else Value(self, result, returns)

    def run(self, callee: str | Pointer, *args: Value | Pointer | int) -> None:
        """Call a function that returns nothing."""
        self._call(callee, ll.VoidType(), args)

    def argument(self, name: str, kind: DType | Ptr, given: Operand | Pointer) -> Value | Pointer:
        """Check a call's argument against its parameter. A plain number takes the parameter's type."""
        if isinstance(kind, DType) and not isinstance(given, Value | Pointer):
            given = self.const(kind, given)
        if not _is_of_kind(given, kind):
            raise TypeError(f"{name} is {given!r}, not {kind}")
        return given

    def run_variadic(self, name: str, fixed: Sequence[Value | Pointer], rest: Sequence[Value | Pointer]) -> None:
        """Call a C function whose parameters end in `...`, which some systems pass in a way of their own."""
        signature = ll.FunctionType(ll.VoidType(), [arg._llvm.type for arg in fixed], var_arg=True)
        function = self._module.globals.get(name) or ll.Function(self._module, signature, name)
        self._builder.call(function, [arg._llvm for arg in (*fixed, *rest)])

    def intrinsic(self, name: str, like: Value, *args: Value | Pointer) -> Value:
        """Call one of LLVM's intrinsics, whose result has the type of `like`."""
        return like._like(self._call(name, llvm_type(like.dtype, like.lanes), args))

    def barrier(self) -> None:
        """Keep LLVM from moving or merging memory accesses across this point. It is no instruction."""
        self._builder.fence("seq_cst", "singlethread")

    def opaque(self, value: Value, constraint: str) -> Value:
        """Pass a value through empty assembly that holds it in a register of the given class."""
        signature = ll.FunctionType(value._llvm.type, [value._llvm.type])
        return value._like(self._builder.asm(signature, "", f"={constraint},0", [value._llvm], side_effect=True))

    def _call(self, callee: str | Pointer, returns: ll.Type, args: Sequence[Value | Pointer | int]) -> ll.Value:
        operands = [(self.index(arg) if isinstance(arg, int) else arg)._llvm for arg in args]
        signature = ll.FunctionType(returns, [operand.type for operand in operands])
        if isinstance(callee, str):
            function = self._module.globals.get(callee) or ll.Function(self._module, signature, callee)
            if function.ftype != signature:
                raise TypeError(f"{callee} is called as {signature}, and elsewhere as {function.ftype}")
        else:
            function = self._builder.inttoptr(callee.address._llvm, signature.as_pointer())
        return self._builder.call(function, operands)


@dataclass(frozen=True)
class Exit:
    """The way out of a `forever` loop."""

    fn: Function
    after: ll.Block

    def when(self, condition: Value) -> None:
        rest = self.fn._builder.append_basic_block()
        self.fn._builder.cbranch(_truth(condition), self.after, rest)
        self.fn._builder.position_at_end(rest)
