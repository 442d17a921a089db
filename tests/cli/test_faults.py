"""The command on a machine that refuses it something: room, descriptors or a file."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from pytest_walshadow.conform.fuzz.workers import run_jobs

# Root reads any file, unless it gives up that right.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
COMMAND = "import sys; from pytest_walshadow.cli import main; sys.exit(main())"


@pytest.fixture
def check(tmp_path):
    if subprocess.call(" ".join([*AS_A_USER, "true"]), shell=True):
        pytest.skip("setpriv cannot take root's right to read any file")
    for name in ("a/postgresql.conf", "a/compose.yml", "a/other.conf", "a/data/postgresql.conf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def run(locked, path, stdout=subprocess.PIPE):
        (tmp_path / locked).chmod(0)
        command = [*AS_A_USER, sys.executable, "-c", COMMAND, "check", "--pg=18", path]
        done = subprocess.run(
            command, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=60
        )
        (tmp_path / locked).chmod(0o700)
        return done.returncode, (done.stdout or "") + done.stderr

    return run


def test_a_named_file_that_cannot_be_read_is_named_as_typed(check):
    status, said = check("a/other.conf", "a/other.conf")
    assert status == 2
    assert said.startswith("walshadow-conf: a/other.conf: Permission denied")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_has_its_own_remedy(check):
    with open("/dev/full", "w") as full:
        _, said = check("a/other.conf", "a/postgresql.conf", full)
    assert said.startswith("walshadow-conf: No space left on device; make room")


@pytest.mark.parametrize(
    ("locked", "status"),
    [("a", 2), ("a/postgresql.conf", 2), ("a/compose.yml", 2), ("a/other.conf", 0), ("a/data", 0)],
)
def test_a_search_fails_if_it_cannot_read_what_it_is_surely_meant_for(check, locked, status):
    found, said = check(locked, "a/")
    assert found == status
    assert "cannot be read: Permission denied" in said
    assert "b'" not in said


def fail_with(number, _servers):
    raise OSError(number, os.strerror(number))


def test_a_fuzzing_process_ignores_ctrl_c_from_its_start_and_reports_its_error(capfd):
    def jobs():
        for worker in multiprocessing.active_children():
            os.kill(worker.pid, signal.SIGINT)
        yield partial(fail_with, errno.EMFILE)

    with pytest.raises(OSError, match="Too many open files"):
        list(run_jobs(jobs(), workers=1, backend="local"))
    assert capfd.readouterr().err == ""
