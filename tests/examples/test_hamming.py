import runpy
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright.bench.suites import hamming
from tilewright.isa import baseline

PATH = Path(__file__).parents[2] / "examples" / "hamming.py"
EXAMPLE = runpy.run_path(str(PATH))


def test_the_kernel_is_numpys_function():
    assert tw.testing.compare(EXAMPLE["distances"], EXAMPLE["numpy_distances"]) > 0


def test_the_benchmark_times_the_same_code():
    assert hamming.distances.generator(baseline()) == EXAMPLE["distances"].generator(baseline())


def test_a_width_that_fills_no_whole_word():
    x = np.random.default_rng(0).standard_normal((9, 70))
    nearest, places = EXAMPLE["search"](EXAMPLE["binarize"](x[:1]), EXAMPLE["binarize"](x), 9)
    expected = ((x > 0) != (x[0] > 0)).sum(1)
    assert nearest.tolist() == [sorted(expected)]
    assert places.tolist() == [expected.argsort(kind="stable").tolist()]


def test_it_finds_each_entry_and_compiles_nothing_in_a_second_process(python, capsys):
    EXAMPLE["main"]()
    first = capsys.readouterr().out
    assert [line.split()[8] for line in first.splitlines()] == ["7,", "1234,", "19999,"]
    script = f"""
        import runpy
        from tilewright.runtime import compiler
        del compiler.optimize
        runpy.run_path({str(PATH)!r}, run_name="__main__")
    """
    assert python(script, prelude="").stdout == first
