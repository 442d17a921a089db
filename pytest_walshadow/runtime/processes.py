"""Ending local processes that this package started. Imported only when something went wrong."""

import contextlib
import signal
from collections.abc import Iterable
from pathlib import PurePath

import psutil

from pytest_walshadow.runtime.waits import poll

_GRACE_SECONDS = 2.0
_FIRST_GRACE_SECONDS = 0.25


def working_in(pid: int, folder: PurePath) -> psutil.Process | None:
    """The process, if it works under `folder`: proof that its id was not given to another."""
    with contextlib.suppress(psutil.Error, ValueError):
        process = psutil.Process(pid)
        if PurePath(process.cwd().removesuffix(" (deleted)")).is_relative_to(folder):
            return process
    return None


def servers_in(folder: PurePath) -> list[psutil.Process]:
    """The server processes of the clusters under `folder`. A busy one outlives its postmaster."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = working_in(pid, folder)
            if process and PurePath(process.exe().removesuffix(" (deleted)")).name == "postgres":
                found.append(process)
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    family = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            family += [process, *process.children(recursive=True)]
    return family


def send(
    processes: list[psutil.Process], number: signal.Signals, grace: float = _GRACE_SECONDS
) -> None:
    """Signal them all, and give them a moment to end."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
    poll(lambda: not any(map(is_alive, processes)), grace)


def end(processes: list[psutil.Process]) -> None:
    """SIGQUIT first: it lets a server remove its shared memory."""
    family = with_descendants(processes)
    send(processes, signal.SIGQUIT, _FIRST_GRACE_SECONDS)
    send(family, signal.SIGQUIT)  # a process ignores it while it runs restore_command
    send(family, signal.SIGKILL)


def end_family(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        end([psutil.Process(pid)])
