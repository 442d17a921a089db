"""The supervisor's view of this machine's processes: its children, and those that it must end.

A process is ours if we started it, if it descends from one that is ours, or if it carries a run's
mark. It is held with its start time from then on, so a signal never follows a reused id.
"""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path, PurePath
from typing import TypeVar

import psutil

from pytest_walshadow.errors import ServerError
from pytest_walshadow.runtime import shared_memory
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.shared_memory import Origin
from pytest_walshadow.runtime.waits import poll

RUN_VARIABLE = "WALSHADOW_RUN"
"""Holds the run directory in the environment of every program that the run starts."""

Identity = tuple[int, int]
"""A process's id and a hash of its start time, since the id alone may be given to another."""

_GRACE_SECONDS = 2.0
_AT_REST = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
_POSIX_SEGMENT = re.compile(rb"/dev/shm/PostgreSQL\.([0-9]+)$", re.MULTILINE)
_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)
_T = TypeVar("_T")


class Children:
    """Exit statuses. One thread collects them all, since orphans become our children too."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: dict[int, Identity] = {}
        self._statuses: dict[Identity, int] = {}
        self._is_closed = False

    def start(self, popen: Callable[[], "subprocess.Popen[bytes]"]) -> Identity:
        with self._changed:
            if self._is_closed:
                raise ServerError("the run is ending")
            child = popen()
            child.returncode = 0  # keeps Popen from ever waiting for this id itself
            try:
                identity = identify(psutil.Process(child.pid))
            except psutil.Error:  # macOS says nothing about a child that has ended already
                identity = (child.pid, 0)
            self._running[child.pid] = identity
            return identity

    def collect(self) -> None:
        with self._changed, contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if identity := self._running.pop(ended[0], None):
                    self._statuses[identity] = os.waitstatus_to_exitcode(ended[1])
                    self._changed.notify_all()

    def wait(self, identity: Identity, timeout: float) -> int | None:
        """Only a parent learns a status, so any other process is said to end with 0."""
        with self._changed:
            if identity in self._statuses or self._running.get(identity[0]) == identity:
                self._changed.wait_for(lambda: identity in self._statuses, timeout)
                return self._statuses.get(identity)
        return 0 if poll(lambda: not find(identity), timeout) else None

    def signal(self, identity: Identity, number: int) -> None:
        with self._changed, contextlib.suppress(ProcessLookupError):
            if self._running.get(identity[0]) == identity or find(identity):
                os.kill(identity[0], number)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True


def identify(process: psutil.Process) -> Identity:
    return process.pid, hash(process)  # unlike create_time(), it stays when the clock is set


def find(identity: Identity) -> list[psutil.Process]:
    """The process, if it is still alive."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(identity[0])
        if identify(process) == identity and is_alive(process):
            return [process]
    return []


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def adopt_orphans() -> None:
    """What a program detaches then becomes our child, and not init's. Only Linux can do this."""
    if psutil.LINUX:
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def require_own_proc() -> None:
    """An id that is read from another namespace's /proc means another process to kill()."""
    if psutil.LINUX and os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise SystemExit(
            "/proc is not that of this PID namespace, so no process can be told from another; "
            "mount it, as `unshare --mount-proc` does"
        )


def _inspect(read: Callable[[], _T]) -> _T:
    """Root without CAP_SYS_PTRACE, as in a container, can look at a server only as its account."""
    try:
        return read()
    except (psutil.AccessDenied, PermissionError):
        if not psutil.LINUX or (account := server_account()).is_caller:
            raise
    gid, uid = _LIBC.setfsgid(account.gid), _LIBC.setfsuid(account.uid)  # for this thread alone
    try:
        return read()
    finally:
        _LIBC.setfsuid(uid)
        _LIBC.setfsgid(gid)


def works_in(process: psutil.Process, directories: Collection[PurePath]) -> bool:
    try:
        return bool(directories) and _is_under(_inspect(process.cwd), directories)
    except psutil.Error:
        return False


def working_in(pid: int, directory: PurePath) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error, ValueError, OverflowError):
        if works_in(process := psutil.Process(pid), [directory]):
            return process
    return None


def _is_under(path: str, directories: Iterable[PurePath]) -> bool:
    path = path.removesuffix(" (deleted)") + "/"
    return any(path.startswith(f"{directory}/") for directory in directories)


def _is_server(process: psutil.Process) -> bool:
    try:
        return _inspect(process.exe).removesuffix(" (deleted)").endswith("/postgres")
    except psutil.Error:
        return False


def _all() -> Iterable[psutil.Process]:
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            yield psutil.Process(pid)


def servers_in(directory: PurePath) -> list[psutil.Process]:
    """The server processes of the clusters in `directory`. A busy one outlives its postmaster."""
    return [one for one in _all() if works_in(one, [directory]) and _is_server(one)]


def is_marked(process: psutil.Process, run_directories: Collection[PurePath]) -> bool:
    """Whether it is a server of these runs, or has inherited their environment.

    Working in the directory is not enough: a user's shell may have gone there to look around.
    """
    if works_in(process, run_directories) and _is_server(process):
        return True
    with contextlib.suppress(psutil.Error, OSError):
        env = _inspect(process.environ)
        return _is_under(env.get(RUN_VARIABLE, ""), run_directories)
    return False


def marked(run_directories: Collection[PurePath]) -> list[psutil.Process]:
    return [one for one in _all() if is_marked(one, run_directories)]


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    family = list(dict.fromkeys(processes))
    children: dict[int, list[psutil.Process]] = {}
    for process in _all() if family else ():
        with contextlib.suppress(psutil.Error):
            children.setdefault(process.ppid(), []).append(process)
    for parent in family:  # which grows
        if parent.pid in children and parent.is_running():  # or its id may be another's by now
            family += [child for child in children.pop(parent.pid) if child not in family]
    return family


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)  # unless its start time has changed


def end(processes: list[psutil.Process], spared: Collection[psutil.Process] = ()) -> None:
    """SIGKILL these and their descendants, wait for them, and free their shared memory."""
    family = _freeze(processes, spared)
    origins, handles = set(), set()
    for server in filter(_is_server, family):
        with contextlib.suppress(psutil.Error, OSError):
            origin, held = _inspect(partial(_shared_memory_of, server))
            origins |= {origin, origin._replace(pid=0)}
            handles |= held
    send(family, signal.SIGKILL)
    poll(lambda: not any(map(is_alive, family)), _GRACE_SECONDS)
    shared_memory.free(origins, handles)


def _freeze(
    processes: list[psutil.Process], spared: Collection[psutil.Process]
) -> list[psutil.Process]:
    """Stop a family, so that none of it forks or makes a segment while it is looked at."""

    family: list[psutil.Process] = []
    while new := [one for one in processes if one not in family and one not in spared]:
        send(new, signal.SIGSTOP)
        family += new
        poll(partial(_are_at_rest, new), _GRACE_SECONDS)
        processes = with_descendants(family)
    return family


def _are_at_rest(processes: list[psutil.Process]) -> bool:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.status() not in _AT_REST:
                return False
    return True


def _shared_memory_of(server: psutil.Process) -> tuple[Origin, set[int]]:
    """Also the segments that it has only begun to make, which nothing else records yet."""
    proc, handles = Path(f"/proc/{server.pid}"), set()
    if psutil.LINUX:
        files = [os.fsencode(link.readlink()) for link in (proc / "fd").iterdir()]
        text = b"\n".join([*files, (proc / "maps").read_bytes()])
        handles = set(map(int, _POSIX_SEGMENT.findall(text)))
    directory = os.stat(proc / "cwd" if psutil.LINUX else server.cwd())
    return Origin(directory.st_dev, directory.st_ino, server.pid), handles
