"""The benchmark. Machines differ and drift, so every claim is a ratio, measured side by side in one run.

A suite (`suites/`) hands `Contender`s to `contest`, which times them in turns and returns a `Row`, and yields
its rows in `Table`s. The command line prints those, plots them or writes them as JSON.
"""

import sys

from tilewright.bench.contests import OURS, Contender, contest, relative_error
from tilewright.bench.results import GBPS, GFLOPS, GOPS, TIME, Figure, Result, Row, Table, Unit
from tilewright.bench.settings import Settings, Shape
from tilewright.bench.timing import Call, Pace

__all__ = [
    "GBPS",
    "GFLOPS",
    "GOPS",
    "OURS",
    "TIME",
    "Call",
    "Contender",
    "Figure",
    "Pace",
    "Result",
    "Row",
    "Settings",
    "Shape",
    "Table",
    "Unit",
    "contest",
    "relative_error",
]

# OpenVINO and NNCF report their use over the network if they can import this, and a benchmark must send nothing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
