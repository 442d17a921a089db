"""One data directory and its postmaster: process control and logs, and no SQL.

A cluster is the only owner of its directory, which it makes and, on closing, removes.
"""

import contextlib
import dataclasses
import itertools
import re
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from os import getpid
from pathlib import PurePosixPath
from typing import Literal

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout, WalshadowError
from pytest_walshadow.runtime.base import NO_SPACE_REMEDY, Endpoint, Process, Runtime
from pytest_walshadow.runtime.identity import Identity
from pytest_walshadow.runtime.log_tail import log_tail
from pytest_walshadow.runtime.template import Snapshot
from pytest_walshadow.runtime.waits import time_limit, wait_until

StopMode = Literal["smart", "fast", "immediate"]

_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
SIGNAL_FILES = STANDBY_SIGNAL, RECOVERY_SIGNAL = "standby.signal", "recovery.signal"

_STATUS_LINE = 7  # of postmaster.pid: LOCK_FILE_LINE_PM_STATUS
_READY = ("ready", "standby")
_QUIT_TIMEOUT = 3.0
# The data directory's own rules come first. With `password` the server does the hashing, and
# accepts the superuser's single SCRAM iteration, which some drivers would refuse.
_TCP_HBA = b"""\
include data/pg_hba.conf
host all,replication postgres all password
host all,replication all all scram-sha-256
"""
_REMEDIES = {
    "Failed system call was shmget": (
        "each server takes one System V segment, and macOS allows 32: run fewer workers, "
        "or raise kern.sysv.shmmni"
    ),
    "No space left on device": NO_SPACE_REMEDY,
    "Disk quota exceeded": NO_SPACE_REMEDY,
    "recovery aborted because of insufficient parameter settings": (
        "a standby needs the limits of its primary; raise that setting here too, with apply()"
    ),
    "is not a child of this server's history|does not contain minimum recovery point": (
        "it has diverged from the node that it followed; follow() that with rewind=True"
    ),
}


def with_hint(output: str) -> str:
    """What a server or a program has said, and the remedy if we know one."""
    hints = [f"Hint: {remedy}" for sign, remedy in _REMEDIES.items() if re.search(sign, output)]
    return "\n".join([output, *hints[:1]])


class Cluster:
    def __init__(
        self,
        runtime: Runtime,
        major: int,
        directory: PurePosixPath,
        title: str,
        timeout: float,
        *,
        tcp: bool = False,
        disk: bool = False,
    ) -> None:
        self.major = major
        self.runtime = runtime
        self.directory = directory
        self.data_dir = directory / "data"
        self.title = title
        self.timeout = timeout
        self.statement_timeout: float | None = None
        """A shorter limit for a test's own statements, which a machine sets."""
        self.is_on_disk = disk
        self.is_closed = False
        self.origin: Snapshot | None = None
        """What the data directory is a copy of, unless the caller made it."""
        self.identity: Identity | None = None
        """Its system identifier and first password, if they are not the origin's."""
        self.password = ""
        """The superuser's, as far as we know."""
        self.forebears = [self]
        """It, and the clusters that it has had WAL from, the latest first."""
        self.restore_dir: PurePosixPath | None = None
        """Where its restore_command looks, if that is known."""
        self.has_leftovers = False
        """Whether a test has made links, files or callbacks, which SQL cannot see."""
        self.other_passwords: Callable[[], set[str]] = set
        """Those that replaying another node's WAL may have given the superuser."""
        self._on_start: list[Callable[[], None]] = []
        self._on_close = contextlib.ExitStack()
        self.keeper: Callable[[str], None] | None = None
        """If set, closing leaves the cluster be, and hands this the command that removes it."""
        self._owner = getpid()
        self.log_path = directory / "server.log"
        self._log = _Log(runtime, self.log_path, self.data_dir)
        self._log_start = 0
        self._pid_path = self.data_dir / "postmaster.pid"
        self._process: Process | None = None
        self.endpoint = runtime.open_endpoint(tcp)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._remove)
            runtime.make_dir(directory)
            if self.endpoint.is_tcp:
                runtime.write(directory, {"tcp_hba.conf": _TCP_HBA})
                options = {**self.endpoint.server_options, "hba_file": f"{directory}/tcp_hba.conf"}
                self.endpoint = dataclasses.replace(self.endpoint, server_options=options)
            on_failure.pop_all()

    def use_password(self, password: str) -> None:
        """Have clients and other nodes send this password, which the superuser has by now."""
        self.password, path = password, password_file(self.endpoint)
        self.runtime.write(path.parent, {path.name: f"*:*:*:postgres:{password}\n".encode()})
        if self.endpoint.is_tcp:
            client = {**self.endpoint.client, "password": password}
            self.endpoint = dataclasses.replace(self.endpoint, client=client)

    @property
    def pid(self) -> int | None:
        return process.pid if (process := self._running()) else None

    def _running(self) -> Process | None:
        """The postmaster. One that pg_ctl or a daemon has started here becomes ours."""
        if (process := self._process) and process.poll() is None:  # another thread may forget it
            return process
        named = self._pid_file()[0]
        if named.isdecimal() and (found := self.runtime.find_process(int(named), self.data_dir)):
            self._process = found
            return found
        return None

    @property
    def has_died(self) -> bool:
        """Whether the server ended without being told to."""
        return self._process is not None and self.pid is None

    @property
    def is_standby(self) -> bool:
        """However recovery ends, the server removes these files."""
        return any(self.runtime.peek(self.data_dir / name) is not None for name in SIGNAL_FILES)

    @property
    def takes_connections(self) -> bool:
        """False for a running standby with hot_standby = off, by its postmaster's status line."""
        return not "".join(self._pid_file()).rstrip().endswith("standby")

    def descend_from(self, *clusters: "Cluster") -> None:
        theirs = (one for cluster in (*clusters, self) for one in cluster.forebears)
        self.forebears = [*dict.fromkeys([self, *theirs])]

    def require_open(self) -> None:
        if self.is_closed:
            raise ServerError(f"{self.title} was removed when its test or `with` block ended")

    def read(self, name: str) -> str:
        """The text of a file in the data directory; empty if there is none."""
        return (self.runtime.read(self.data_dir / name) or b"").decode(errors="surrogateescape")

    def log_size(self) -> int:
        return self._log.refresh()

    def log(self, offset: int = 0) -> str:
        """The log only grows, across restarts and files. `offset` is an earlier `log_size`."""
        self._log.refresh()
        return self._log.read(offset).decode(errors="replace")

    def forget_log(self) -> None:
        """Have the log begin here, as for the next test on a server that outlives this one."""
        self._log.forget()
        self._log_start = 0

    def log_since_start(self) -> str:
        return self.log(self._log_start)

    def log_tail(self, offset: int = 0, lines: int = 20) -> str:
        return log_tail(self._log.read, range(offset, self._log.refresh()), lines)

    def diagnosis(self, preface: str = "") -> str:
        try:
            tail = self.log_tail(self._log_start)
        except (WalshadowError, OSError) as error:  # never hide the failure being explained
            tail = f"({error})"
        return with_hint(f"{preface}--- log of {self.title} ---\n{tail}")

    def wait_until(
        self, is_done: Callable[[], object], goal: str, timeout: float | None = None
    ) -> None:
        """`goal` ends the sentence "waited for the node to"."""
        limit, what = time_limit(timeout, self.timeout), f"{self.title} to {goal}"
        wait_until(is_done, timeout=limit, what=what, diagnose=self.diagnosis)

    def run(self, program: str, args: Sequence[str]) -> str:
        """Run a program that must succeed, and return its standard output."""
        done = self.runtime.run(program, args, timeout=self.timeout)
        if done.status:
            raise ServerError(self.diagnosis(f"{program} failed:\n{done.output}\n"))
        return done.stdout.decode(errors="surrogateescape")

    def start(self, options: Mapping[str, str] | None = None) -> None:
        """Start the server, with `options` on its command line, and wait until it is ready."""
        self.spawn(options)
        self.await_ready()

    def spawn(self, options: Mapping[str, str] | None = None) -> None:
        self.require_open()
        self._reap()
        settings = {**self.endpoint.server_options, **(options or {})}
        args = ["-D", str(self.data_dir), *(f"--{name}={text}" for name, text in settings.items())]
        self._log_start = self._log.refresh()
        self._process = self.runtime.spawn(
            "postgres", args, log=self.log_path, cwd=self.data_dir, endpoint=self.endpoint
        )
        for callback in self._on_start:
            callback()

    def on_start(self, callback: Callable[[], None]) -> None:
        """Call this at every later start, as soon as the new postmaster has a `pid`."""
        self.has_leftovers = True
        self._on_start.append(callback)

    def on_close(self, callback: Callable[[], None]) -> None:
        """Call this once its processes have ended for good. A kept cluster's never do."""
        self.has_leftovers = True
        self._on_close.callback(callback)

    def await_ready(self) -> None:
        polls = itertools.count(1)

        def is_ready() -> bool:
            lines = self._pid_file()
            says_so = len(lines) > _STATUS_LINE and lines[_STATUS_LINE].strip() in _READY
            if not says_so and next(polls) % 16:  # asking after the process costs far more
                return False
            if (pid := self.pid) is None:
                raise ServerError(f"{self.title} did not start\n{self.diagnosis()}")
            return says_so and lines[0] == str(pid)

        try:
            self.wait_until(is_ready, "accept connections")
        except WaitTimeout:
            self.halt()
            raise
        self._log.refresh()  # the collector's first file, before it can rotate

    def _pid_file(self) -> list[str]:
        content = self.runtime.peek(self._pid_path) or b""
        return content.decode(errors="replace").split("\n")

    def signal(self, number: signal.Signals) -> None:
        if process := self._running():
            process.signal(number)

    def stop(self, mode: StopMode = "fast") -> None:
        if mode not in _STOP_SIGNALS:
            raise SetupError(f"mode must be one of {', '.join(_STOP_SIGNALS)}, not {mode!r}")
        self._log.refresh()  # only a running server names its logging collector's file
        if not self._try_stop(mode, self.timeout):
            raise WaitTimeout(
                f"waited {self.timeout:g} s for {self.title} to stop ({mode})\n{self.diagnosis()}"
            )
        self._reap()

    def kill(self) -> None:
        if process := self._running() or self._process:  # one that has died may have left children
            process.kill_tree()
            self._process = None

    def halt(self) -> None:
        """End the server at once, whatever state it is in."""
        if not self._try_stop("immediate", _QUIT_TIMEOUT):
            self.kill()
        self._reap()

    def _try_stop(self, mode: StopMode, timeout: float) -> bool:
        if not (process := self._running()):
            return True
        process.signal(_STOP_SIGNALS[mode])
        return process.wait(timeout) is not None

    def _reap(self) -> None:
        """Forget a postmaster that has ended. If it was killed, end the children that it left."""
        if self._process and self.pid is None:
            if (self._process.poll() or 0) < 0 or self.runtime.peek(self._pid_path) is not None:
                self._process.kill_tree()
            self._process = None

    def close(self) -> None:
        # A fork that leaves by an exception runs the fixtures' teardown too.
        if self.is_closed or getpid() != self._owner:
            return
        if self.keeper:
            self.is_closed = True
            self.keeper(self.runtime.keep(self.directory, self.endpoint))
            return
        with self._on_close:
            self.halt()
            self._remove()

    def _remove(self) -> None:
        self.is_closed, self.origin = True, None
        self.runtime.remove(self.directory)
        self.runtime.remove(password_file(self.endpoint))
        self.runtime.close_endpoint(self.endpoint)


def password_file(endpoint: Endpoint) -> PurePosixPath:
    """A libpq password file, so that no conf or command line has to hold the password."""
    return endpoint.socket_dir / f"pgpass.{endpoint.port}"


class _Log:
    """A server's standard error and its logging collector's files, as one growing stream."""

    def __init__(self, runtime: Runtime, path: PurePosixPath, data_dir: PurePosixPath) -> None:
        self._runtime = runtime
        self._data_dir = data_dir
        self._lock = threading.Lock()
        self._sizes = {path: 0}
        self._parts: list[tuple[PurePosixPath, range]] = []

    def refresh(self) -> int:
        """Append what the files have gained, and return the stream's length."""
        current = self._runtime.peek(self._data_dir / "current_logfiles") or b""
        with self._lock:
            # Each destination has the same messages, and stderr is named first.
            for name in re.findall(r"\w+ (.+)", current.decode(errors="surrogateescape"))[:1]:
                self._follow(self._data_dir / name)
            for path, known in self._sizes.items():
                size = self._sizes[path] = self._runtime.size(path) or 0
                start = known if size >= known else 0  # it was truncated
                if self._parts and (self._parts[-1][0], self._parts[-1][1].stop) == (path, start):
                    start = self._parts.pop()[1].start
                if size > start:
                    self._parts.append((path, range(start, size)))
            return sum(len(span) for _, span in self._parts)

    def _follow(self, path: PurePosixPath) -> None:
        """Also take the files that came and went by rotation since the last look."""
        last = [*self._sizes][-1]
        if path not in self._sizes and last.parent == path.parent:
            for name in self._runtime.list_dir(path.parent):
                if last.name < name < path.name and name.endswith(path.suffix):
                    self._sizes.setdefault(path.parent / name, 0)
        self._sizes.setdefault(path, 0)

    def forget(self) -> None:
        self.refresh()
        with self._lock:
            self._parts.clear()

    def read(self, offset: int) -> bytes:
        pieces = []
        with self._lock:
            for path, span in self._parts:
                if wanted := span[offset:]:
                    piece = self._runtime.read(path, wanted.start, len(wanted)) or b""
                    pieces.append(piece)
                offset = max(offset - len(span), 0)
        return b"".join(pieces)
