"""A fork in the middle of another thread's first use of something."""

import os

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")

# The import of `module` is held up until a fork has begun, or has happened.
FORK_DURING_IMPORT = """
import os, signal, sys, threading, time

class Slow:
    def find_spec(self, name, path, target):
        if name == {module!r} and os.getpid() == parent:
            spec = next(filter(None, (finder.find_spec(name, path) for finder in sys.meta_path[1:])))
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (begun.set(), time.sleep(0.2), execute(module))
            return spec

parent, begun = os.getpid(), threading.Event()
sys.meta_path.insert(0, Slow())
threading.Thread(target=lambda: {use}).start()
assert begun.wait(60)
if os.fork() == 0:
    signal.alarm(20)
    {use}
    os._exit(0)
print(os.wait()[1])
"""


@pytest.mark.parametrize(
    ("use", "module"),
    [
        ("tw.save", "tilewright.storage"),
        ("tw.ncnn.load", "tilewright.ncnn.gemm"),
        ("tw.dtypes.bf16.numpy", "ml_dtypes"),
    ],
)
def test_a_fork_waits_for_a_late_import(python, use, module):
    assert python(FORK_DURING_IMPORT.format(use=use, module=module)).stdout == "0\n"


def test_a_thread_may_fork_in_the_middle_of_its_own_work(python):
    script = """
        import os
        from tilewright.forks import undivided
        if undivided(os.fork) == 0:
            os._exit(undivided(lambda: 7))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(script).stdout == "7\n"
