"""The whole life of a new process."""

import os
import re
import subprocess
import sys
import time

from tilewright.bench.results import Figure

_SCRIPT = """
import pathlib, sys, tilewright as tw
{}
status = pathlib.Path("/proc/self/status")
print(status.read_text() if status.exists() else "")
"""


def in_new_process(statement: str, *arguments: object, **environment: str) -> tuple[float, dict[str, Figure]]:
    """The seconds that it takes, and on Linux its peak of resident memory. The arguments are in `sys.argv`."""
    command = [sys.executable, "-c", _SCRIPT.format(statement), *map(str, arguments)]
    start = time.perf_counter()
    status = subprocess.check_output(command, env=os.environ | environment, text=True)
    seconds = time.perf_counter() - start
    peak = re.search(r"VmHWM:\s*(\d+) kB", status)
    return seconds, {"peak memory": Figure(int(peak[1]) / 1024, "{:.0f} MiB")} if peak else {}
