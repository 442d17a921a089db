"""The supervisor's view of this machine's processes: its children, and those that it must end."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePath
from typing import TypeVar

import psutil

from pytest_walshadow.errors import ServerError
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.waits import poll

RUN_VARIABLE = "WALSHADOW_RUN"
"""Holds the run directory in the environment of every program that the run starts."""

Identity = tuple[int, float]
"""A process's id and its start time, since the id alone may be given to another."""

_GRACE_SECONDS = 2.0
_FIRST_GRACE_SECONDS = 0.25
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
                identity = (child.pid, 0.0)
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
    # Linux counts from the boot, and psutil adds a boot time that moves when the clock is set.
    since = psutil.boot_time() if psutil.LINUX else 0
    return process.pid, round(process.create_time() - since, 2)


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


def _inspect(read: Callable[[], _T]) -> _T:
    """Root without CAP_SYS_PTRACE, as in a container, can look at a server only as its account."""
    try:
        return read()
    except psutil.AccessDenied:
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


def started_in(run_directories: Collection[PurePath]) -> list[psutil.Process]:
    """The servers of a run, and whatever inherited its environment, even with no parent left.

    Working in the directory is not enough: a user's shell may have gone there to look around.
    """

    def belongs(process: psutil.Process) -> bool:
        is_inside = works_in(process, run_directories)
        if is_inside and _is_server(process):
            return True
        with contextlib.suppress(psutil.Error, OSError):
            env = _inspect(process.environ)
            # A server that the test started with pg_ctl passes on PGDATA, but not our variable.
            marks = [env.get(RUN_VARIABLE, ""), env.get("PGDATA", "") if is_inside else ""]
            return any(_is_under(mark, run_directories) for mark in marks)
        return False

    return list(filter(belongs, _all()))


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    family = {process.pid: process for process in processes}
    parents = {}
    for process in _all() if family else ():
        with contextlib.suppress(psutil.Error):
            parents[process] = process.ppid()
    while children := [one for one, pid in parents.items() if pid in family]:
        for child in children:
            del parents[child]
            family[child.pid] = child
    return list(family.values())


def send(processes: list[psutil.Process], number: int, grace: float = _GRACE_SECONDS) -> None:
    """Signal them all, and give them a moment to end."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
    poll(lambda: not any(map(is_alive, processes)), grace)


def end(processes: list[psutil.Process]) -> None:
    """Servers get SIGQUIT first, which lets them remove their shared memory."""
    servers = list(filter(_is_server, processes))
    send([one for one in processes if one not in servers], signal.SIGKILL, grace=0)
    send(servers, signal.SIGQUIT, _FIRST_GRACE_SECONDS)
    send(servers, signal.SIGQUIT)  # the startup process ignores it while restore_command runs
    send(processes, signal.SIGKILL)
