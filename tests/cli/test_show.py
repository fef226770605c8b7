import json

import pytest

import tilewright as tw
from tilewright.cli import main


def test_a_glob_lists(capsys):
    assert main(["show", "*.portable", "--json"]) == 0
    listed = [kernel["name"] for kernel in json.loads(capsys.readouterr().out)]
    assert listed == [kernel.name for kernel in tw.list_kernels() if kernel.isa == "portable"]


@pytest.mark.parametrize(("flags", "text"), [([], "\tsmmla\t"), (["--ir"], "@llvm.aarch64.neon.smmla")])
def test_a_name_prints_code_for_any_cpu(capsys, flags, text):
    assert main(["show", "gemm.float32_int8.row.i8mm", *flags]) == 0
    assert text in capsys.readouterr().out


@pytest.mark.parametrize(("args", "cause"), [(["nothing"], "no kernel matches"), (["--ir"], "full name")])
def test_errors_name_the_cause(capsys, args, cause):
    assert main(["show", *args]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("command", [["show"], ["check", "--kernel"]])
@pytest.mark.parametrize("word", ["avx2", "AVX2", "avx2*"])
def test_part_of_a_name_gets_a_glob_to_try(cli, command, word):
    assert "try '*avx2*'" in cli(*command, word).failure
