"""Intel's matrix unit, AMX."""

from tilewright.dtypes import bf16, f32, i8, i32, u8
from tilewright.ir import Function, Pointer, Value
from tilewright.isa.records import MATRIX_ROW_BYTES, MATRIX_SIDE, MatrixDot, MatrixUnit

FEATURES = ("amx-tile", "amx-int8", "amx-bf16")

# Palette 1. From byte 16, each register's bytes in a row as a uint16, and from byte 48 its rows.
_CONFIGURATION = (1, *[0] * 15, *[MATRIX_ROW_BYTES, 0] * 8, *[0] * 16, *[MATRIX_SIDE] * 8, *[0] * 8)


def _configure(fn: Function) -> None:
    configuration = fn.stack(u8, len(_CONFIGURATION))
    configuration.store(fn.const(u8, _CONFIGURATION))
    fn.run("llvm.x86.ldtilecfg", configuration)


def _release(fn: Function) -> None:
    fn.run("llvm.x86.tilerelease")


def _zero(fn: Function, register: int) -> None:
    fn.run("llvm.x86.tilezero", fn.const(i8, register))


def _load(register: int, start: Pointer, stride: Value | int, is_read_once: bool) -> None:
    name = "llvm.x86.tileloaddt164" if is_read_once else "llvm.x86.tileloadd64"
    start.fn.run(name, start.fn.const(i8, register), start, stride)


def _store(register: int, start: Pointer, stride: Value | int) -> None:
    start.fn.run("llvm.x86.tilestored64", start.fn.const(i8, register), start, stride)


def _multiply(fn: Function, dot: MatrixDot, sums: int, a: int, b: int) -> None:
    fn.run(f"llvm.x86.{dot.name}", *(fn.const(i8, register) for register in (sums, a, b)))


_UNIT = MatrixUnit(_configure, _release, _zero, _load, _store, _multiply)

TDPBSUD = MatrixDot("tdpbsud", i8, u8, i32, _UNIT, few_rows=4)
TDPBUSD = MatrixDot("tdpbusd", u8, i8, i32, _UNIT, few_rows=4)
TDPBF16PS = MatrixDot("tdpbf16ps", bf16, bf16, f32, _UNIT)
