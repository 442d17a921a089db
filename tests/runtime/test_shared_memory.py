"""Shared memory is freed even if the run dies too, or the server has only begun to make it."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import psutil
import pytest

from pytest_walshadow.runtime import processes, workspace
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.shared_memory import Origin
from tests.support import finish

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

DIES = """
    import os, shutil, psutil
    from pathlib import Path

    def test_it(shadow_source):
        shadow_source.sql("select 1")
        postmaster = psutil.Process(shadow_source.pid)
        postmaster.suspend()
        family = [*postmaster.children(), postmaster]
        Path("pid").write_text(str(postmaster.pid))
        Path("key").write_text(str(os.stat(shadow_source.data_dir).st_ino))
        for process in family:
            process.kill()
        shutil.rmtree(shadow_source.data_dir)
        if os.environ["DEAD"] == "supervisor":
            psutil.Process().children()[0].kill()
        os.kill(os.getpid(), 9)
"""
# As in a container with the default capabilities.
WEAK_ROOT = ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin,-ipc_owner"]


@pytest.mark.parametrize("dead", ["run", "supervisor"])
def test_a_server_that_was_killed_along_with_its_run(project, one_postgres, dead):
    if one_postgres.runtime.kind != "local":
        pytest.skip("looks at this machine's shared memory")
    project.write("test_it.py", DIES)
    prefix = WEAK_ROOT if os.geteuid() == 0 and shutil.which("setpriv") else []

    def python(*args):
        env = project.env | {"DEAD": dead, "PYTHONWARNINGS": "error::DeprecationWarning"}
        command = [*prefix, sys.executable, *args]
        return finish(subprocess.Popen(command, cwd=project.path, env=env, stdout=-1, text=True))

    assert python("-m", "pytest", f"--walshadow-pg={one_postgres.major}").ret == -9
    if dead == "supervisor":
        module = "pytest_walshadow.runtime.supervisor"
        python("-c", f"import {module} as m\nwith m.Supervisor() as s: s.directory")
    project.await_clean_up()
    key, pid = ((project.path / name).read_text() for name in ("key", "pid"))
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:])
    assert not [row for row in rows if row[4] == pid and 0 <= int(row[0]) - int(key) < 16]


def test_a_segment_that_is_only_open_so_far(tmp_path):
    """A server is between shm_open and mmap for too short a time to be caught there."""
    segment = Path(f"/dev/shm/PostgreSQL.{int.from_bytes(os.urandom(4), 'big')}")
    program = shutil.copy("/bin/sh", tmp_path / "postgres")
    command = [program, "-c", 'set -C; exec 3>"$0"; echo; read -r _', segment]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        assert segment.exists()
        processes.end([psutil.Process(server.pid)])
    assert not segment.exists()


def test_a_c_library_that_keeps_shm_open_in_librt():
    """As glibc does before 2.34: in RHEL 8, Debian 11 and Ubuntu 20.04."""
    script = """if True:
        import ctypes
        class Older(ctypes.CDLL):
            def __getitem__(self, name):
                if name.startswith("shm_") and self._name is None:
                    raise AttributeError(name)
                return super().__getitem__(name)
        ctypes.CDLL = Older
        import sys, pytest_walshadow.runtime.shared_memory as shared_memory
        shared_memory.free([], [int(sys.argv[1])])
    """
    handle = str(int.from_bytes(os.urandom(4), "big"))
    (segment := Path(f"/dev/shm/PostgreSQL.{handle}")).touch(exist_ok=False)
    try:
        subprocess.run([sys.executable, "-c", script, handle], check=True)
        assert not segment.exists()
    finally:
        segment.unlink(missing_ok=True)


@pytest.mark.parametrize("is_reused", [False, True], ids=["server", "stranger"])
def test_a_segment_with_no_header_whose_makers_id_is_in_use(reachable_dir, is_reused):
    """The maker stays in the data directory. With another start time, it stands for a stranger."""
    (data_dir := reachable_dir / "walshadow-run-abcdefgh/work/data").mkdir(parents=True)
    origin = Origin(data_dir.stat().st_dev, data_dir.stat().st_ino)
    script = f"""if True:
        import ctypes, os
        libc = ctypes.CDLL(None)
        os.setuid({server_account().uid})
        print(segment := libc.shmget({origin.inode}, 56, 0o3600), flush=True)
        os.read(0, 1)
        libc.shmctl(segment, 0, None)
    """
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=data_dir, stdin=-1, stdout=-1
    ) as maker:
        segment = int(maker.stdout.readline())
        assert segment in origin.segments()
        pid, start = processes.identify(psutil.Process(maker.pid))
        workspace.record_server((pid, start + is_reused), data_dir)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside xdist's thread
            workspace.free_shared_memory(near=data_dir)
        assert (segment not in origin.segments()) == is_reused
