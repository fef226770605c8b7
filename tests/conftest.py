import hashlib
import json
import math
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from safetensors.numpy import save_file

import tilewright as tw
from tilewright.calls.control import forcing
from tilewright.isa import ISAS, runnable, twin

# The first example of a test may compile a kernel, so there is no deadline.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# One set for each integer dot: on hardware if it runs here, and else as its twin. Another architecture's digests are
# checked under QEMU, so only its newest set is here.
_NEWEST = {isa.architecture: isa for isa in reversed(ISAS)}.values()
_CANDIDATES = [isa for isa in ISAS if isa.architecture is ISAS[0].architecture or isa in _NEWEST]
_BY_DOT = {(isa.integers.dot, isa.matrix_dots): isa for isa in [*_CANDIDATES, *reversed(runnable())]}
EVERY_ISA = [isa if isa in runnable() else twin(isa) for isa in _BY_DOT.values()]
EVERY_ISA.sort(key=lambda isa: isa not in runnable())


_PRELUDE = """
import numpy as np, tilewright as tw
x = np.random.default_rng(0).standard_normal((64, 512), np.float32)
def layer(): return tw.pack(tw.quantize(np.tile(x.T, 16), 'column'))
"""


def _fail_a_skip_in_ci(report):
    """CI installs every optional package, so a skip there means that something went untested."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


@pytest.fixture(params=EVERY_ISA, ids=lambda isa: isa.name)
def isa(request):
    with forcing(request.param):
        yield request.param


@pytest.fixture(params=list({isa.target: isa for isa in reversed(EVERY_ISA)}.values()), ids=lambda isa: isa.name)
def vector_isa(request):
    """For a test that no dot bears on: the newest of the sets that have the same vectors."""
    with forcing(request.param):
        yield request.param


@pytest.fixture
def every_isa():
    return EVERY_ISA


@pytest.fixture(autouse=True)
def _restore_threads():
    threads = tw.get_num_threads()
    yield
    tw.set_num_threads(threads)


@pytest.fixture
def python():
    """Runs a script in a fresh interpreter in which `x @ layer()` is a product worth threads."""

    def run(script, *, timeout=120, prelude=_PRELUDE, **environment):
        merged = {**os.environ, **environment}
        return subprocess.run(
            [sys.executable, "-c", prelude + textwrap.dedent(script)],
            env={name: str(value) for name, value in merged.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=timeout,
            check=True,
        )

    return run


@pytest.fixture
def tiny_bert(tmp_path):
    """A folder with a small BERT classifier. Its weights are from a source that no release of NumPy can change."""
    width, inner_width, positions = 80, 136, 40
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "bread", "stale", "moon", "tide", "cafe", "##s", "."]
    matrices = {
        "bert.embeddings.word_embeddings": (len(words), width),
        "bert.embeddings.position_embeddings": (positions, width),
        "bert.embeddings.token_type_embeddings": (2, width),
    }
    linears = {"bert.pooler.dense": (width, width), "classifier": (1, width)}
    norms = ["bert.embeddings.LayerNorm"]
    for layer in ("bert.encoder.layer.0", "bert.encoder.layer.1"):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linears[f"{layer}.attention.{part}"] = (width, width)
        linears[f"{layer}.intermediate.dense"] = (inner_width, width)
        linears[f"{layer}.output.dense"] = (width, inner_width)
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]

    def noise(name, *shape):
        halves = np.frombuffer(hashlib.shake_128(name.encode()).digest(2 * math.prod(shape)), "<i2")
        return halves.reshape(shape).astype(np.float32) / 2**17

    tensors = {f"{name}.weight": noise(name, *shape) for name, shape in (matrices | linears).items()}
    tensors |= {f"{name}.weight": 1 + 2 * noise(name, width) for name in norms}
    tensors |= {f"{name}.bias": noise(f"{name}.bias", len(tensors[f"{name}.weight"])) for name in [*linears, *norms]}
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification"],
        "id2label": {"0": "relevance"},
        "hidden_size": width,
        "intermediate_size": inner_width,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": positions,
        "vocab_size": len(words),
    }
    folder = tmp_path / "tiny-bert"
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_bytes("\n".join(words).encode())
    return folder
