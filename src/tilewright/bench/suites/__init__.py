"""The suites. Each is a module here, named in `NAMES`, with a `run(settings)` that yields tables."""

from collections.abc import Iterator
from importlib import import_module

from tilewright.bench.results import Table
from tilewright.bench.settings import Settings

NAMES = (
    "headline",
    "sweep",
    "products",
    "modes",
    "formats",
    "limits",
    "calls",
    "programs",
    "thin",
    "minmax",
    "topk",
    "square_abs",
    "hamming",
    "layouts",
    "ncnn",
    "opencl",
    "models",
    "decoders",
    "encoders",
    "conv",
    "serving",
    "onnx",
)


def run(name: str, settings: Settings) -> Iterator[Table]:
    yield from import_module(f"{__name__}.{name}").run(settings)
