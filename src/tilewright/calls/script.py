"""The instructions of a prepared call, while they are being written."""

import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tilewright.runtime.instructions import ISA_REGISTER, Op

Prepared: TypeAlias = tuple[bytes, list[object]]


class Register(NamedTuple):
    number: int


Word: TypeAlias = Register | int


@dataclass(slots=True, eq=False)
class _Instruction:
    op: Op
    target: Register
    x: Word
    y: Word
    arguments: Sequence[Word] = ()
    destination: "_Instruction | None" = None  # a jump goes to the instruction after this one


class Script:
    def __init__(self) -> None:
        self.is_reusable = True
        self._instructions: list[_Instruction] = []
        self._known: dict[tuple[Op, Word, Word], Register] = {}
        self._objects: list[object] = []
        self._registers = ISA_REGISTER + 1

    def emit(self, op: Op, x: Word = 0, y: Word = 0, arguments: Sequence[Word] = ()) -> Register:
        target = Register(self._registers)
        self._registers += 1
        self._instructions.append(_Instruction(op, target, x, y, arguments))
        return target

    def once(self, op: Op, x: Word, y: Word = 0) -> Register:
        """As `emit`, for an instruction that gives the same each time."""
        if (op, x, y) not in self._known:
            self._known[op, x, y] = self.emit(op, x, y)
        return self._known[op, x, y]

    def refer_to(self, thing: object) -> int:
        """The address of a Python object, which the prepared call then keeps alive."""
        self._objects.append(thing)
        return id(thing)

    @contextmanager
    def repeat(self, times: Word) -> Iterator[Register]:
        """A loop of at least one iteration. It gives its counter."""
        counter = self.emit(Op.ADD)
        start = self._instructions[-1]
        yield counter
        self._instructions.append(_Instruction(Op.ADD, counter, counter, 1))
        self._instructions.append(_Instruction(Op.JUMP_IF_LESS, counter, counter, times, destination=start))

    def assemble(self) -> Prepared:
        constants: dict[int, int] = {}

        def operand(word: Word) -> int:
            return word.number if isinstance(word, Register) else -1 - constants.setdefault(word, len(constants))

        code: list[int] = []
        ends: dict[_Instruction, int] = {}
        for instruction in self._needed():
            if instruction.arguments:
                code += (Op.ARGUMENTS, len(instruction.arguments), 0, 0, *map(operand, instruction.arguments))
            ends[instruction] = end = len(code) + 4
            target = ends[instruction.destination] - end if instruction.destination else instruction.target.number
            code += (instruction.op, target, operand(instruction.x), operand(instruction.y))
        most_arguments = max(len(instruction.arguments) for instruction in self._instructions)
        header = (self._registers, most_arguments, len(constants))
        return array.array("q", [*header, *reversed(constants), *code]).tobytes(), self._objects.copy()

    def let_go(self) -> None:
        """Drop the objects that it refers to. An assembled call keeps its own references."""
        self._objects.clear()

    def _needed(self) -> list[_Instruction]:
        """All but the arithmetic and the loads whose results nothing uses."""
        used: set[Word] = set()
        needed = []
        for instruction in reversed(self._instructions):
            if instruction.op > Op.LOAD or instruction.target in used:
                used.update((instruction.x, instruction.y, *instruction.arguments))
                needed.append(instruction)
        return needed[::-1]
