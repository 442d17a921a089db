"""Carry one line to a subject and one line back, whatever the subject does meanwhile."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import time
import traceback
from collections.abc import Sequence
from typing import Protocol

import psutil

from pytest_walshadow.subjects.findings import Fault, Symptom
from pytest_walshadow.subjects.serving import answer

_CHUNK = 1 << 16
_LONGEST_REPLY = 16 << 20
_STDERR_FLOOD = 1 << 20
_STDERR_KEPT = 1 << 14
_TAIL_LINES = 12
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0
# Its input ends when this process does, even by SIGKILL.
_GUARD = 'read -r _; kill -s KILL -- "-$0" 2>/dev/null'


class Misbehaviour(Exception):
    """The subject gave no usable answer."""

    def __init__(self, symptom: Symptom, what: str, stderr: str = "") -> None:
        super().__init__(what)
        self.fault = Fault(symptom, what, stderr=stderr)


class Channel(Protocol):
    def exchange(self, request: bytes, timeout: float) -> bytes:
        """The reply's line. Raises Misbehaviour."""

    def stderr_tail(self) -> str: ...

    def close(self, *, politely: bool) -> None: ...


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
            raise Misbehaviour(Symptom.CRASH, what, _tail(traceback.format_exc())) from None

    def stderr_tail(self) -> str:
        return ""

    def close(self, *, politely: bool) -> None:
        pass


class Process:
    """A program in a process group of its own, which ends when this is closed or dies."""

    def __init__(self, command: Sequence[str], folder: str) -> None:
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._process = process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            start_new_session=True,
        )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(process.pid)],
            stdin=pipe,
            stdout=nowhere,
            stderr=nowhere,
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._in, self._out, self._err = process.stdin, process.stdout, process.stderr
        for stream in (self._in, self._out, self._err):
            os.set_blocking(stream.fileno(), False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._out, selectors.EVENT_READ)
        self._selector.register(self._err, selectors.EVENT_READ)
        self._output = bytearray()
        self._stderr = b""
        self._stderr_size = 0

    def exchange(self, request: bytes, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        self._stderr_size = 0
        self._receive(0)
        self._require_silence()
        unsent = self._send(memoryview(request + b"\n"))
        while b"\n" not in self._output[-_CHUNK:]:
            if len(self._output) > _LONGEST_REPLY:
                what = f"wrote over {_LONGEST_REPLY >> 20} MB to stdout without ending the line"
                raise self._misbehaviour(Symptom.FLOOD, what)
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
        descendants = []  # some may have left the group, as under `timeout` or `setsid`
        try:
            if self._process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    descendants = psutil.Process(self._process.pid).children(recursive=True)
            self._in.close()
            if politely:  # a coverage tool, say, writes its results at exit
                self._await_exit()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            for descendant in descendants:
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
            with self._guard, self._process, self._selector:
                self._guard.kill()

    def _send(self, data: memoryview) -> memoryview:
        try:
            return data[os.write(self._in.fileno(), data) :] if data else data
        except BlockingIOError:
            return data
        except BrokenPipeError:
            return data[:0]  # how it ended shows on the other streams

    def _receive(self, wait: float) -> bool:
        """Take in what has arrived. False once no reply can come."""
        has_exited = self._process.poll() is not None  # a child of its may still hold the pipes
        ready = {key.fileobj for key, _ in self._selector.select(wait)}
        if self._err in ready and self._read_stderr() == b"":
            self._selector.unregister(self._err)
        if self._out not in ready:
            return not has_exited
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
            raise self._misbehaviour(Symptom.FLOOD, f"kept writing to stdout: {start}")
        what = f"wrote more to stdout than one line a request: {start}"
        raise self._misbehaviour(Symptom.BAD_REPLY, what)

    def _await_exit(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(_GRACE_SECONDS)
        return None

    def _ended(self) -> Misbehaviour:
        status = self._await_exit()
        if status is None:
            what = "closed its stdout"
        elif status < 0:
            what = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            what = f"exited with status {status}"
        return self._misbehaviour(Symptom.CRASH, f"{what} instead of answering")

    def _overdue(self, timeout: float) -> Misbehaviour:
        if self._stderr_size > _STDERR_FLOOD:
            what = f"flooded stderr and timed out: no answer within {timeout:g} s"
            return self._misbehaviour(Symptom.FLOOD, what)
        hint = "its line never ended" if self._output else "is stdout flushed after each line?"
        what = f"timed out: no answer within {timeout:g} s ({hint})"
        return self._misbehaviour(Symptom.HANG, what)

    def _misbehaviour(self, symptom: Symptom, what: str) -> Misbehaviour:
        return Misbehaviour(symptom, what, self.stderr_tail())
