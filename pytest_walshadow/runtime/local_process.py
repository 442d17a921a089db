"""Handles on local background processes."""

import contextlib
import os
import signal
import subprocess
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from pytest_walshadow.runtime.base import Process
from pytest_walshadow.runtime.workspace import Workspace

if TYPE_CHECKING:
    import psutil


class ChildProcess:
    """A program that this process started."""

    def __init__(
        self, child: "subprocess.Popen[bytes]", cwd: PurePosixPath | None, workspace: Workspace
    ) -> None:
        self.pid = child.pid
        self._child = child
        self._cwd = cwd
        self._workspace = workspace
        self._parent = os.getpid()

    def poll(self) -> int | None:
        if os.getpid() != self._parent:  # in a fork, Popen would take the program for ended
            return None if find_process(self.pid, PurePosixPath(self._workspace.work)) else 0
        if self._child.returncode is None and self._child.poll() is not None:
            self._workspace.forget(self.pid)
        return self._child.returncode

    def signal(self, number: signal.Signals) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill_tree(self) -> None:
        _kill_tree(self.pid if self.poll() is None else None, self._cwd)
        self.poll()

    def disown(self) -> None:
        self._workspace.forget(self.pid)
        self._child.returncode = 0  # or Popen warns, at exit, that it still runs


class _FoundProcess:
    """A program that someone else started in one of our folders."""

    def __init__(self, process: "psutil.Process", cwd: PurePosixPath) -> None:
        self.pid = process.pid
        self._process = process
        self._cwd = cwd

    def poll(self) -> int | None:
        from pytest_walshadow.runtime.processes import is_alive

        return None if is_alive(self._process) else 0  # only a parent learns the status

    def signal(self, number: signal.Signals) -> None:
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.send_signal(number)

    def kill_tree(self) -> None:
        _kill_tree(self.pid if self.poll() is None else None, self._cwd)


def find_process(pid: int, cwd: PurePosixPath) -> Process | None:
    from pytest_walshadow.runtime.processes import working_in

    process = working_in(pid, cwd)
    return _FoundProcess(process, cwd) if process else None


def _kill_tree(live_pid: int | None, cwd: PurePosixPath | None) -> None:
    import psutil

    from pytest_walshadow.runtime import processes

    if live_pid is not None:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.send(processes.with_descendants([psutil.Process(live_pid)]), signal.SIGKILL)
    if cwd:
        processes.send(processes.with_descendants(processes.servers_in(cwd)), signal.SIGKILL)
