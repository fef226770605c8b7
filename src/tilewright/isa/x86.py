"""x86-64."""

from dataclasses import replace
from typing import Any

from tilewright.dtypes import bf16, f32, i8, i16, i32, i64, u8
from tilewright.ir import Function, Target, Value
from tilewright.isa import amx, host
from tilewright.isa.records import Architecture, Dot, Isa, Tiling


def _pause(fn: Function) -> None:
    fn.run("llvm.x86.sse2.pause")


def _float_mode(fn: Function) -> Value:
    mxcsr = fn.stack(i32, 1)
    fn.run("llvm.x86.sse.stmxcsr", mxcsr)
    return mxcsr[0].to(i64) & ~0x3F  # the low bits only record past exceptions


def _set_float_mode(mode: Value) -> None:
    mxcsr = mode.fn.stack(i32, 1)
    mxcsr[0] = mode.to(i32)
    mode.fn.run("llvm.x86.sse.ldmxcsr", mxcsr)


X86 = Architecture(
    "x86_64",
    "x86-64",
    "v",
    _pause,
    _float_mode,
    _set_float_mode,
    default_float_mode=0x1F80,
    hints=("fast-dpwssd",),  # or LLVM splits each in two, for a latency that a tile's many sums hide anyway
)
_ALL_WIDTHS = (8, 16, 32, 64)


def _vpdpbusd(acc: Value, a: Value, b: Value) -> Value:
    # LLVM 20 declares the bytes as dwords. Later releases still read that form.
    name = f"llvm.x86.avx512.vpdpbusd.{32 * acc.lanes}"
    unsigned, signed = (a, b) if a.dtype is u8 else (b, a)
    return acc.fn.intrinsic(name, acc, acc, unsigned.view(i32), signed.view(i32))


def _vpdpwssd(acc: Value, a: Value, b: Value) -> Value:
    name = f"llvm.x86.avx512.vpdpwssd.{32 * acc.lanes}"
    return acc.fn.intrinsic(name, acc, acc, b.view(i32), a.view(i32))


def _vdpbf16ps(acc: Value, a: Value, b: Value) -> Value:
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return acc.fn.intrinsic(name, acc, acc, b.view(i32), a.view(i32))


def _pmaddwd(acc: Value, a: Value, b: Value) -> Value:
    name = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd"}[acc.lanes]
    # Left to itself, LLVM regroups an unrolled chain of these adds, and runs out of registers.
    return X86.opaque(acc + acc.fn.intrinsic(name, acc, a, b))


def _multiply_add(acc: Value, a: Value, b: Value) -> Value:
    # Left to itself, LLVM widens all of an iteration's weights before it uses the first, and runs out of registers.
    return X86.opaque(a.times_plus(b, acc))


def _pairs(a: Value, b: Value) -> Value:
    return a.fn.intrinsic("llvm.x86.avx2.pmadd.ub.sw", a.view(i16), b, a)


def _vpmaddubsw(acc: Value, a: Value, b: Value) -> Value:
    return _pmaddwd(acc, acc.fn.const(i16, 1, 16), _pairs(a, b))


def _vpmaddubsw_in_pairs(acc: Value, a: Value, b: Value) -> Value:
    return X86.opaque(acc.view(i16) + _pairs(a, b)).view(i32)


def _pack_bytes(codes: Value) -> Value:
    """It takes four shuffles, where LLVM's truncations take ten. Packs keep to 128-bit quarters, so the last sorts."""
    fn, (a, b, c, d) = codes.fn, (codes[start:][:16] for start in range(0, 64, 16))
    low, high = (fn.intrinsic("llvm.x86.avx512.packssdw.512", a.view(i16), *pair) for pair in ((a, b), (c, d)))
    quads = fn.intrinsic("llvm.x86.avx512.packsswb.512", a.view(i8), low, high).view(i32)
    return quads.take(4 * quarter + source for source in range(4) for quarter in range(4)).view(i8)


# The weights take the unsigned side, so the offset of 128 is undone by row sums, for any grouping of K.
VNNI_512 = Dot("vpdpbusd", i8, u8, i32, lanes=16, depth=4, instruction=_vpdpbusd)
VNNI_256 = replace(VNNI_512, lanes=8)
VPMADDUBSW = Dot("vpmaddubsw", i8, u8, i32, lanes=8, depth=4, saturates_pairs=True, instruction=_vpmaddubsw)
VPMADDUBSW_PAIRS = replace(VPMADDUBSW, name="vpmaddubsw16", keeps_pairs=True, instruction=_vpmaddubsw_in_pairs)
VPMADDWD = Dot("vpmaddwd", i16, i16, i32, lanes=8, depth=2, instruction=_pmaddwd)
PMADDWD = replace(VPMADDWD, name="pmaddwd", lanes=4)
VPDPWSSD = Dot("vpdpwssd", i16, i16, i32, lanes=16, depth=2, instruction=_vpdpwssd)
VDPBF16PS = Dot("vdpbf16ps", bf16, bf16, f32, lanes=16, depth=2, instruction=_vdpbf16ps)
FMA_512 = Dot("vfmadd", f32, f32, f32, lanes=16)
FMA_256 = replace(FMA_512, lanes=8, instruction=_multiply_add)
MULPS = replace(FMA_512, name="mulps", lanes=4)

# From memory, a core of Intel's reads a third more in eight streams than in one. Zen 4 reads a third less in several.
_INTEL_STREAMS = 8
_HOST_STREAMS = 1 if "sse4a" in host.features() else _INTEL_STREAMS  # for the sets that both have. SSE4a is AMD's.


def _with_signed_weights(tiling: Tiling) -> Tiling:
    return replace(tiling, dot=replace(tiling.dot, a=u8, b=i8))


def _reading(streams: int, isa: Isa) -> Isa:
    """With that many streams in each of its tilings. Beside integer dots, AMD's cores prefetch every line for free."""

    def changed(tiling: Tiling) -> Tiling:
        if streams == 1 and tiling.dot.acc is i32:
            return replace(tiling, prefetch_bytes=0, lookahead_bytes=64)
        return replace(tiling, streams=streams)

    changes: dict[str, Any] = {kind: changed(x) for kind, x in vars(isa).items() if isinstance(x, Tiling)}
    return replace(isa, **changes)


PORTABLE = Isa(
    "portable",
    X86,
    features=(),
    target=Target(vector_bytes=16),
    registers=16,
    integers=Tiling(PMADDWD, rows=4, columns=8, step=4),
    floats=Tiling(MULPS, rows=4, columns=8, step=2),
    shorts=PMADDWD,
)
_AVX2 = Isa(
    "avx2",
    X86,
    features=("avx2", "bmi", "bmi2", "f16c", "fma"),
    # AVX2's masked stores are microcoded on AMD: they were 60% of the epilogue of a ragged product.
    target=Target(vector_bytes=32, masked_loads=(32, 64), converts_float16=True, fuses_multiply_add=True),
    registers=16,
    # Only a one-cycle add waits on an accumulator, so 8 are enough, and the products have registers to pass through.
    integers=Tiling(VPMADDUBSW, rows=4, columns=16, step=8, unroll=2, fallback=VPMADDWD),
    # In a short block, looking for the pairs that would saturate costs more than widening them all.
    blocks=Tiling(VPMADDWD, rows=4, columns=16, step=8),
    # int16 holds the sum of 16 products with nibbles, so only one multiplication in eight needs a second.
    nibbles=Tiling(VPMADDUBSW_PAIRS, rows=4, columns=16, step=32, carry=VPMADDWD),
    floats=Tiling(FMA_256, rows=6, columns=16, step=4),  # 12 accumulators + 2 of B + 1 of A
    shorts=VPMADDWD,
)
AVX2 = _reading(_HOST_STREAMS, _AVX2)
_BYTES_256 = Tiling(VNNI_256, rows=6, columns=16, step=8, unroll=2)
_AVXVNNI = replace(
    _AVX2,
    name="avxvnni",
    features=(*AVX2.features, "avxvnni"),
    integers=_BYTES_256,
    signed=_with_signed_weights(_BYTES_256),
    blocks=None,
    nibbles=Tiling(VNNI_256, rows=4, columns=16, step=32),  # two rows less leave registers to unpack in
    shorts=replace(VPDPWSSD, lanes=8),
)
AVXVNNI = _reading(_INTEL_STREAMS, _AVXVNNI)

# 24 accumulators + 4 of B + 1 of A. With 8x32, Intel's cores lose a fifth, and with the usual prefetches 6%.
_BYTES_512 = Tiling(VNNI_512, rows=6, columns=64, step=4, unroll=4, prefetch_bytes=0, lookahead_bytes=512)
# Blocks have totals beside their accumulators. With this step, the usual block needs no loop.
_BLOCKS_512 = Tiling(VNNI_512, rows=8, columns=32, step=32)

_AVX512VNNI = Isa(
    "avx512vnni",
    X86,
    features=(*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"),
    target=Target(
        vector_bytes=64,
        masked_loads=_ALL_WIDTHS,
        masked_stores=_ALL_WIDTHS,
        converts_float16=True,
        fuses_multiply_add=True,
        truncates=True,
    ),
    registers=32,
    integers=_BYTES_512,
    signed=_with_signed_weights(_BYTES_512),
    blocks=_BLOCKS_512,
    nibbles=_BLOCKS_512,
    floats=Tiling(FMA_512, rows=6, columns=64, step=2),  # 24 accumulators + 4 of B + 1 of A
    shorts=VPDPWSSD,
    pack_bytes=_pack_bytes,
)
AVX512VNNI = _reading(_INTEL_STREAMS, _AVX512VNNI)
_AVX512BF16 = replace(
    _AVX512VNNI,
    name="avx512bf16",
    features=(*AVX512VNNI.features, "avx512bf16"),
    bfloats=Tiling(VDPBF16PS, rows=6, columns=64, step=2),
)
AVX512BF16 = _reading(_HOST_STREAMS, _AVX512BF16)
AMX = replace(
    _reading(_INTEL_STREAMS, _AVX512BF16),
    name="amx",
    features=(*AVX512BF16.features, *amx.FEATURES),
    matrix_dots=(amx.TDPBSUD, amx.TDPBUSD, amx.TDPBF16PS),
    is_allowed=host.may_use_tiles,
)

ISAS = (AMX, AVX512BF16, AVX512VNNI, AVXVNNI, AVX2, PORTABLE)
