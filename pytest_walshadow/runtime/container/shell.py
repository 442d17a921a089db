"""A conversation with the shell that is a container's main program.

A call costs a fraction of a millisecond, where `docker exec` costs a tenth of a second. And the
end of this stream is the end of the container, however this process ends.
"""

import contextlib
import os
import re
import shlex
import socket
import ssl
import struct
import threading
import weakref
from collections.abc import Iterator
from os import urandom
from typing import NamedTuple

from pytest_walshadow.errors import ServerError, SetupError, WaitTimeout
from pytest_walshadow.runtime.waits import now

_FRAME_HEADER = struct.Struct(">B3xI")  # the engine's: a stream's number, then a length
_STDERR = 2
_ENDED = re.compile(rb"ended ([0-9]+) ([0-9]+)")
_REPLY_TIMEOUT = 60.0
_RECEIVE_BYTES = 256 * 1024
_PRINTF_BYTES = 16 * 1024  # escaped, it still fits one argument of a printf that is not built in
_NEEDS_ESCAPE = re.compile(rb"[^\n -~]|['%\\-]")

_open_shells: "weakref.WeakSet[Shell]" = weakref.WeakSet()


class ContainerLost(ServerError):
    """The container ended while in use."""


class ShellReply(NamedTuple):
    status: int
    output: bytes
    """Both streams."""


def command(*words: object) -> str:
    """A command line in which every word is only text."""
    line = shlex.join(map(str, words))
    if "\0" in line:
        raise ValueError("embedded null byte")
    return line


def printing(content: bytes) -> str:
    """A command that prints any bytes."""
    parts = (content[at : at + _PRINTF_BYTES] for at in range(0, len(content), _PRINTF_BYTES))
    escaped = (_NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], part) for part in parts)
    steps = " &&\n".join(f"printf '{part.decode()}'" for part in escaped)
    return f"{{ {steps or 'true'}; }}"


class Shell:
    def __init__(self, connection: socket.socket, name: str) -> None:
        self._connection = connection
        self._name = name
        self._lock = threading.Lock()
        self._frames = bytearray()
        self._replies = bytearray()
        self._notices = b""
        self._is_in_request = False
        self.is_inherited = False
        self._statuses: dict[int, int] = {}
        _open_shells.add(self)

    def ask(self, script: str) -> ShellReply:
        """Run a script that does not wait for anything."""
        mark = urandom(16).hex()
        request = f"{{\n{script}\n}} </dev/null 2>&1; printf '%03d{mark}' $?\n"
        with self._turn():
            if self._is_in_request:  # a caller was interrupted: skip what is left of its reply
                self._exchange(f"printf {mark}\n", mark.encode())
            self._is_in_request = True
            output = self._exchange(request, mark.encode())
            self._is_in_request = False
        return ShellReply(int(output[-3:]), output[:-3])

    def status_of(self, job: int) -> int | None:
        """A job's exit status, if its end has been announced. This asks the shell nothing."""
        with self._turn(), contextlib.suppress(BlockingIOError, ssl.SSLWantReadError):
            while job not in self._statuses:
                self._receive(timeout=0)
        return self._statuses.get(job)

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if self.is_inherited:
            raise SetupError(
                "a forked process can reach a server in a container only through dsn, connect, "
                "sql and show; do the rest in the test's own process, or use a thread"
            )
        with self._lock:
            try:
                yield
            except TimeoutError:
                self.close()
                raise WaitTimeout(
                    f"waited {_REPLY_TIMEOUT:g} s for the container {self._name}; is it paused?"
                ) from None
            except OSError:
                self.close()
                raise ContainerLost(
                    f"the container {self._name} has ended: was it removed, or out of memory? "
                    "The next server gets a new one"
                ) from None

    def _exchange(self, request: str, mark: bytes) -> bytes:
        """What the shell prints before the mark."""
        deadline = now() + _REPLY_TIMEOUT
        try:
            self._connection.settimeout(_REPLY_TIMEOUT)
            self._connection.sendall(os.fsencode(request))
        except BaseException:
            if len(request) > _PRINTF_BYTES:  # half of it may be sent, and nothing can follow that
                self.close()
            raise
        searched = 0
        while (end := self._replies.find(mark, searched)) < 0:
            searched = max(len(self._replies) - len(mark), 0)
            self._receive(timeout=max(deadline - now(), 0.001))
        found = bytes(self._replies[:end])
        del self._replies[: end + len(mark)]
        return found

    def _receive(self, timeout: float) -> None:
        self._connection.settimeout(timeout)
        if not (received := self._connection.recv(_RECEIVE_BYTES)):
            raise ConnectionResetError
        self._frames += received
        while len(self._frames) >= _FRAME_HEADER.size:
            stream, size = _FRAME_HEADER.unpack_from(self._frames)
            if len(self._frames) < (end := _FRAME_HEADER.size + size):
                break
            payload = bytes(self._frames[_FRAME_HEADER.size : end])
            del self._frames[:end]
            if stream == _STDERR:
                lines, _, self._notices = (self._notices + payload).rpartition(b"\n")
                self._statuses |= {int(job): int(status) for job, status in _ENDED.findall(lines)}
            else:
                self._replies += payload


def _release_in_child() -> None:
    """A fork that held the stream open would keep the container alive."""
    for shell in _open_shells:
        shell.is_inherited = True
        shell.close()


os.register_at_fork(after_in_child=_release_in_child)
