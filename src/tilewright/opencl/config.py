"""What a kernel is generated from: a product's configuration, and the blocked layouts that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from tilewright.calls.checks import as_flag, as_integer, one_of
from tilewright.ir import ceil_div

STRATEGIES = ("plain", "reshaped_rhs", "reshaped", "local")
WIDTHS = (1, 2, 3, 4, 8, 16)  # OpenCL's scalar and vector types
MAX_ROWS = 16
MAX_BLOCK = 4096  # bounds every other size, so that positions within a group of blocks fit a kernel's `int`


def checked_size(name: str, value: Any, allowed: Sequence[int] = range(1, MAX_BLOCK + 1)) -> int:
    """`value` as a plain int. Sizes are written into source code, so nothing else may pass."""
    if (size := as_integer(value, name)) not in allowed:
        choices = f"from 1 to {allowed[-1]}" if isinstance(allowed, range) else f"one of {allowed}"
        raise ValueError(f"{name} must be {choices}, not {size}")
    return size


@dataclass(frozen=True)
class Layout:
    """A matrix cut into blocks of `lines` by `k0`. A line is a row of A or a column of B.

    `group` blocks with the same k lie together, and one row of the result holds such groups for all of K.
    Within a block, neighbours in memory are neighbours along K if `k_first`, else neighbouring lines.
    With `interleave`, the blocks of a group take turns, each with one such run of neighbours.
    """

    lines: int
    k0: int
    group: int
    k_first: bool
    interleave: bool

    @property
    def _run(self) -> int:
        return self.k0 if self.k_first else self.lines

    @property
    def _run_stride(self) -> int:
        return self._run * self.group if self.interleave else self._run

    @property
    def line_stride(self) -> int:
        return self._run_stride if self.k_first else 1

    @property
    def k_stride(self) -> int:
        return 1 if self.k_first else self._run_stride

    @property
    def block_stride(self) -> int:
        return self._run if self.interleave else self.lines * self.k0

    @property
    def group_size(self) -> int:
        return self.lines * self.k0 * self.group

    def shape(self, lines: int, k: int) -> tuple[int, int]:
        return ceil_div(lines, self.lines * self.group), ceil_div(k, self.k0) * self.group_size


@dataclass(frozen=True)
class Config:
    """How a product runs. A work item sums `m0` by `n0` results, `k0` terms at a step.

    `strategy` says how it reaches its operands:

    - `"plain"` reads both where they are.
    - `"reshaped_rhs"` first applies `reshape_rhs` to B, with `h0`, `rhs_transpose` and `rhs_interleave`.
    - `"reshaped"` also applies `reshape_lhs` to A, with `v0` and `lhs_interleave`.
    - `"local"` has each work-group stage tiles of both in local memory.

    `work_group` counts work items along N, then along M.
    """

    strategy: str = "plain"
    m0: int = 4
    n0: int = 4
    k0: int = 4
    v0: int = 1
    h0: int = 1
    lhs_interleave: bool = False
    rhs_interleave: bool = False
    rhs_transpose: bool = False
    work_group: tuple[int, int] = (8, 8)

    def __post_init__(self) -> None:
        one_of(STRATEGIES, self.strategy, "strategy")
        if not isinstance(self.work_group, tuple | list) or len(self.work_group) != 2:
            raise TypeError(f"work_group must be a pair of integers, not {self.work_group!r}")
        sizes = {
            "m0": checked_size("m0", self.m0, range(1, MAX_ROWS + 1)),
            "n0": checked_size("n0", self.n0, WIDTHS),
            "k0": checked_size("k0", self.k0, WIDTHS),
            "v0": checked_size("v0", self.v0),
            "h0": checked_size("h0", self.h0),
            "work_group": tuple(checked_size("each size of work_group", size) for size in self.work_group),
        }
        for name, size in sizes.items():
            object.__setattr__(self, name, size)
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool:
                as_flag(value, field.name)
            if field.name not in options(self.strategy) and value != field.default:
                raise ValueError(f"{field.name}={value} does not apply to the strategy {self.strategy!r}")

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)}" for name in options(self.strategy)[1:])
        return f"Config({self.strategy!r}, {', '.join(shown)})"

    @property
    def lhs_layout(self) -> Layout | None:
        if self.strategy != "reshaped":
            return None
        return Layout(self.m0, self.k0, self.v0, True, self.lhs_interleave)

    @property
    def rhs_layout(self) -> Layout | None:
        if self.strategy not in ("reshaped", "reshaped_rhs"):
            return None
        return Layout(self.n0, self.k0, self.h0, self.rhs_transpose, self.rhs_interleave)

    @property
    def local_bytes(self) -> int:
        """The local memory that a work-group needs. A vector of three takes the room of four."""
        if self.strategy != "local":
            return 0
        (columns, rows), n0, k0 = self.work_group, self.n0 + (self.n0 == 3), self.k0 + (self.k0 == 3)
        return 4 * (rows * self.m0 * k0 + columns * n0 * self.k0)


def options(strategy: str) -> tuple[str, ...]:
    """The fields of `Config` that mean something under a strategy."""
    common = ("strategy", "m0", "n0", "k0", "work_group")
    rhs = ("h0", "rhs_interleave", "rhs_transpose")
    return common + {"reshaped_rhs": rhs, "reshaped": (*rhs, "v0", "lhs_interleave")}.get(strategy, ())
