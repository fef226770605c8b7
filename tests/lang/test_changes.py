"""No change to what a kernel reads leaves stale code running."""

from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
import pytest

from tilewright import lang

KERNEL = """
@lang.kernel(lang.Out("out", lang.i64, "1"))
def answer(fn, args):
    emitted()
    args.out[0] = {}
"""
SLOTS = "@dataclass(slots=True)\nclass C: n: int\nc = C(1)"
METHOD = "class C:\n    n = 1\n    def get(self): return self.n\nc = C()"
CLOSURE = (
    "def make(n):\n    def put(m):\n        nonlocal n\n        n = m\n    return (lambda: n), put\nget, put = make(1)"
)


@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("n = 1", "n", "n = 2"),
        ("n = 1\ndef get(): return n", "get()", "n = 2"),
        ("def get(): return 1", "get()", "def get(): return 2"),
        ("def get(): return 1", "get()", "get.__code__ = (lambda: 2).__code__"),
        ("n = [[1]]", "n[0][0]", "n[0][0] = 2"),
        ("n = {'a': 1}", "sum(n.values())", "n['b'] = 1"),
        ("n = np.ones(3, int)", "int(n[2])", "n[2] = 2"),
        ("m = ModuleType('settings'); m.n = 1", "m.n", "m.n = 2"),
        ("n = [1]; get = partial(lambda n: n[0], n)", "get()", "n[0] = 2"),
        (SLOTS, "getattr(c, 'n')", "c.n = 2"),
        (METHOD, "c.get()", "c.n = 2"),
        (METHOD, "c.get()", "C.n = 2"),
        (CLOSURE, "get()", "put(2)"),
        ("", "1", KERNEL.format(2)),
    ],
)
def test_a_change_is_seen_at_the_next_call(setup, expression, change):
    emissions = iter(range(100))
    notebook = {"lang": lang, "np": np, "dataclass": dataclass, "partial": partial, "ModuleType": ModuleType}
    notebook |= {"__name__": "__main__", "emitted": emissions.__next__}
    exec(setup + KERNEL.format(expression), notebook)
    assert [notebook["answer"]()[0] for _ in range(2)] == [1, 1]
    exec(change, notebook)
    notebook["out"] = "a global that is named as an array is, and is not read"
    assert notebook["answer"]()[0] == 2
    notebook["out"] = "another"
    assert notebook["answer"]()[0] == 2
    assert next(emissions) == 2


def test_the_cache_on_disk_goes_by_the_code(python):
    script = "import os\nfrom tilewright import lang\nemitted = int" + KERNEL.format("int(os.environ['N'])")
    assert [python(script + "print(answer())", prelude="", N=n).stdout for n in (1, 2)] == ["[1]\n", "[2]\n"]
