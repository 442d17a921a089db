"""Cgroups of our own that limit disk bandwidth, on v2 (io.max) or v1 (blkio).

Only the files of a cgroup made here are ever written. So no process is moved back out: a limit
is lifted in place, and the cgroup is removed once its processes have ended.
"""

import contextlib
import errno
import os
import shutil
import subprocess
import uuid
from pathlib import Path, PurePath

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.lab.disks import Volume, flush
from pytest_walshadow.lab.sizes import GB
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.runtime.waits import poll
from pytest_walshadow.settings.memory import own_cgroups

_VARIABLE = "WALSHADOW_CGROUP"
_V1_LIMIT = "blkio.throttle.write_bps_device"
# Without the memory controller, v2 charges all writeback to the parent cgroup.
_V2_CONTROLLERS = {"io", "memory"}
_EXIT_SECONDS = 2.0
_COPY_TIMEOUT = 600.0


class Cgroup:
    def __init__(self, path: Path, version: int, device: str) -> None:
        self.path = path
        self._version = version
        self._device = device
        self.writes: int | None = None
        self.reads: int | None = None

    def limit(self, writes: int | None, reads: int | None = None) -> None:
        """Set both limits, in bytes a second. None means no limit."""
        if (writes, reads) == (self.writes, self.reads):
            return  # a write restarts the kernel's time slice, which can starve a large request
        self.writes, self.reads = writes, reads
        if self._version == 2:
            self._write("io.max", f"{self._device} wbps={writes or 'max'} rbps={reads or 'max'}")
        else:
            self._write(_V1_LIMIT, f"{self._device} {writes or 0}")
            self._write(_V1_LIMIT.replace("write", "read"), f"{self._device} {reads or 0}")

    def take_files(self, directory: PurePath) -> None:
        """Replace each file, none of which may be open, by a copy that was made in this cgroup.

        v2 charges a file's writeback to the cgroup that first dirtied it, whoever flushes it.
        """
        copy = Path(f"{directory}.copy")
        script = 'echo $$ > "$0/cgroup.procs" && exec cp -a "$1" "$2"'
        try:
            command = ["/bin/sh", "-c", script, str(self.path), str(directory), str(copy)]
            done = subprocess.run(command, capture_output=True, text=True, timeout=_COPY_TIMEOUT)
            if done.returncode:
                raise SetupError(f"cannot copy {directory} in {self.path}: {done.stderr}")
            flush(copy)  # or this would be the first work to wait for a limit
            for parent, _, names in os.walk(copy):
                for path in (Path(parent, name) for name in names):
                    path.replace(directory / path.relative_to(copy))
        finally:
            shutil.rmtree(copy, ignore_errors=True)

    def add(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._write("cgroup.procs", str(pid))

    def pids(self) -> frozenset[int]:
        try:
            return frozenset(map(int, (self.path / "cgroup.procs").read_text().split()))
        except FileNotFoundError:
            return frozenset()

    def remove(self) -> None:
        """If a process still holds it, the supervisor removes it later."""
        poll(self._try_remove, _EXIT_SECONDS)

    def _try_remove(self) -> bool:
        try:
            self.path.rmdir()
        except OSError as error:
            return error.errno != errno.EBUSY
        return True

    def _write(self, name: str, text: str) -> None:
        (self.path / name).write_text(text)


class Throttler:
    """Makes cgroups that limit the use of one disk.

    Creating one tries every step on a process of its own, and raises UnavailableError if one fails.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._disk = Volume.under(supervisor.directory.parent)
        self._device = self._disk.device()
        self._parent, self.version = find_parent()
        try:
            self._try_out()
        except OSError as error:
            raise _no_cgroup(f"{self._parent}: {error.strerror}") from None

    def can_limit(self, path: PurePath) -> bool:
        return os.path.exists(path) and os.stat(path).st_dev == self._disk.directory.stat().st_dev

    def new_cgroup(self) -> Cgroup:
        path = self._parent / f"walshadow-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._supervisor.remove_when_done(path)
        path.mkdir()
        return Cgroup(path, self.version, self._device)

    def _try_out(self) -> None:
        cgroup = self.new_cgroup()
        try:
            cgroup.limit(GB)
            with subprocess.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE) as idler:
                cgroup.add(idler.pid)
        finally:
            cgroup.remove()


def find_parent(proc: Path = Path("/proc/self")) -> tuple[Path, int]:
    """The cgroup beneath which ours go, and its version: the user's choice, or this process's."""
    if chosen := os.environ.get(_VARIABLE):
        candidates = [Path(chosen).absolute()]
    else:
        candidates = [mount / inner for mount, inner, _ in own_cgroups("blkio", proc)]
    reason = "no cgroup file system is mounted"
    for directory in candidates:
        if (directory / _V1_LIMIT).exists():
            return directory, 1
        try:
            enabled = (directory / "cgroup.subtree_control").read_text().split()
        except OSError:
            reason = f"{directory} is not a cgroup that can throttle I/O"
            continue
        if _V2_CONTROLLERS.issubset(enabled):
            return directory, 2
        reason = f"{directory} does not enable the io and memory controllers for its children"
    raise _no_cgroup(reason)


def _no_cgroup(reason: str) -> UnavailableError:
    return UnavailableError(
        f"cannot make a cgroup to cap writes ({reason}); set {_VARIABLE} to a cgroup in which "
        "this user may create others and move processes (on v2, with io and memory in its "
        "cgroup.subtree_control)"
    )
