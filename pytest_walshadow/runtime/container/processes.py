"""Handles on the processes in a container."""

import contextlib
import itertools
import os
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_walshadow.errors import SetupError, WaitTimeout
from pytest_walshadow.runtime.base import Completed, Process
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


class FoundProcess:
    """A program that someone else started in one of our directories."""

    def __init__(self, shell: Shell, pid: int, start: str, cwd: PurePosixPath | None) -> None:
        self.pid = pid
        self._start = start
        self._shell = shell
        self._cwd = cwd
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None:
            try:
                self._status = self._ask_status()
            except ContainerLost:
                self._status = -signal.SIGKILL
        return self._status

    def _ask_status(self) -> int | None:
        has_ended = self._shell.ask(command("is_running", self.pid, self._start)).status
        return 0 if has_ended else None  # only a parent learns the status

    def wait(self, timeout: float) -> int | None:
        poll(lambda: self.poll() is not None, timeout)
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


class Job(FoundProcess):
    """A program that we started. Without a `log`, `finish` returns its output."""

    def __init__(
        self,
        shell: Shell,
        words: Sequence[str],
        cwd: PurePosixPath | None,
        env: Mapping[str, str] | None,
        *,
        log: PurePosixPath | None = None,
        input: bytes | None = None,
    ) -> None:
        self._job = next(_serial)
        self._program = words[0]
        self._outputs = [log or _JOBS / f"{self._job}.{stream}" for stream in ("out", "err")]
        self._input = _JOBS / f"{self._job}.in"
        steps = [f"{{ {command('command', '-v', words[0])} >/dev/null || ! echo not found; }}"]
        if input:
            steps.append(f"{printing(input)} >{self._input}")
        prefix = ["env", "--", *(f"{name}={text}" for name, text in env.items())] if env else []
        streams = [self._input if input else "/dev/null", *self._outputs]
        steps.append(command("start_job", self._job, cwd or ROOT, *streams, *prefix, *words))
        reply = shell.ask(" &&\n".join(steps))
        if not (started := re.fullmatch(r"([0-9]+) (\w+)", os.fsdecode(reply.output))):
            raise SetupError(f"cannot run {words[0]}: {reply.output.decode(errors='replace')}")
        # Ending a run must spare the server in whose directory it works.
        super().__init__(shell, int(started[1]), started[2], cwd if log else None)

    def _ask_status(self) -> int | None:
        status = self._shell.status_of(self._job)
        return 128 - status if status and status in _SIGNALLED else status

    def finish(self, timeout: float) -> Completed:
        """Wait for its end. Whatever interrupts that ends the program."""
        try:
            is_in_time = self.wait(timeout) is not None
        finally:
            if self.poll() is None:
                self.kill_tree()
        stdout, stderr = (
            self._shell.ask(command("read_file", path, 0)).output for path in self._outputs
        )
        self._shell.ask(command("rm", "-f", self._input, *self._outputs))
        done = Completed(self.poll() or 0, stdout, stderr)
        if not is_in_time:
            raise WaitTimeout(f"waited {timeout:g} s for {self._program} to finish\n{done.output}")
        return done


def find_process(shell: Shell, pid: int, cwd: PurePosixPath) -> Process | None:
    with contextlib.suppress(ContainerLost):
        for row in _process_table(shell):
            is_there = row.pid == pid and row.cwd.is_relative_to(cwd)
            if is_there and not shell.ask(f"({command('is_ours', pid, row.start)})").status:
                return FoundProcess(shell, pid, row.start, cwd)
    return None


def _process_table(shell: Shell) -> list[_ProcessRow]:
    fields = iter(os.fsdecode(shell.ask("processes").output).split("\0"))
    return [
        _ProcessRow(int(pid), start, int(parent), name, PurePosixPath(cwd))
        for pid, start, parent, name, cwd in zip(*[fields] * len(_ProcessRow._fields), strict=False)
    ]
