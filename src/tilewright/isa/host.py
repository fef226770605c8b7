"""What the machine in hand has: features, cache and cores."""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.forks import undivided

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_ARM_LINUX = {"dotprod": (_AT_HWCAP, 20), "i8mm": (_AT_HWCAP2, 13)}
_ARM_MACOS = {"dotprod": "hw.optional.arm.FEAT_DotProd", "i8mm": "hw.optional.arm.FEAT_I8MM"}


def architecture() -> str:
    name: str = undivided(llvm.get_process_triple).partition("-")[0]
    return "aarch64" if name == "arm64" else name


@cache
def features() -> frozenset[str]:
    """The features that both the CPU and the operating system support, by LLVM's names."""
    system = platform.system()
    if architecture() == "aarch64" and system == "Darwin":  # LLVM does not look for them there
        return frozenset({"neon", *(name for name, key in _ARM_MACOS.items() if _sysctl(key))})
    if architecture() == "aarch64" and system == "Linux":  # LLVM reads /proc, which is wrong under emulation
        getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
        return frozenset({"neon", *(name for name, (key, bit) in _ARM_LINUX.items() if getauxval(key) >> bit & 1)})
    found = {name for name, present in undivided(llvm.get_host_cpu_features).items() if present}
    return frozenset(found | {"neon"} if architecture() == "aarch64" else found)


@cache
def may_use_tiles() -> bool:
    """Ask Linux for AMX's registers. Once it grants them it refuses small signal stacks, so ask only when needed."""
    if sys.platform != "linux":
        return False
    syscall = ctypes.CFUNCTYPE(*[ctypes.c_long] * 4)(("syscall", ctypes.CDLL(None)))
    return bool(syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0)


def cpu_name() -> str:
    model = re.search(r"^model name\s*: (.+)$", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return f"{model[1] if model else platform.processor() or architecture()} ({undivided(llvm.get_host_cpu_name)})"


@cache
def level2_bytes() -> int:
    """The second-level cache that one core can count on."""
    kibibytes = _read(Path("/sys/devices/system/cpu/cpu0/cache/index2/size")).strip().removesuffix("K")
    size = int(kibibytes) << 10 if kibibytes.isdigit() else 0
    if sys.platform == "darwin":
        size = _sysctl("hw.l2cachesize")
    return min(size or 512 << 10, 2 << 20)  # a larger one is shared by a cluster of cores


def schedulable_cores() -> int:
    """The cores that affinity allows."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that affinity and the container's CPU quota allow."""
    return max(1, min([schedulable_cores(), *_quotas(root)]))


def _quotas(root: Path) -> list[int]:
    """The whole cores allowed by our control group and by each of its ancestors, in cgroup v2 or v1."""
    mounts = root / "sys/fs/cgroup"
    quotas: list[int] = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            quotas += _quotas_down_to(group, mounts, ["cpu.max"])
        elif _names_cpu(controllers):
            for mount in mounts.glob("*"):  # its name may list the controllers in another order
                if _names_cpu(mount.name):
                    quotas += _quotas_down_to(group, mount, ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return quotas


def _names_cpu(controllers: str) -> bool:
    return "cpu" in controllers.split(",")


def _quotas_down_to(group: str, mount: Path, files: list[str]) -> Iterator[int]:
    path = Path(group.lstrip("/"))
    for ancestor in (path, *path.parents):
        match " ".join(_read(mount / ancestor / file) for file in files).split():
            case [quota, period] if quota.isdigit():
                yield int(quota) // int(period)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _sysctl(name: str) -> int:
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value
