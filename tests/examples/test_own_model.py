import runpy
from pathlib import Path


def test_the_program_has_the_plain_functions_bits(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_model.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert len({line.partition("]")[0] for line in lines[:3]}) == 3
    assert [line.rpartition(": ")[2] for line in lines[3:5]] == ["True", "True"]
