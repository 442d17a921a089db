"""The streams of a local program, which the test's own process opens."""

import os

import psutil
import pytest

from pytest_walshadow.errors import SetupError, WaitTimeout
from pytest_walshadow.runtime.unpatched import System


@pytest.fixture
def runtime(one_postgres):
    if one_postgres.runtime.kind != "local":
        pytest.skip("looks at this machine's files")
    return one_postgres.runtime


def test_a_system_without_memfd_create(runtime, monkeypatch):
    monkeypatch.setattr(System, "memfd_create", None)
    done = runtime.run("sh", ["-c", "cat; echo err >&2"], input=b"in", timeout=30)
    assert done == (0, b"in", b"err\n")
    assert not [name for name in runtime.list_dir(runtime.root) if name.startswith(".stream")]


def test_no_outcome_leaves_a_descriptor_open(runtime):
    runtime.run("sh", ["-c", ":"], timeout=30)
    before = psutil.Process().num_fds()
    runtime.run("sh", ["-c", ":"], timeout=30)
    with pytest.raises(SetupError, match="cannot run pg_missing"):
        runtime.run("pg_missing", [], timeout=30)
    with pytest.raises(WaitTimeout):
        runtime.run("sh", ["-c", "sleep 600"], timeout=0)
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: os.symlink("elsewhere", path)])
def test_a_log_is_never_a_pipe_or_a_link(one_postgres, runtime, make):
    with one_postgres.directory("logs") as directory:
        make(directory / "log")
        with pytest.raises(SetupError, match=r"cannot write .*/log"):
            runtime.spawn("sh", ["-c", ":"], log=directory / "log")
        assert runtime.list_dir(directory) == ["log"]
