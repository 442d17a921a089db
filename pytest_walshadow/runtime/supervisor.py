"""The caller's end of the supervisor (`service.py`). It has no thread, and survives any mock."""

import array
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
from pathlib import Path
from pickle import dumps, loads
from typing import Any

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.runtime.base import Process
from pytest_walshadow.runtime.unpatched import System

COPY_TIMEOUT = 600.0
AWAITED = b"a"
"""Comes with a connection whose arrival is to be acknowledged, and is that acknowledgement."""

_ANSWER_TIMEOUT = 120.0  # beyond the time that the request itself may take
_LENGTH = struct.Struct("Q")
_DESCRIPTOR_BYTES = socket.CMSG_SPACE(3 * array.array("i").itemsize)
# The standard library comes first: a project's own `select.py` must not stand in for it.
_LIBRARY = os.path.dirname(os.__file__)
_SEARCH_PATH = [_LIBRARY, f"{_LIBRARY}/lib-dynload", str(Path(__file__).parents[2])]
_SEARCH_PATH += map(os.path.abspath, sys.path)

_Socket = Any  # the C type under socket.socket, which plugins that forbid sockets leave alone


def send(connection: _Socket, message: object, descriptors: Sequence[int] = ()) -> None:
    body = dumps(message)
    data = _LENGTH.pack(len(body)) + body
    sent = connection.sendmsg([data], _rights(descriptors))
    if sent < len(data):
        connection.sendall(memoryview(data)[sent:])


def receive(connection: _Socket) -> tuple[Any, list[int]]:
    """A message, and the descriptors that came with it."""
    start, extras, _, _ = connection.recvmsg(4096, _DESCRIPTOR_BYTES)
    data = bytearray(start)
    while len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
        if not (more := start and connection.recv(256 * 1024)):
            raise ConnectionResetError
        data += more
    descriptors = [number for _, _, raw in extras for number in array.array("i", raw)]
    return loads(data[_LENGTH.size :]), descriptors


def _rights(descriptors: Sequence[int]) -> list[tuple[int, int, bytes]]:
    raw = array.array("i", descriptors).tobytes()
    return [(socket.SOL_SOCKET, socket.SCM_RIGHTS, raw)] if raw else []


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
        self._stderr: _Socket = None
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
    ) -> Process:
        """Start any program, in a session of its own, on three descriptors. Raises OSError."""
        where, variables = os.path.abspath(cwd or "."), dict(os.environ if env is None else env)
        words = [*map(str, command)]
        identity = self.call("start", words, where, variables, as_server, descriptors=stdio)
        return LocalProcess(self, identity, None)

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
                raise self._lost() from None
            raise
        self._idle.setdefault(getpid(), []).append(connection)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def begin(self, name: str, *args: object) -> None:
        """Like `call`, without waiting for the outcome."""
        ours, theirs = System.socketpair()
        with contextlib.suppress(ConnectionError):  # the next call says why
            self._hand_over(theirs, b"-")
        self._unanswered += [ours, theirs]
        send(ours, (name, args))

    def _send(self, name: str, args: object, descriptors: Sequence[int]) -> _Socket:
        idle = self._idle.setdefault(getpid(), [])
        while True:
            used = None
            with contextlib.suppress(IndexError):  # another thread may take the last one
                used = idle.pop()
            connection = used or self._connect()
            try:
                send(connection, (name, args), descriptors)
            except ConnectionError:
                connection.close()
                if not used:
                    raise
            else:
                return connection

    def _connect(self) -> _Socket:
        ours, theirs = System.socketpair()
        # macOS may lose a socket that is closed in transit, so its arrival is awaited.
        with contextlib.closing(theirs), contextlib.suppress(ConnectionError):
            self._hand_over(theirs, AWAITED)
        return ours

    def _hand_over(self, connection: _Socket, kind: bytes) -> None:
        def try_once() -> bool:
            self._control.sendmsg([kind], _rights([connection.fileno()]))
            return kind != AWAITED or bool(self._control.recv(1))

        with self._lock:
            with contextlib.suppress(ConnectionError):
                if self._process and try_once():
                    return
            if getpid() == self._owner:
                self._forget_process()
                self._start_process()
                try_once()

    def _start_process(self) -> None:
        self._control, theirs = System.socketpair()
        self._control.settimeout(_ANSWER_TIMEOUT)
        # Not subprocess's PIPE and DEVNULL, which a fake file system breaks.
        self._stderr, stderr = System.socketpair()
        null = System.open(os.devnull, os.O_WRONLY)
        # Or PYTHONWARNINGS=error would fail its forks, from Python 3.15 on.
        python = [sys.executable, "-S", "-W", "ignore"]
        with contextlib.ExitStack() as stack:
            stack.callback(theirs.close)
            stack.callback(stderr.close)
            stack.callback(System.close, null)
            self._process = System.Popen(
                [*python, "-m", f"{__package__}.service", str(self._owner), self._parent],
                cwd="/",
                env={**os.environ, "PYTHONPATH": os.pathsep.join(_SEARCH_PATH)},
                stdin=theirs.fileno(),
                stdout=null,
                stderr=stderr.fileno(),
                start_new_session=True,
            )

    def _forget_process(self) -> str:
        """Wait for the process, which is ending, and return what it has printed."""
        process, self._process = self._process, None
        if not process:
            return ""
        for connection in [self._control, *self._unanswered, *self._idle.get(self._owner, ())]:
            connection.close()
        self._unanswered, self._idle = [], {}
        try:
            with contextlib.closing(self._stderr) as stderr:
                stderr.settimeout(COPY_TIMEOUT)
                said = b"".join(iter(lambda: stderr.recv(65536), b""))
            process.wait(COPY_TIMEOUT)
            return said.decode(errors="replace")
        except (TimeoutError, subprocess.TimeoutExpired):
            raise WaitTimeout(
                f"waited {COPY_TIMEOUT:g} s for the supervisor (pid {process.pid}) to clean up"
            ) from None

    def _lost(self) -> ServerError:
        with self._lock:
            said = self._stop()
        return ServerError(
            f"the supervisor process has ended: was it killed? The next server gets a new one"
            f"\n{said}".strip()
        )

    def _stop(self) -> str:
        if not self._process or getpid() != self._owner:
            return ""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)  # closing is not enough if a fork holds it
        return self._forget_process()

    def close(self) -> None:
        with self._lock:
            self._stop()


class LocalProcess:
    """A program on this machine. With `cwd`, the servers that work there count as its own."""

    def __init__(self, supervisor: Supervisor, identity: tuple[int, int], cwd: str | None) -> None:
        self.pid = identity[0]
        self._supervisor = supervisor
        self._identity = identity
        self._cwd = cwd
        self._status: int | None = None

    def poll(self) -> int | None:
        return self.wait(0)

    def wait(self, timeout: float) -> int | None:
        if self._status is None:
            self._status = self._supervisor.call("wait", self._identity, timeout, timeout=timeout)
        return self._status

    def signal(self, number: signal.Signals) -> None:
        if self._status is None:
            self._supervisor.call("signal", self._identity, int(number))

    def kill_tree(self) -> None:
        self._supervisor.call("kill_tree", self._identity, self._cwd)
