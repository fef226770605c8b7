import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

import tilewright as tw
from tilewright.calls.control import current_isa
from tilewright.isa import ISAS, host


@pytest.mark.parametrize(
    ("ours", "openmp", "threads"),
    [(3, 5, 3), (None, 5, 5), ("", "4,2", 4), (None, "many", None), (None, None, None)],
)
def test_default_threads(python, ours, openmp, threads):
    result = python("print(tw.get_num_threads())", TILEWRIGHT_NUM_THREADS=ours, OMP_NUM_THREADS=openmp)
    assert int(result.stdout) == (threads or host.usable_cores())


@pytest.mark.parametrize("variable", ["TILEWRIGHT_NUM_THREADS", "TILEWRIGHT_ISA"])
def test_a_bad_variable_is_named(python, variable):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        python("layer()", **{variable: "0"})
    assert f"ValueError: {variable}" in failure.value.stderr


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError), (True, TypeError)])
def test_bad_thread_counts(n, error):
    with pytest.raises(error, match="number of threads"):
        tw.set_num_threads(n)


def test_threadpoolctl_sees_and_limits_the_pool():
    tw.set_num_threads(3)
    assert [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "tilewright"] == [3]
    with threadpoolctl.threadpool_limits(1):
        assert tw.get_num_threads() == 1
    assert tw.get_num_threads() == 3


def test_use_isa_holds_for_the_calling_context_only():
    default = current_isa()
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        with tw.use_isa("portable"):
            assert current_isa().name == "portable"
            assert other.submit(current_isa).result() is default
    assert current_isa() is default


def test_the_variable_forces_a_set(python):
    script = "from tilewright.calls.control import current_isa; print(current_isa().name)"
    assert python(script, TILEWRIGHT_ISA="portable").stdout == "portable\n"


def test_a_set_that_cannot_run_is_an_error():
    with pytest.raises(ValueError, match=f"cannot run on this CPU, which lacks .*{ISAS[-1].features[-1]}"):
        tw.use_isa(ISAS[-1].name)  # another architecture's
    with pytest.raises(ValueError, match=r"is unknown.*portable"):
        tw.use_isa("sse9")


def test_heavy_packages_are_imported_late(python):
    script = (
        "import sys; x @ layer(); print({'ml_dtypes', 'rich', 'safetensors', 'torch', 'pyopencl'} & set(sys.modules))"
    )
    assert python(script).stdout == "set()\n"


@pytest.mark.parametrize(("quota", "threads"), [(200_000, 2), (50_000, 1), (None, 8)])
@pytest.mark.parametrize("group", ["", "pod", "pod/job"])
@pytest.mark.parametrize("controllers", ["", "cpu,cpuacct", "cpuacct,cpu"])
def test_a_container_quota_limits_the_default(controllers, group, quota, threads, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    if not controllers:  # cgroup v2
        files = {"proc/self/cgroup": "0::/pod/job", f"sys/fs/cgroup/{group}/cpu.max": f"{quota or 'max'} 100000"}
    else:
        files = {
            "proc/self/cgroup": f"5:memory:/pod/job\n4:{controllers}:/pod/job",
            f"sys/fs/cgroup/cpu,cpuacct/{group}/cpu.cfs_quota_us": quota or -1,
            f"sys/fs/cgroup/cpu,cpuacct/{group}/cpu.cfs_period_us": 100_000,
        }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert host.usable_cores(tmp_path) == threads


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_an_import_leaves_the_garbage_collector_as_it_was(setting):
    state = "(gc.isenabled(), gc.get_freeze_count() > 0)"
    code = f"import gc; {setting}; before = {state}; import tilewright as tw; tw.nn; assert {state} == before"
    subprocess.run([sys.executable, "-c", code], check=True)
