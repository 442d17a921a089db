"""Cgroups of our own that limit write bandwidth, on v2 (io.max) or v1 (blkio).

Only the files of a cgroup made here are ever written. So no process is moved back out: a limit
is lifted in place, and the cgroup is removed once its processes have ended.
"""

import contextlib
import errno
import os
import subprocess
import uuid
from pathlib import Path

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.lab.disks import Disk
from pytest_walshadow.lab.sizes import GB
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.runtime.waits import poll
from pytest_walshadow.settings.memory import own_cgroups

_VARIABLE = "WALSHADOW_CGROUP"
_V1_LIMIT = "blkio.throttle.write_bps_device"
# Without the memory controller, v2 charges all writeback to the parent cgroup.
_V2_CONTROLLERS = {"io", "memory"}
_EXIT_SECONDS = 2.0


class Cgroup:
    def __init__(self, path: Path, version: int, device: str) -> None:
        self.path = path
        self._version = version
        self._device = device

    def limit(self, bytes_per_second: int | None) -> None:
        """Limit writes, never reads. None lifts the limit."""
        if self._version == 2:
            self._write("io.max", f"{self._device} wbps={bytes_per_second or 'max'}")
        else:
            self._write(_V1_LIMIT, f"{self._device} {bytes_per_second or 0}")

    def add(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._write("cgroup.procs", str(pid))

    def pids(self) -> frozenset[int]:
        try:
            return frozenset(map(int, (self.path / "cgroup.procs").read_text().split()))
        except FileNotFoundError:
            return frozenset()

    def remove(self) -> None:
        """If a process still holds it, the workspace removes it later."""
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
    """Makes cgroups that limit writes to a workspace's disk.

    Creating one tries every step on a process of its own, and raises UnavailableError if one fails.
    """

    def __init__(self, workspace: Supervisor) -> None:
        self.workspace = workspace
        self._device = Disk.under(workspace.folder.parent).device()
        self._parent, self.version = find_parent()
        try:
            self._rehearse()
        except OSError as error:
            raise _no_cgroup(f"{self._parent}: {error.strerror}") from None

    def new_cgroup(self) -> Cgroup:
        path = self._parent / f"walshadow-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self.workspace.remove_when_done(path)
        path.mkdir()
        return Cgroup(path, self.version, self._device)

    def _rehearse(self) -> None:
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
    for folder in candidates:
        if (folder / _V1_LIMIT).exists():
            return folder, 1
        try:
            enabled = (folder / "cgroup.subtree_control").read_text().split()
        except OSError:
            reason = f"{folder} is not a cgroup that can throttle I/O"
            continue
        if _V2_CONTROLLERS.issubset(enabled):
            return folder, 2
        reason = f"{folder} does not enable the io and memory controllers for its children"
    raise _no_cgroup(reason)


def _no_cgroup(reason: str) -> UnavailableError:
    return UnavailableError(
        f"cannot make a cgroup to cap writes ({reason}); set {_VARIABLE} to a cgroup in which "
        "this user may create others and move processes (on v2, with io and memory in its "
        "cgroup.subtree_control)"
    )
