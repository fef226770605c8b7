"""What the user asked of a run."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tilewright.bench.timing import Pace
from tilewright.isa import host

# Of the suites that run whole models.
PARTS = {
    "conv": ("layers", "divergence"),
    "encoders": ("speed", "accuracy", "start"),
    "decoders": ("decoding", "cache", "prompts", "together", "guessing", "quality"),
    "onnx": ("float", "bits", "calibrated", "start"),
}


class Shape(NamedTuple):
    """The product of an (m, k) matrix and a (k, n) one."""

    m: int
    n: int
    k: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*){2}", sizes := text.lower().replace("\u00d7", "x")):
            raise ValueError(f"a shape is MxNxK with positive sizes, such as 128x1536x384, not {text!r}")
        return cls(*map(int, sizes.split("x")))

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


@dataclass(frozen=True)
class Settings:
    shapes: Sequence[Shape] = ()  # these replace a suite's own
    threads: int | None = None  # this replaces a suite's own counts
    quick: bool = False
    announce: Callable[[str], None] = lambda label: None  # called before each row is measured
    models: Sequence[str] = ()  # these replace a suite's own
    parts: Sequence[str] = tuple(part for parts in PARTS.values() for part in parts)

    @property
    def pace(self) -> Pace:
        return Pace(rounds=3, turn=0.01) if self.quick else Pace(rounds=3, turn=0.03, setups=5)

    @property
    def thread_counts(self) -> list[int]:
        """One thread and all cores, unless the user chose."""
        return [self.threads] if self.threads else sorted({1, host.usable_cores()})
