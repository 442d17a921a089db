"""Plain files stand in for cgroup v2 here. On a v2 machine the other tests use the real thing."""

import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.lab.cgroups import Cgroup, find_parent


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


def test_io_max_limits_writes_alone(tmp_path):
    cgroup = Cgroup(tmp_path, 2, "8:16")
    cgroup.limit(2097152)
    assert (tmp_path / "io.max").read_text() == "8:16 wbps=2097152"
    cgroup.limit(None)
    assert (tmp_path / "io.max").read_text() == "8:16 wbps=max"
