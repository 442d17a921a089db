"""The client of an implementation under test, which it starts, greets, asks and restarts."""

import contextlib
import datetime
import json
import os
import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.output import shown
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.settings import Layout
from pytest_walshadow.subjects import replies
from pytest_walshadow.subjects.builtin import Builtin
from pytest_walshadow.subjects.channels import ChildProcess, InProcess, PythonProcess, Raised
from pytest_walshadow.subjects.protocol import (
    PROTOCOL,
    ROLES,
    ProtocolError,
    Refused,
    SubjectBroken,
    SubjectError,
    Unsupported,
)

Channel = ChildProcess | InProcess

DEFAULT_TIMEOUT = 10.0

_PYTHON_OBJECT = re.compile(r"[\w.]+:[\w.]+")
_HELLO_TIMEOUT_FACTOR = 2
# What it has done before, it gets this multiple of the time to do again, and some seconds at least.
_REPEAT_FACTOR, _MIN_REPEAT_SECONDS = 20, 2.0
_RECOVERY_ATTEMPTS = 2
# Once a new process has repeated an exception, a restart would show nothing more, and is slow.
_RESTARTS_PER_EXCEPTION = 2
_MAX_HANGS_BEFORE_AN_ANSWER = 3


@contextlib.contextmanager
def open_subject(spec: object = None, *, timeout: float = DEFAULT_TIMEOUT) -> Iterator["Subject"]:
    """A client for a command, for `module:object`, or with None for the built-in implementation.

    Whatever the subject has started ends with the block. `timeout` is the seconds for each answer.
    Any other `spec` is taken for a Python subject, and called in this process with no time limit.
    """
    if spec is None or isinstance(spec, str):
        subject = Subject.start(spec, timeout)
    else:
        subject = Subject.in_process(spec() if isinstance(spec, type) else spec)
    with contextlib.closing(subject):
        yield subject


class _Answered(NamedTuple):
    """A request that was answered. Asked again, it tells a bad input from a broken subject."""

    request: Mapping[str, Any]
    file: bytes | None
    """What its `path` held then."""
    was_accepted: bool


class Subject:
    """The type of `open_subject` and of the `conf_subject` fixture. `version` is the major.

    Each role's method raises `Refused` or `Unsupported` if the subject says so. It raises
    `ProtocolError` if the subject crashes, hangs or babbles, and the next call goes on.
    If a new process is no better, that call and every later one raises `SubjectBroken`.
    """

    def __init__(
        self, open_channel: Callable[[Supervisor], Channel], label: str, timeout: float
    ) -> None:
        self._supervisor = Supervisor()  # it starts with the first program, if there is one
        self._open_channel = open_channel
        self._channel: Channel | None = None
        self._answered: _Answered | None = None
        self._hangs = 0
        self._exceptions = Counter[str]()
        self.why_broken: str | None = None
        """The cause, once it has broken down."""
        self.timeout = timeout
        self.slowest = 0.0
        """The seconds that its slowest answer took."""
        started = time.monotonic()
        try:
            hello = self._first_greeting(label)
        except BaseException:
            self.close()
            raise
        self._greeting_seconds = time.monotonic() - started
        self._is_process = isinstance(self._channel, ChildProcess)
        self.name: str = hello.get("name") or label
        self.roles = tuple(role for role in ROLES if role in hello["roles"])
        """Those that it declares. Any other is `Unsupported`."""
        self.rules: Mapping[str, Any] = hello.get("rules") or {}
        """What a materializer declares in place of the specification's rules."""

    def __repr__(self) -> str:
        return f"<Subject {self.name}: {', '.join(self.roles)}>"

    @classmethod
    def start(cls, spec: str | None, timeout: float = DEFAULT_TIMEOUT) -> "Subject":
        if spec is None:
            return cls.in_process(Builtin())
        kind = PythonProcess if _PYTHON_OBJECT.fullmatch(spec) else ChildProcess
        return cls(partial(kind, command=_command(spec), directory=os.getcwd()), spec, timeout)

    @classmethod
    def in_process(cls, tool: object) -> "Subject":
        return cls(lambda _: InProcess(tool), type(tool).__name__, DEFAULT_TIMEOUT)

    def write(self, settings: Mapping[str, str], *, version: int) -> str:
        """Its conf text for `settings`."""
        return str(self._call("write", version, settings=settings)["conf"])

    def read(self, path: str | os.PathLike[str], *, version: int) -> dict[str, str]:
        """The text that it finds for each name in a postgresql.conf and its includes."""
        return dict(self._call("read", version, path=os.path.abspath(path))["settings"])

    def check(self, name: str, value: str, *, version: int) -> str | None:
        """If it accepts the value: what it expects in pg_settings.setting, or None."""
        setting: str | None = self._call("check", version, name=name, value=value).get("setting")
        return setting

    def edit(
        self,
        path: str | os.PathLike[str],
        *,
        set: Mapping[str, str] | None = None,
        unset: Sequence[str] = (),
        version: int,
    ) -> None:
        """Have it change a postgresql.conf in place."""
        self._call("edit", version, path=os.path.abspath(path), set=set or {}, unset=unset)

    def materialize(
        self,
        shadow: Mapping[str, Any],
        layout: Layout | Mapping[str, Any] | None = None,
        *,
        version: int,
    ) -> str:
        """Its conf text for a [shadow] table and a `Layout`, which may be given as its JSON."""
        whole = (layout if isinstance(layout, Layout) else Layout.from_json(layout or {})).to_json()
        return str(self._call("materialize", version, shadow=shadow, layout=whole)["conf"])

    def _call(self, role: str, version: int, **fields: object) -> dict[str, Any]:
        __tracebackhide__ = True
        if role not in self.roles:
            raise Unsupported(f"{self.name} does not declare the role {role}")
        try:
            reply = self.ask({"op": role, "version": version, **fields})
        except ProtocolError as error:
            message = f"the subject {shown(self.name)} gave no answer: {_told(error)}"
            raise ProtocolError(error.kind, message, error.stderr) from None
        if "refused" in reply:
            raise Refused(reply["refused"])
        return reply

    def ask(self, request: Mapping[str, Any], timeout: float | None = None) -> dict[str, Any]:
        """Send a request of the protocol. Unlike the roles' methods, this returns a refusal."""
        __tracebackhide__ = True
        if not self.why_broken:
            try:
                return self._ask(request, timeout or self.timeout)
            except ProtocolError as error:
                if self._is_process and self._channel is None:
                    self.why_broken = self._breakdown(request, error)
                if not self.why_broken:
                    raise
        # From one place, or Hypothesis would take the first and the later ones for two failures.
        raise SubjectBroken(f"the subject {shown(self.name)} has broken down: {self.why_broken}")

    def close(self) -> None:
        """End its process and all that it has started."""
        with self._supervisor:
            self.stop()

    def stop(self, *, politely: bool = True) -> None:
        """End its process. A later request starts a new one."""
        channel, self._channel = self._channel, None
        if isinstance(channel, ChildProcess):
            channel.close(politely=politely)

    def _ask(self, request: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        if self._channel is None:
            self._greet(self.timeout * _HELLO_TIMEOUT_FACTOR)
        last = self._answered_like(request)
        is_worth_keeping = self._is_process and not (last and last.was_accepted)
        file = _lone_file(request["path"]) if is_worth_keeping and "path" in request else None
        started = time.monotonic()
        reply = self._exchange(request, timeout)
        self.slowest = max(self.slowest, time.monotonic() - started)
        self._hangs = 0
        if is_worth_keeping and ("path" not in request or file is not None):
            was_accepted = "refused" not in reply and "unsupported" not in reply
            self._answered = _Answered(json.loads(_line(request)), file, was_accepted)
        if "unsupported" in reply:
            raise Unsupported(reply["unsupported"])
        return reply

    def _answered_like(self, request: Mapping[str, Any]) -> _Answered | None:
        """The request that is kept, if it is of the same role and major."""
        last = self._answered
        is_like = last and all(last.request.get(k) == request.get(k) for k in ("op", "version"))
        return last if is_like else None

    def _breakdown(self, request: Mapping[str, Any], error: ProtocolError) -> str | None:
        """Why the subject is of no more use, unless the fault lies with this input."""
        self._hangs += error.kind == "hang"
        if self._hangs >= _MAX_HANGS_BEFORE_AN_ANSWER and not self._answered_like(request):
            return (
                f"it has hung on its first {self._hangs} {request['op']} requests: {_told(error)}"
            )
        for _ in range(_RECOVERY_ATTEMPTS):
            self.stop(politely=False)
            if not (relapse := self._restart()):
                return None
        return f"{_told(error)}\n{relapse}"

    def _restart(self) -> str | None:
        """What goes wrong when a new process is asked what an earlier one has answered."""

        def limit(seconds: float, most: float) -> float:
            return min(most, max(_MIN_REPEAT_SECONDS, round(_REPEAT_FACTOR * seconds, 1)))

        try:
            self._greet(limit(self._greeting_seconds, self.timeout * _HELLO_TIMEOUT_FACTOR))
        except ProtocolError as error:
            return f"Started again and greeted, {_told(error)}"
        except SetupError as error:
            return f"Then: {error}"
        if self._answered:
            request, file, _ = self._answered
            if file is not None:
                path = self._supervisor.directory / "answered" / Path(request["path"]).name
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(file)
                request = {**request, "path": str(path)}
            try:
                self._exchange(request, limit(self.slowest, self.timeout))
            except ProtocolError as error:
                return f"Started again and asked what it had answered before, {_told(error)}"
        return None

    def _first_greeting(self, label: str) -> dict[str, Any]:
        try:
            hello = self._greet(self.timeout * _HELLO_TIMEOUT_FACTOR)
        except ProtocolError as error:
            has_crashed = error.kind == "crash"
            failure = "crashed at its start" if has_crashed else "did not answer hello"
            message = f"the subject {shown(label)} {failure}: {_told(error)}"
            raise (SetupError if has_crashed else SubjectError)(message) from None
        if problem := replies.declaration_problem(hello):
            raise SubjectError(f"the subject {shown(label)} {problem}")
        return hello

    def _greet(self, timeout: float) -> dict[str, Any]:
        try:
            self._channel = self._open_channel(self._supervisor)
        except OSError as error:
            raise SetupError(
                f"cannot start the subject: {shown(str(error.filename))}: {error.strerror}; "
                'give a command such as "python tool.py" or ./tool, or module:object'
            ) from None
        return self._exchange({"op": "hello", "protocol": PROTOCOL}, timeout)

    def _exchange(self, request: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        assert self._channel
        sent = _line(request)
        try:
            line = self._channel.exchange(sent, timeout)
            if (reply := replies.well_formed(request["op"], line)) is None:
                what = replies.complaint(request["op"], line)
                raise ProtocolError("bad-reply", what, self._channel.stderr_tail())
        except Raised as error:
            self._exceptions[str(error)] += 1
            is_known = self._exceptions[str(error)] > _RESTARTS_PER_EXCEPTION
            if not is_known or request["op"] == "hello":
                self.stop(politely=False)
            raise
        except BaseException:  # Ctrl-C too: a late reply would be taken for the next request's
            self.stop(politely=False)
            raise
        return reply


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date | datetime.time):
        raise Unsupported("the protocol is JSON, which has no dates or times")
    raise SetupError(f"cannot send {value!r} to a subject: give a string, a number or a Boolean")


_ENCODER = json.JSONEncoder(default=_plain)


def _line(request: Mapping[str, Any]) -> bytes:
    return _ENCODER.encode(request).encode()


def _lone_file(path: str) -> bytes | None:
    """The file's bytes, if a copy of them elsewhere would mean the same."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and b"include" not in (data := Path(path).read_bytes()).lower():
            return data
    return None


def _told(error: ProtocolError) -> str:
    told = f"it {shown(str(error))}"
    if not error.stderr:
        return told
    lines = (shown(line)[:400] for line in mask_passwords(error.stderr).split("\n"))
    return "\n  ".join([f"{told}\nThe end of its stderr:", *lines])


def _command(spec: str) -> list[str]:
    if _PYTHON_OBJECT.fullmatch(spec):
        return [sys.executable, "-m", f"{__package__}.serving", spec, *sys.path]
    try:
        words = shlex.split(spec)
    except ValueError as error:
        raise SetupError(f"cannot split the subject {shown(spec)} into words: {error}") from None
    if not words:
        raise SetupError("the subject is empty; give a command, or module:object")
    return words
