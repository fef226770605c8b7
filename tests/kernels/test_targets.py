"""Compile for every real target, whatever this machine is, and read what comes out.

LLVM ends the process on an instruction that it cannot select, and loads an unknown symbol without a word. So
each target is surveyed in a subprocess, which is this file run as a script: `test_targets.py NAME TRIPLE [--tiles]`.
With `--tiles` it reads only the products' inner loops, which is quick enough for trying sizes of tile.
"""

import re
import struct
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import cycle

import llvmlite.binding as llvm
import pytest

if __name__ == "__main__":  # before tilewright looks, so that its baseline and its pool are the target's
    llvm.get_process_triple = lambda: sys.argv[2]

from tilewright.dtypes import FLOATS, f16, f32, i8, i64, u8
from tilewright.formats import INT8
from tilewright.isa import arm, baseline, x86
from tilewright.kernels.expressions import Expression, Node
from tilewright.kernels.gemm import Epilogue, Gemm
from tilewright.kernels.gemm.pack_rows import PackRows
from tilewright.kernels.gemm.strip import Strip
from tilewright.kernels.peak import Peak
from tilewright.kernels.selftest import Trial
from tilewright.ops.recipes import plain_recipe, quantized_recipe
from tilewright.runtime import capi, compiler, linker, pool
from tilewright.runtime.interpreter import Interpreter
from tilewright.testing.registry import kernels

X86_LINUX, ARM_LINUX = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
MACOS = "arm64-apple-darwin23.0.0"
WINDOWS = "x86_64-pc-windows-msvc-elf"  # MCJIT cannot load COFF, so llvmlite adds the "-elf" there
TARGETS = [
    *((isa.name, X86_LINUX) for isa in x86.ISAS),
    *((isa.name, ARM_LINUX) for isa in arm.ISAS if isa is not arm.PORTABLE),  # which is neon again
    ("i8mm", MACOS),
    ("avx512bf16", WINDOWS),
    ("portable", WINDOWS),
]

# The instructions that make up a dot, the multiplication first, where they are more than its name.
DOT_INSTRUCTIONS = {
    "vpmaddubsw": "vpmaddubsw|vpmaddwd|vpaddd",
    "vpmaddubsw16": "vpmaddubsw|vpaddw",
    "vpmaddwd": "vpmaddwd|vpaddd",
    "vfmadd": r"vfmadd\d+ps",
    "smull": "smull2?|sadalp",
}


@pytest.mark.parametrize(("name", "triple"), TARGETS)
def test_code_is_sound_and_tight(name, triple):
    run = subprocess.run([sys.executable, __file__, name, triple], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]
    assert not run.stdout, run.stdout


def test_the_survey_sees_spills_and_library_calls():
    crowded = replace(arm.DOTPROD, integers=replace(arm.DOTPROD.integers, rows=7))
    tile = Strip(crowded, plain_recipe(crowded, i8, i8))
    assert any("spills" in fault for fault in faults(tile, ARM_LINUX))
    no_f16c = replace(x86.PORTABLE, target=replace(x86.PORTABLE.target, converts_float16=True))
    packer = PackRows(no_f16c, plain_recipe(no_f16c, f16, f16))
    assert faults(packer, X86_LINUX) == ["undefined symbols: ['__extendhfsf2']"]


def routines(family, isa, triple):
    """What is to be compiled for `isa`, callees aside."""

    def gemm(recipe, out, c=None, activation=None):
        nodes = [Node("sums", f32), Node("array", c or f32), Node("astype", f32, (1,)), Node("add", f32, (0, 2))]
        nodes += [Node(activation, f32, (3, 0, 2) if activation == "clamp" else (3,)), Node("astype", out, (4,))]
        return Gemm(isa, recipe, Epilogue(out, activation and Expression(tuple(nodes))))

    row = quantized_recipe(isa, f32, INT8, 1)
    entries = [k for k in kernels().values() if k.isa == isa.name]
    runtime = [pool.Dismiss(baseline()), pool.Spin(baseline()), Interpreter(baseline())]
    dots = [dot for tiling in isa.tilings for dot in tiling.dots] + list(isa.matrix_dots)
    probes = [*(Trial(isa, dot) for dot in dots), *(Peak(isa, dot, 8) for dot in dots)]
    if triple in (MACOS, WINDOWS):
        sample = {k.operation: k for k in entries}.values()
        return [*runtime, *probes, gemm(row, f32, f32, "gelu"), *(k.generators[0] for k in sample)]

    found = [generator for k in entries for generator in k.generators]
    found += [
        gemm(quantized_recipe(isa, f32, INT8, 1 << 20), f32),
        gemm(plain_recipe(isa, u8, i8, i64), i64),
    ]
    found += [gemm(quantized_recipe(isa, a, INT8, 1), a) for a in FLOATS]
    c_types = cycle([*FLOATS, None])
    found += [gemm(row, out, next(c_types), kind) for out in FLOATS for kind in ("clamp", "gelu", "silu")]
    older = [other for other in family[family.index(isa) + 1 :] if other is not arm.PORTABLE]
    if isa.matrix_dots:  # all other code is the older set's
        found = [g for g in found if isinstance(g, Gemm) and g.recipe.matrix]
    elif older and older[0].target == isa.target:  # it only adds a dot, and all other code is the older set's
        new = {tiling for tiling in isa.tilings if tiling.dot not in {old.dot for old in older[0].tilings}}
        layouts = {g.recipe.layout for g in found if isinstance(g, Gemm) and g.recipe.tiling in new}
        found = [g for g in found if getattr(getattr(g, "recipe", g), "layout", None) in layouts]
    return [*runtime, *probes, *found]


def undefined_in_elf(code):
    (table,), (size, count) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<HH", code, 58)
    sections = [struct.unpack_from("<4xI16xQQI", code, table + n * size) for n in range(count)]
    [(start, length, strings)] = [rest for kind, *rest in sections if kind == 2]  # SHT_SYMTAB
    for name, section in struct.iter_unpack("<I2xH16x", code[start : start + length]):
        if name and not section:
            yield code[sections[strings][1] + name :].partition(b"\0")[0].decode()


def undefined_in_mach_o(code):
    command = 32
    while (header := struct.unpack_from("<II", code, command))[0] != 2:  # LC_SYMTAB
        command += header[1]
    start, count, strings = struct.unpack_from("<III", code, command + 8)
    for name, section in struct.iter_unpack("<IxB10x", code[start : start + 16 * count]):
        if not section:
            yield code[strings + name :].partition(b"\0")[0].decode().removeprefix("_")


def inner_loops(assembly):
    """The instructions of each block that branches back to its own start."""
    for label, block in re.findall(r"^(\.?LBB\w+):.*\n((?:\s.*\n)+)", assembly, re.MULTILINE):
        lines = re.findall(r"^\t(?:{vex}\t)?([a-z].*)", block, re.MULTILINE)
        if ends := [n for n, line in enumerate(lines) if line.split()[-1] == label]:
            yield lines[: ends[0] + 1]


def tile_faults(tile, assembly):
    tiling = tile.recipe.tiling
    pattern = DOT_INSTRUCTIONS.get(tiling.dot.name, tiling.dot.name)

    def dots(loop):
        return sum(bool(re.match(rf"({pattern})\b", line)) for line in loop)

    if re.search(r"^\t(callq?|blr?)\t", assembly, re.MULTILINE):
        yield "it calls a function"
    if tile.isa is x86.PORTABLE:  # SSE2 widens and broadcasts through spare registers, and has too few
        return
    loops = [loop for loop in inner_loops(assembly) if dots(loop)]
    # Where an iteration is a whole block, it also scales the sums. Sums that it touches once may live in memory.
    scales = tile.recipe.k_block == tiling.step or tile.recipe.weights.stepped
    in_memory = tiling.accumulators * (scales + bool(tiling.carry) + tile.recipe.weights.stepped)  # and so may grids
    for loop in loops:  # a bound or a base address that is read from the stack costs nothing
        spills = [line for line in loop if re.search("(16|32|64)-byte .*(Spill|Reload)", line)]
        if len(spills) > 2 * in_memory:
            yield f"an inner loop spills or reloads {len(spills)} vectors, so the tile is too large"
    full = max(loops, key=dots, default=[])
    is_low = tile.recipe.vector_rows < tiling.rows or tile.recipe.weights.stepped  # so fewer dots share a load
    if dots(full) < tile.recipe.vector_rows * tiling.columns // tiling.dot.lanes * tiling.step // tiling.dot.depth:
        yield f"no loop has a whole step of {pattern}; if it has other mnemonics, list them in DOT_INSTRUCTIONS"
    elif dots(full) < len(full) / (2 + scales + tile.recipe.weights.nibbles) / (1 + is_low):
        yield f"the dot is outnumbered: {dict(Counter(line.split()[0] for line in full))}"
    multiply = pattern.partition("|")[0]  # a narrow add may be a sum across lanes
    narrow = any(re.match(rf"{multiply}\b.*%[xy]mm", line) for loop in loops for line in loop)
    if narrow and tile.isa.target.vector_bytes == 64:
        yield "512-bit vectors are split"


def faults(routine, triple, fn=None):
    fn = fn or routine.generate()
    if isinstance(routine, Strip):
        compilation = compiler.optimize(fn, routine.isa, triple)
        compilation.machine.set_asm_verbosity(True)  # LLVM's comments mark the spills
        return [f"{routine.recipe.tiling.name}: {fault}" for fault in tile_faults(routine, compilation.assembly())]
    allowed = {*capi.PYTHON_API, *capi.NUMPY_API, *fn.callees}
    allowed |= {"tilewright_pool", "tilewright_workspaces", "tilewright_yield"}
    if triple == WINDOWS:
        allowed.add("__chkstk")  # it probes large frames, and MCJIT finds it among the system's libraries
    undefined = undefined_in_mach_o if triple == MACOS else undefined_in_elf
    if triple == llvm.get_process_triple():  # the tests that run this code, here or under QEMU, compile it only once
        code = linker.object_code(routine, fn)
    else:
        code = compiler.optimize(fn, routine.isa, triple).object_code()
    unknown = set(undefined(code)) - allowed
    return [f"undefined symbols: {sorted(unknown)}"] if unknown else []


def survey(name, triple, option=None):
    family = x86.ISAS if triple.startswith("x86") else arm.ISAS
    found = list(dict.fromkeys(routines(family, next(isa for isa in family if isa.name == name), triple)))
    if tiles_only := option == "--tiles":
        found = list({g.recipe.once_packed: g for g in found if isinstance(g, Gemm)}.values())
    for routine in found:  # which grows as it is walked
        print(routine.symbol, file=sys.stderr)  # the last line tells what LLVM died of
        fn = routine.generate()
        found += [callee for callee in fn.callees.values() if callee not in found]
        if tiles_only and not isinstance(routine, Strip):
            continue
        for fault in faults(routine, triple, fn):
            print(f"{routine.label}: {fault}")


if __name__ == "__main__":
    survey(*sys.argv[1:])
