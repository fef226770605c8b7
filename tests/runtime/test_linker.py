"""A first call, which compiles and links, in a process that is restricted or disturbed."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.forks import undivided

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it takes fork and prctl")


@on_linux
@pytest.mark.parametrize("event", ["interrupt", "fork"])
def test_a_first_call_that_is_disturbed_at_its_steps(event):
    command = [sys.executable, Path(__file__).parents[2] / "tools/first_call.py", event, "--stride", "11"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert int(result.stdout.split()[0]) > 20


@pytest.mark.parametrize(("presses", "steps"), [(1, ["begun", "ended"]), (2, ["begun"])])
def test_ctrl_c_waits_for_the_work_unless_it_is_pressed_again(presses, steps):
    def work():
        done.append("begun")
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        done.append("ended")

    done, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            undivided(work)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert done == steps


@on_linux
def test_a_ban_on_executable_memory_is_named(python):
    script = """
        import ctypes
        PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, [PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0])):
            raise SystemExit(0)
        import numpy as np, tilewright as tw
        for _ in range(2):
            try:
                tw.square_abs(np.int16([4, 3]))
            except PermissionError as error:
                print(error)
        print("ended")
    """
    if not (output := python(script, prelude="").stdout):
        pytest.skip("Linux can ban it only from 6.3")
    assert output.count("MemoryDenyWriteExecute") == 2
