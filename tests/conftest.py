import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings

import tilewright as tw
from tilewright.isa import ISAS, runnable, twin
from tilewright.ops.control import forcing

# The first example of a test may compile a kernel, so there is no deadline.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# All that run here, and twins of the others with an integer dot of their own.
_TILINGS = {isa.integers: twin(isa) for isa in reversed(ISAS) if isa not in runnable()}
EVERY_ISA = [
    *runnable(),
    *(isa for tiling, isa in _TILINGS.items() if all(tiling is not r.integers for r in runnable())),
]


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

    def run(script, *, timeout=120, **environment):
        prelude = "import numpy as np, tilewright as tw\n"
        prelude += "x = np.random.default_rng(0).standard_normal((64, 512), np.float32)\n"
        prelude += "def layer(): return tw.pack(tw.quantize(np.tile(x.T, 16), 'column'))\n"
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
