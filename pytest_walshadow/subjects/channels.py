"""Carry one line to a subject and one line back, whatever the subject does meanwhile."""

import contextlib
import io
import json
import os
import selectors
import signal
import time
import traceback
from collections.abc import Sequence

from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.subjects.protocol import ProtocolError
from pytest_walshadow.subjects.serving import RAISED, answer

_CHUNK = 1 << 16
_MAX_REPLY_BYTES = 16 << 20
_STDERR_FLOOD = 1 << 20
_STDERR_KEPT = 1 << 14
_TAIL_LINES = 12
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0


def _tail(text: str) -> str:
    return "\n".join(text.rstrip().split("\n")[-_TAIL_LINES:])


class InProcess:
    """For an object that is trusted not to hang or exit."""

    def __init__(self, tool: object) -> None:
        self._tool = tool

    def exchange(self, request: bytes, timeout: float) -> bytes:
        try:
            return json.dumps(answer(self._tool, json.loads(request))).encode()
        except Exception as error:
            what = f"raised {type(error).__name__}"
            raise ProtocolError("crash", what, _tail(traceback.format_exc())) from None

    def stderr_tail(self) -> str:
        return ""


class ChildProcess:
    """A program under the supervisor, which ends whatever the program detaches."""

    def __init__(self, supervisor: Supervisor, command: Sequence[str], directory: str) -> None:
        (its_in, our_in), (our_out, its_out), (our_err, its_err) = (os.pipe() for _ in range(3))
        with contextlib.ExitStack() as streams:
            self._in = streams.enter_context(io.FileIO(our_in, "w"))
            self._out = streams.enter_context(io.FileIO(our_out))
            self._err = streams.enter_context(io.FileIO(our_err))
            try:
                stdio = (its_in, its_out, its_err)
                self._process = supervisor.start(command, stdio=stdio, cwd=directory)
            finally:
                for descriptor in stdio:
                    os.close(descriptor)
            self._selector = streams.enter_context(selectors.DefaultSelector())
            self._streams = streams.pop_all()
        for stream in (self._in, self._out, self._err):
            os.set_blocking(stream.fileno(), False)
        self._selector.register(self._out, selectors.EVENT_READ)
        self._selector.register(self._err, selectors.EVENT_READ)
        self._output = bytearray()
        self._stderr = b""
        self._stderr_size = 0

    def exchange(self, request: bytes, timeout: float) -> bytes:
        """The reply's line. Raises ProtocolError."""
        deadline = time.monotonic() + timeout
        self._stderr_size = 0
        self._receive(0)
        self._require_silence()
        unsent = self._send(memoryview(request + b"\n"))
        while b"\n" not in self._output[-_CHUNK:]:
            if len(self._output) > _MAX_REPLY_BYTES:
                what = f"wrote over {_MAX_REPLY_BYTES >> 20} MB to stdout without ending the line"
                raise ProtocolError("flood", what, self.stderr_tail())
            if time.monotonic() > deadline:
                raise self._overdue(timeout)
            if not self._receive(0.001 if unsent else _POLL_SECONDS):
                raise self._ended()
            unsent = self._send(unsent)
        line, _, self._output = self._output.partition(b"\n")
        self._require_silence(bytes(line) + b"\n")
        return bytes(line)

    def stderr_tail(self) -> str:
        self._read_stderr()
        return _tail(self._stderr.decode(errors="surrogateescape"))

    def close(self, *, politely: bool) -> None:
        with self._streams:
            try:
                self._in.close()
                if politely:  # a coverage tool, say, writes its results at exit
                    self._process.wait(_GRACE_SECONDS)
            finally:
                self._process.kill_tree()

    def _send(self, data: memoryview) -> memoryview:
        try:
            return data[os.write(self._in.fileno(), data) :] if data else data
        except BlockingIOError:
            return data
        except BrokenPipeError:
            return data[:0]  # how it ended shows on the other streams

    def _receive(self, wait: float) -> bool:
        """Take in what has arrived. False once no reply can come."""
        ready = {key.fileobj for key, _ in self._selector.select(wait)}
        if self._err in ready and self._read_stderr() == b"":
            self._selector.unregister(self._err)
        if self._out not in ready:
            # After its exit a child may still hold the pipes, or a last reply be on its way.
            has_exited = wait > 0 and self._process.poll() is not None
            return not has_exited or self._out in {k.fileobj for k, _ in self._selector.select(0)}
        data = self._out.read(_CHUNK)
        self._output += data or b""
        return data != b""

    def _read_stderr(self) -> bytes | None:
        data: bytes | None = self._err.read(_CHUNK)
        if data:
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
            self._stderr_size += len(data)
        return data

    def _require_silence(self, reply: bytes = b"") -> None:
        """An extra line would be taken for the next reply, and every verdict after it be wrong."""
        if not self._output.strip():
            self._output.clear()
            return
        start = (reply + self._output)[:120].decode(errors="surrogateescape")
        deadline = time.monotonic() + _GRACE_SECONDS / 4
        while len(self._output) < 4 * _CHUNK and time.monotonic() < deadline:
            self._receive(_POLL_SECONDS / 5)
        if len(self._output) >= _CHUNK // 4:
            raise ProtocolError("flood", f"kept writing to stdout: {start}", self.stderr_tail())
        what = f"wrote more to stdout than one line a request: {start}"
        raise ProtocolError("bad-reply", what, self.stderr_tail())

    def _ended(self) -> ProtocolError:
        status = self._process.wait(_GRACE_SECONDS)
        if status is None:
            what = "closed its stdout"
        elif status < 0:
            what = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            what = f"exited with status {status}"
        return ProtocolError("crash", f"{what} instead of answering", self.stderr_tail())

    def _overdue(self, timeout: float) -> ProtocolError:
        if self._stderr_size > _STDERR_FLOOD:
            what = f"flooded stderr and timed out: no answer within {timeout:g} s"
            return ProtocolError("flood", what, self.stderr_tail())
        hint = "its line never ended" if self._output else "is stdout flushed after each line?"
        what = f"timed out: no answer within {timeout:g} s ({hint})"
        return ProtocolError("hang", what, self.stderr_tail())


class Raised(ProtocolError):
    """A Python subject has raised an exception, and its process can go on."""


class PythonProcess(ChildProcess):
    """It runs `serving`."""

    def exchange(self, request: bytes, timeout: float) -> bytes:
        line = super().exchange(request, timeout)
        if line.startswith(RAISED.encode()):
            raise Raised("crash", json.loads(line[len(RAISED) :]), self.stderr_tail())
        return line
