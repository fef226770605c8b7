import pytest

import tilewright as tw
from tilewright import testing

NATIVE = [kernel.name for kernel in tw.list_kernels() if kernel.runs_here]
FOREIGN = [kernel.name for kernel in tw.list_kernels() if not kernel.runs_here]


@pytest.fixture
def first_kernel_fails(monkeypatch):
    def check_kernel(name, seed):
        if name == NATIVE[0]:
            raise AssertionError(f"1 is not 2\nreplay with --seed {seed}")
        return 3

    monkeypatch.setattr(testing, "check_kernel", check_kernel)


@pytest.mark.parametrize(("name", "twin"), [(NATIVE[0], False), (FOREIGN[0], True)])
def test_a_kernel_is_checked_by_its_name(cli, name, twin):
    done = cli("check", "--kernel", name, "--json")
    [kernel] = done.json["kernels"]
    assert (done.status, kernel["name"], kernel["twin"], kernel["failure"]) == (0, name, twin, None)
    assert kernel["cases"] > 0


def test_a_failure_is_shown_and_the_rest_still_run(cli, first_kernel_fails):
    done = cli("check", "--seed", "7")
    assert f"1 of {len(NATIVE)} kernels failed" in done.failure
    assert f"FAILED {NATIVE[0]}\n1 is not 2\nreplay with --seed 7" in done.out


def test_twins_are_checked_on_request(cli, first_kernel_fails):
    def names(*options):
        return {kernel["name"] for kernel in cli("check", "--json", *options).json["kernels"]}

    assert names() == set(NATIVE)
    assert names("--twins") == {*NATIVE, *FOREIGN}


def test_checking_nothing_is_no_success(cli):
    assert "no kernel matches 'nothing*'" in cli("check", "--kernel", "nothing*").failure
    assert "--seed" in cli("check", "--seed", "-1").failure
