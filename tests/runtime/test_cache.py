"""Whatever happens to the cache costs a compile and nothing else."""

import os
import shutil
from pathlib import Path

import pytest

import tilewright as tw

on_posix = pytest.mark.skipif(os.name != "posix", reason="it takes modes, or a database of users")

SCRIPT = """
    from tilewright.runtime import compiler
    compiles, optimize = [], compiler.optimize
    compiler.optimize = lambda *args: compiles.append(1) or optimize(*args)
    assert tw.quantize(x[0, :9], "row").codes.tolist() == tw.reference.quantize(x[0, :9], "row")[0].tolist()
    print(len(compiles))
"""


def test_a_warm_start_compiles_nothing_and_damage_is_mended(python, tmp_path):
    def compiles():
        result = python(SCRIPT, TILEWRIGHT_CACHE_DIR=tmp_path / "new")
        assert not result.stderr
        return int(result.stdout)

    assert compiles() >= 4
    assert os.name == "nt" or (tmp_path / "new").stat().st_mode & 0o777 == 0o700
    assert compiles() == 0
    cut, flipped, swapped, other, *_ = sorted((tmp_path / "new").iterdir())
    cut.write_bytes(cut.read_bytes()[:200])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"?")
    swapped.write_bytes(other.read_bytes())
    assert compiles() >= 3  # and the callers of those three
    assert compiles() == 0


@pytest.mark.parametrize("fault", ["a file", pytest.param("shared", marks=on_posix)])
def test_an_unusable_place_gives_one_warning(python, tmp_path, fault):
    place = tmp_path / "cache"
    if fault == "a file":
        place.touch()
    else:
        place.mkdir()
        place.chmod(0o777)
    assert python(SCRIPT, TILEWRIGHT_CACHE_DIR=place).stderr.count("UserWarning") == 1
    assert place.is_file() or not list(place.iterdir())


def test_a_folder_that_denies_access_as_on_windows(python, tmp_path):
    """There, `os.access` says that any folder can be written, and `tempfile` takes a denial for a name in use."""
    script = f"""
        import os, sys, tempfile, types
        tempfile._os = types.SimpleNamespace(**vars(os) | dict(name="nt"))
        denials = []
        def deny(event, args):
            creates = event == "os.mkdir" or (event == "open" and args[2] & os.O_CREAT)
            if creates and str(args[0]).startswith({str(tmp_path) + os.sep!r}):
                denials.append(args[0])
                raise PermissionError if len(denials) < 100 else SystemExit("it keeps trying")
        sys.addaudithook(deny)
        print(tw.square_abs(np.int16([4, 3])), bool(denials))
    """
    assert python(script, TILEWRIGHT_CACHE_DIR=tmp_path).stdout == "25 True\n"


def test_the_package_works_and_is_cached_from_a_zip_file(python, tmp_path):
    archive = shutil.make_archive(tmp_path / "app", "zip", Path(tw.__file__).parents[1], "tilewright")
    script = SCRIPT + "    assert 'app.zip' in tw.__file__"
    cold, warm = (python(script, PYTHONPATH=archive, TILEWRIGHT_CACHE_DIR=tmp_path / "cache") for _ in range(2))
    assert int(cold.stdout) > int(warm.stdout) == 0


@on_posix
def test_it_runs_without_a_home(python):
    script = "import pwd; pwd.getpwuid = {}.__getitem__; print(tw.quantize([1.0], 'row').codes)"
    result = python(script, HOME=None, XDG_CACHE_HOME=None, TILEWRIGHT_CACHE_DIR=None)
    assert result.stdout == "[127]\n"
    assert result.stderr.count("UserWarning") == 1


def test_a_new_shape_compiles_nothing(python):
    result = python("""
        from tilewright.runtime import linker
        tw.set_num_threads(2)
        x @ layer()
        before = len(linker._addresses)
        for m, n, k in [(1, 1, 1), (3, 700, 33), (64, 9, 512)]:
            x[:m, :k] @ tw.pack(tw.Quantized(np.ones((k, n), np.int8), 1.0))
        print(len(linker._addresses) - before)
    """)
    assert result.stdout == "0\n"


def test_an_upgrade_under_a_running_process_leaves_no_stale_code(python, tmp_path):
    copy = shutil.copytree(Path(tw.__file__).parent, tmp_path / "tilewright")
    environment = {"PYTHONPATH": tmp_path, "TILEWRIGHT_CACHE_DIR": tmp_path / "cache", "PYTHONDONTWRITEBYTECODE": 1}
    script = f"""
        from pathlib import Path
        source = Path({str(copy / "kernels/square_abs.py")!r})
        source.write_text(source.read_text().replace("+ squares[1::2]", "- squares[1::2]"))
        print(tw.square_abs(np.int16([4, 3])))
    """
    assert [python(script, **environment).stdout for _ in range(2)] == ["25\n", "7\n"]
