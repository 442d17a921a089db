"""Handles on the processes in a container."""

import contextlib
import itertools
import os
import re
import signal
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.base import Launch, Process
from pytest_walshadow.runtime.container.instance import ROOT
from pytest_walshadow.runtime.container.shell import ContainerLost, Shell, command, printing
from pytest_walshadow.runtime.waits import poll

_JOBS = ROOT / ".jobs"
_SIGNALLED = range(129, 129 + 64)  # a shell's status for a process that a signal ended
_KILL_TIMEOUT = 5.0

_serial = itertools.count(1)


class _ProcessRow(NamedTuple):
    pid: int
    start: str
    parent: int
    name: str
    cwd: PurePosixPath


class ContainerProcess(Process):
    """With `cwd`, the servers that work there count as its own. It has a `job` if we started it."""

    def __init__(
        self, shell: Shell, pid: int, start: str, cwd: PurePosixPath | None, job: int = 0
    ) -> None:
        self.pid = pid
        self._start = start
        self._shell = shell
        self._cwd = cwd
        self._job = job
        self._status: int | None = None

    def wait(self, timeout: float) -> int | None:
        def has_ended() -> bool:
            if self._job:
                status = self._shell.status_of(self._job)
                self._status = 128 - status if status and status in _SIGNALLED else status
            elif self._shell.ask(command("is_running", self.pid, self._start)).status:
                self._status = 0  # only a parent learns the status
            return self._status is not None

        if self._status is None:
            try:
                poll(has_ended, timeout)
            except ContainerLost:
                self._status = -signal.SIGKILL
        return self._status

    def signal(self, number: signal.Signals) -> None:
        if self.poll() is None:
            with contextlib.suppress(ContainerLost):
                # By name, since the numbers differ between macOS and the container's Linux.
                name = number.name.removeprefix("SIG")
                self._shell.ask(command("signal", name, self.pid, self._start))

    def kill_tree(self) -> None:
        known = {(self.pid, self._start)}

        def kill_survivors() -> bool:
            table = _process_table(self._shell)
            doomed = [row for row in table if row[:2] in known or self._is_our_server(row)]
            for parent in doomed:  # which grows
                doomed += [row for row in table if row.parent == parent.pid and row not in doomed]
            known.update(row[:2] for row in doomed)
            if doomed:
                self._shell.ask("\n".join(command("signal", "KILL", *row[:2]) for row in doomed))
            return not doomed and self.poll() is not None

        with contextlib.suppress(ContainerLost):
            poll(kill_survivors, _KILL_TIMEOUT)
            self._shell.ask("free_shared_memory")

    def _is_our_server(self, entry: _ProcessRow) -> bool:
        return bool(self._cwd and entry.name == "postgres" and entry.cwd.is_relative_to(self._cwd))

    def take_output(self) -> tuple[bytes, bytes]:
        stdin, *outputs = _files_of(self._job)
        stdout, stderr = (self._shell.ask(command("read_file", path, 0)).output for path in outputs)
        self._shell.ask(command("rm", "-f", stdin, *outputs))
        return stdout, stderr


def _files_of(job: int) -> list[PurePosixPath]:
    return [_JOBS / f"{job}.{stream}" for stream in ("in", "out", "err")]


def start_job(shell: Shell, launch: Launch) -> Process:
    job, program = next(_serial), launch.words[0]
    stdin, *outputs = _files_of(job)
    steps = [f"{{ {command('command', '-v', program)} >/dev/null || ! echo not found; }}"]
    if launch.input:
        steps.append(f"{printing(launch.input)} >{stdin}")
    streams = [stdin if launch.input else "/dev/null", *(launch.log or one for one in outputs)]
    variables = [f"{name}={text}" for name, text in launch.env.items()]
    words = ["env", "--", *variables, *launch.words] if variables else launch.words
    steps.append(command("start_job", job, launch.cwd or ROOT, *streams, *words))
    reply = shell.ask(" &&\n".join(steps))
    if not (started := re.fullmatch(r"([0-9]+) (\w+)", os.fsdecode(reply.output))):
        raise SetupError(f"cannot run {program}: {reply.output.decode(errors='replace')}")
    return ContainerProcess(shell, int(started[1]), started[2], launch.servers_in, job)


def find_process(shell: Shell, pid: int, cwd: PurePosixPath) -> Process | None:
    with contextlib.suppress(ContainerLost):
        for row in _process_table(shell):
            is_there = row.pid == pid and row.cwd.is_relative_to(cwd)
            if is_there and not shell.ask(f"({command('is_ours', pid, row.start)})").status:
                return ContainerProcess(shell, pid, row.start, cwd)
    return None


def _process_table(shell: Shell) -> list[_ProcessRow]:
    fields = iter(os.fsdecode(shell.ask("processes").output).split("\0"))
    return [
        _ProcessRow(int(pid), start, int(parent), name, PurePosixPath(cwd))
        for pid, start, parent, name, cwd in zip(*[fields] * len(_ProcessRow._fields), strict=False)
    ]
