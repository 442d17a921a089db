"""cgroup v2: how one is chosen, with plain files, and the lab on a real kernel under qemu."""

import platform
import shlex
import sys

import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.lab.cgroups import find_parent
from pytest_walshadow.runtime import fetch, installs
from tests.lab import vm
from tests.support import IS_THOROUGH, REPO

# They go by the kernel's counters and lists, never by time, which means nothing under emulation.
IN_GUEST = "charged or tiers_engage or workers or read_cap"


@pytest.fixture
def v2(tmp_path, monkeypatch):
    """A /proc/self that places this process in the cgroup `job`, which is returned with it."""
    monkeypatch.delenv("WALSHADOW_CGROUP", raising=False)
    (tmp_path / "cgroup").write_text("0::/job\n")
    (tmp_path / "mountinfo").write_text(f"1 2 0:3 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "job").mkdir()
    return tmp_path, tmp_path / "job"


def test_v2_is_used_where_both_controllers_are_enabled(v2):
    proc, job = v2
    (job / "cgroup.subtree_control").write_text("cpu io memory\n")
    assert find_parent(proc) == (job, 2)


@pytest.mark.parametrize("enabled", ["", "io\n", "memory pids\n"])
def test_controllers_are_never_enabled_for_someone_else(v2, enabled):
    proc, job = v2
    (job / "cgroup.subtree_control").write_text(enabled)
    with pytest.raises(UnavailableError, match=r"does not enable the io and memory.*WALSHADOW_CG"):
        find_parent(proc)
    assert (job / "cgroup.subtree_control").read_text() == enabled


def test_the_user_can_name_a_delegated_cgroup(v2, monkeypatch):
    proc, _ = v2
    (proc / "cgroup.subtree_control").write_text("io memory\n")
    monkeypatch.setenv("WALSHADOW_CGROUP", str(proc))
    assert find_parent(proc) == (proc, 2)


@pytest.mark.skipif(not IS_THOROUGH, reason="emulates a machine; set WALSHADOW_THOROUGH=1")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest runs this machine's programs")
def test_the_lab_on_a_kernel_with_v2(major, tmp_path):
    try:
        machine = vm.unpack_machine()
    except fetch.NoSuchPackage as error:
        pytest.skip(str(error))
    server = installs.cached(major) or installs.find_install(major, download=False)
    pytest_command = [sys.executable, "-m", "pytest", "-q", "-rsP", "-pno:cacheprovider"]
    pytest_command += [f"--walshadow-pg={major}", "--walshadow-timeout=300", "-k", IN_GUEST]
    script = f"""
        export WALSHADOW_CGROUP=/sys/fs/cgroup WALSHADOW_CACHE_DIR=/tmp/cache TMPDIR=/var/tmp
        export WALSHADOW_PG{major}_BINDIR={shlex.quote(str(server.bindir))}
        cd {shlex.quote(str(REPO))}
        uname -r
        {shlex.join(pytest_command)} tests/lab/test_write_cap.py tests/lab/test_backpressure.py \
            tests/lab/test_bench.py
    """
    shared = [sys.base_prefix, sys.prefix, REPO, installs.cache_entry(major)]
    console = vm.run_in_guest(machine, tmp_path, script, shared)
    print(console)
    pytest.RunResult(0, console.splitlines(), [], 0).assert_outcomes(passed=7)
