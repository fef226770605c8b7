"""The configuration for a device and a kind of product: the one that tuning remembered, else a default."""

import hashlib
import json
from dataclasses import asdict, replace
from functools import cache
from typing import NamedTuple, Self

from tilewright.opencl.config import Config
from tilewright.opencl.device import Traits
from tilewright.runtime import cache as kernel_cache

_FEW_ROWS = 8  # up to here a product is bound by reading B once, which a reshape would do twice more
_SMALL = 96**3  # multiplications that take about as long as launching a kernel


class Kind(NamedTuple):
    """Products that are served by one configuration."""

    b_type: str
    rows: str

    @classmethod
    def of(cls, b_type: str, m: int, n: int, k: int) -> Self:
        if m <= _FEW_ROWS:
            return cls(b_type, "one row" if m == 1 else "few rows")
        return cls(b_type, "small" if m * n * k <= _SMALL else "some rows" if m <= 256 else "many rows")

    @classmethod
    def packed(cls, b_type: str) -> Self:
        return cls(b_type, "packed")

    def __str__(self) -> str:
        return f"{self.b_type}, {self.rows}"


@cache
def default(traits: Traits, kind: Kind) -> Config:
    if traits.kind == "cpu":
        # 12 registers of sums, 2 of B and 1 of A fit AVX2's 16. A work-group one block wide reads one panel
        # of B over and over, from L2: on Zen 3, two blocks wide is a quarter slower.
        config = Config("reshaped_rhs", m0=12 if traits.lanes >= 16 else 6, n0=16, k0=1, work_group=(1, 32))
    elif traits.kind == "desktop":
        # Tiles of 64 by 64 in 8 KiB, so that several work-groups share a compute unit; 32 sums a work item.
        config = Config("local", m0=8, n0=4, k0=16, work_group=(16, 8))
    else:
        # 16 sums and two blocks of 16 stay within 64 registers. Interleaving joins neighbours' loads.
        config = Config("reshaped", 4, 4, 4, 4, 16, True, True, True, work_group=(16, 4))
    if kind.rows in ("one row", "few rows"):
        across = 4 if traits.kind == "cpu" else 64
        config = Config("plain", 1 if kind.rows == "one row" else 4, config.n0, 4, work_group=(across, 1))
    elif kind.rows == "small":
        config = Config("plain", 4, config.n0, 4)
    return replace(config, work_group=traits.fit(config.work_group))


@cache
def choose(traits: Traits, kind: Kind) -> Config:
    entry = kernel_cache.read(_key(traits, kind))
    return Config(**json.loads(entry)) if entry else default(traits, kind)


def for_packed(traits: Traits, packed: Config, m: int) -> Config:
    """What a matrix was packed for or, for few rows, a flatter configuration that reads the same layout."""
    if m > _FEW_ROWS:
        return packed
    flat = default(traits, Kind.of("", m, 0, 0))
    if not packed.rhs_layout:
        return flat
    return replace(packed, strategy="reshaped_rhs", m0=flat.m0, v0=1, lhs_interleave=False, work_group=flat.work_group)


def remember(traits: Traits, kind: Kind, config: Config) -> None:
    """Keeps `config` in the cache, for later calls and processes."""
    kernel_cache.write(_key(traits, kind), json.dumps(asdict(config)).encode())
    choose.cache_clear()
    if choose(traits, kind) != config:
        raise RuntimeError(f"the cache did not keep {config}: set TILEWRIGHT_CACHE_DIR to a writable folder")


def _key(traits: Traits, kind: Kind) -> str:
    facts = [traits.name, traits.driver, traits.max_items, traits.local_bytes, *kind]
    return f"opencl-{hashlib.sha256(repr(facts).encode()).hexdigest()}"
