"""Subroutines whose parameters go by position."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tilewright.dtypes import DType
from tilewright.ir import Function, Pointer, Ptr, Value
from tilewright.runtime import Routine


@dataclass(frozen=True)
class Subroutine(Routine):
    parameters: ClassVar[tuple[DType | Ptr, ...]]

    @abstractmethod
    def emit(self, fn: Function) -> None: ...

    def generate(self) -> Function:
        fn = Function(self.symbol, self.parameters, self.isa.target)
        self.emit(fn)
        fn.finish()
        return fn

    def call(self, fn: Function, *args: Value | Pointer | int) -> None:
        fn.callees[self.symbol] = self
        fn.run(self.symbol, *(fn.argument(self.label, *pair) for pair in zip(self.parameters, args, strict=True)))
