"""A pytest plugin for an emulated Arm Python: the host's own Python compiles its kernels, ten times as fast.

The generators, LLVM and the target are the same, and so is the machine code. A test's own routines, twins and
subprocesses still go through the JIT of the emulated Python. Run as a script, this file is the host's side.
"""

import os
import pickle
import subprocess
import sys

import llvmlite.binding as llvm

if __name__ == "__main__":  # before tilewright looks, so that its baseline and its pool are Arm's
    llvm.get_process_triple = lambda: "aarch64-unknown-linux-gnu"

from tilewright import dtypes
from tilewright.isa import arm
from tilewright.runtime import linker

# These are compared by identity, so they travel as their place in this list.
_TILINGS = [tiling for isa in arm.ISAS for tiling in isa.tilings]
RECORDS = [*dtypes.BY_NAME.values(), *arm.ISAS, *_TILINGS, *(tiling.dot for tiling in _TILINGS)]


class Sender(pickle.Pickler):
    def persistent_id(self, thing):
        return next((place for place, record in enumerate(RECORDS) if record is thing), None)


class Receiver(pickle.Unpickler):
    def persistent_load(self, place):
        return RECORDS[place]


def pytest_addoption(parser):
    parser.addoption("--host-python", required=True, help="a Python that runs without emulation")


def pytest_configure(config):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    command = [config.getoption("host_python"), __file__]
    host = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    config.add_cleanup(host.communicate)
    emulated = linker._compile

    def compile_on_host(routine):
        if routine.isa not in arm.ISAS or not type(routine).__module__.startswith("tilewright."):
            return emulated(routine)
        Sender(host.stdin).dump(routine)
        host.stdin.flush()
        return Receiver(host.stdout).load()

    linker._compile = compile_on_host


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        routine = Receiver(sys.stdin.buffer).load()
        Sender(sys.stdout.buffer).dump(linker._compile(routine))
        sys.stdout.flush()
