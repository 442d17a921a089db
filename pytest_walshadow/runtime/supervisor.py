"""The caller's end of the supervisor (`service.py`). It has no thread, and survives any mock."""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from os import getpid
from pathlib import Path, PurePath
from pickle import dumps, loads
from socket import recv_fds, send_fds
from typing import IO, Any

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.runtime.base import COPY_TIMEOUT, Process
from pytest_walshadow.runtime.unpatched import System, start_helper

AWAITED = b"a"
"""Comes with a connection whose arrival is to be acknowledged, and is that acknowledgement."""

_ANSWER_TIMEOUT = 120.0  # beyond the time that the request itself may take
_LENGTH = struct.Struct("Q")

_Socket = Any  # the C type under socket.socket, which plugins that forbid sockets leave alone


def send(connection: _Socket, message: object, descriptors: Sequence[int] = ()) -> None:
    body = dumps(message)
    data = _LENGTH.pack(len(body)) + body
    sent = send_fds(connection, [data], descriptors) if descriptors else 0
    if sent < len(data):
        connection.sendall(memoryview(data)[sent:])


def receive(connection: _Socket) -> tuple[Any, list[int]]:
    """A message, and the descriptors that came with it."""
    start, descriptors, _, _ = recv_fds(connection, 4096, 3)
    data = bytearray(start)
    while len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
        if not (more := start and connection.recv(256 * 1024)):
            raise ConnectionResetError
        data += more
    return loads(data[_LENGTH.size :]), descriptors


class Supervisor:
    """Once it is closed, or its owner has died, nothing that it started or made is left.

    Its process starts on first use, and again if something kills it. Threads and forks may call.
    `parent` is where its directories go, if not in the usual place.
    """

    def __init__(self, parent: Path | None = None) -> None:
        self._parent = str(parent or "")
        self._owner = getpid()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control: _Socket = None
        self._output: _Socket = None
        self._idle: dict[int, list[_Socket]] = {}  # by process: a fork needs its own connections
        self._unanswered: list[_Socket] = []

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def directory(self) -> Path:
        """A private directory, removed at the end."""
        return Path(self.call("root", "clusters")).parent

    def remove_when_done(self, path: Path) -> None:
        """Have an empty directory removed once the programs have ended. Call before making it."""
        self.call("remove_when_done", str(path))

    def end_with_parent(self) -> None:
        """Have this process interrupted, or killed if it ignores that, once its parent has gone."""
        is_deaf = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
        number = signal.SIGKILL if is_deaf else signal.SIGINT
        self.begin("signal_owner_after", os.getppid(), int(number))

    def start(
        self,
        command: Sequence[str],
        *,
        stdio: Sequence[int],
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        as_server: bool = False,
        servers_in: PurePath | None = None,
    ) -> "LocalProcess":
        """Start any program, in a session of its own, on three descriptors. Raises OSError."""
        where, variables = os.path.abspath(cwd or "."), dict(os.environ if env is None else env)
        request = [*map(str, command)], where, variables, as_server, servers_in and str(servers_in)
        return LocalProcess(self, self.call("start", *request, descriptors=stdio), servers_in)

    def signal_group(self, process: Process, number: int) -> int:
        """Signal what is left of a started program's group, and count it. 0 only counts."""
        return int(self.call("signal_group", process.pid, int(number)))

    def marked(self, env: Mapping[str, str]) -> dict[str, str]:
        """This environment, with the mark by which a program is ended along with the rest."""
        return dict(self.call("marked", dict(env)))

    def adopt(self, pid: int) -> None:
        """Have a child of this process, and its descendants, ended along with the rest."""
        self.call("adopt", pid)

    def end_all(self) -> None:
        """End every program, as closing does. The directories stay, and more may be started."""
        self.call("end_all", timeout=COPY_TIMEOUT)

    def call(
        self, name: str, *args: object, timeout: float = 0, descriptors: Sequence[int] = ()
    ) -> Any:
        """Run a method of `Service` that takes at most `timeout` seconds. Pass plain data only."""
        connection = None
        try:
            connection = self._send(name, args, descriptors)
            connection.settimeout(timeout + _ANSWER_TIMEOUT)
            reply, _ = receive(connection)
        except BaseException as error:
            if connection:
                connection.close()  # a late reply would be taken for the next request's
            if isinstance(error, TimeoutError):
                raise WaitTimeout(
                    f"waited {timeout + _ANSWER_TIMEOUT:g} s for the supervisor process to "
                    f"answer {name!r}; was it stopped, or does the disk hang?"
                ) from None
            if isinstance(error, ConnectionError):
                with self._lock:
                    said = self._stop()
                raise ServerError(
                    "the supervisor process has ended: was it killed? The next server gets a new "
                    f"one\n{said}".strip()
                ) from None
            raise
        self._idle.setdefault(getpid(), []).append(connection)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def begin(self, name: str, *args: object) -> None:
        """Like `call`, without waiting for the outcome."""
        ours, theirs = System.socketpair()
        self._hand_over(theirs, b"-")
        self._unanswered += [ours, theirs]
        send(ours, (name, args))

    def _send(self, name: str, args: object, descriptors: Sequence[int]) -> _Socket:
        """On an idle connection, unless there is none or its supervisor has gone."""
        idle = self._idle.setdefault(getpid(), [])
        while True:
            try:
                connection, is_new = idle.pop(), False
            except IndexError:
                (connection, theirs), is_new = System.socketpair(), True
                # macOS may lose a socket that is closed in transit, so its arrival is awaited.
                with contextlib.closing(theirs):
                    self._hand_over(theirs, AWAITED)
            try:
                send(connection, (name, args), descriptors)
                return connection
            except ConnectionError:
                connection.close()
                if is_new:
                    raise

    def _hand_over(self, connection: _Socket, kind: bytes) -> None:
        """If this fails even with a new process, the use of the connection will say why."""

        def try_once() -> bool:
            with contextlib.suppress(ConnectionError):
                send_fds(self._control, [kind], [connection.fileno()])
                return kind != AWAITED or bool(self._control.recv(1))
            return False

        with self._lock:
            if not (self._process and try_once()) and getpid() == self._owner:
                self._stop()
                self._start()
                try_once()

    def _start(self) -> None:
        self._control, requests = System.socketpair()
        self._control.settimeout(_ANSWER_TIMEOUT)
        self._output, output = System.socketpair()
        # Or PYTHONWARNINGS=error would fail its forks, from Python 3.15 on.
        python = [sys.executable, "-S", "-W", "ignore"]
        command = [*python, "-m", f"{__package__}.service", str(self._owner), self._parent]
        self._process = start_helper(command, requests, output)

    def _stop(self) -> str:
        """Have the process clean up and end, if it has not, and return what it has printed."""
        if not (process := self._process) or getpid() != self._owner:
            return ""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)  # closing is not enough if a fork holds it
        for connection in [self._control, *self._unanswered, *self._idle.get(self._owner, ())]:
            connection.close()
        self._process, self._unanswered, self._idle = None, [], {}
        try:
            with contextlib.closing(self._output) as output:
                output.settimeout(COPY_TIMEOUT)
                said = b"".join(iter(lambda: output.recv(65536), b""))
            process.wait(COPY_TIMEOUT)
            return said.decode(errors="replace")
        except (TimeoutError, subprocess.TimeoutExpired):
            raise WaitTimeout(
                f"waited {COPY_TIMEOUT:g} s for the supervisor (pid {process.pid}) to clean up"
            ) from None

    def close(self) -> None:
        with self._lock:
            self._stop()


class LocalProcess(Process):
    """A program on this machine. With `cwd`, the servers that work there count as its own."""

    def __init__(
        self, supervisor: Supervisor, identity: tuple[int, int], cwd: PurePath | None
    ) -> None:
        self.pid = identity[0]
        self.outputs: Sequence[IO[bytes]] = ()
        self._supervisor = supervisor
        self._identity = identity
        self._cwd = cwd and str(cwd)
        self._status: int | None = None

    def wait(self, timeout: float) -> int | None:
        if self._status is None:
            self._status = self._supervisor.call("wait", self._identity, timeout, timeout=timeout)
        return self._status

    def signal(self, number: signal.Signals) -> None:
        if self._status is None:
            self._supervisor.call("signal", self._identity, int(number))

    def kill_tree(self) -> None:
        self._supervisor.call("kill_tree", self._identity, self._cwd)

    def take_output(self) -> tuple[bytes, bytes]:
        stdout, stderr = self.outputs
        with stdout, stderr:
            stdout.seek(0)
            stderr.seek(0)
            return stdout.read(), stderr.read()
