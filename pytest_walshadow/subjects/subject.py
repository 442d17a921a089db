"""The implementation under test: started, greeted, asked, and restarted when it misbehaves."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.subjects.channels import Channel, InProcess, Misbehaviour, Process
from pytest_walshadow.subjects.display import block, shown
from pytest_walshadow.subjects.findings import Symptom
from pytest_walshadow.subjects.protocol import PROTOCOL, ROLES, Unsupported

DEFAULT_TIMEOUT = 10.0

_PYTHON_OBJECT = re.compile(r"[\w.]+:[\w.]+")
_START_ALLOWANCE = 2
# Once it has hung, a subject gets only this multiple of its slowest answer, and at least this long.
_SLOWEST_ALLOWANCE = 20
_LEAST_TIMEOUT = 1.0


class SubjectError(WalshadowError):
    """The subject starts, but does not speak the protocol."""


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not re.search("[\ud800-\udc7f\udd00-\udfff]", value)


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_table(value: object) -> bool:
    return isinstance(value, dict) and _is_list_of_text([*value, *value.values()])


class _Shape(NamedTuple):
    example: str
    fits: Callable[[Mapping[str, Any]], bool]


_CONF = _Shape('{"conf": "text"}', lambda reply: _is_text(reply.get("conf")))
_SHAPES = {
    "hello": _Shape(
        '{"name": "my-tool", "roles": ["write"]}',
        lambda reply: _is_text(reply.get("name", "")) and _is_list_of_text(reply.get("roles")),
    ),
    "write": _CONF,
    "read": _Shape('{"settings": {"name": "text"}}', lambda r: _is_table(r.get("settings"))),
    "check": _Shape(
        '{"ok": true} or {"ok": true, "setting": "text"}',
        lambda r: r.get("ok") is True and (r.get("setting") is None or _is_text(r["setting"])),
    ),
    "edit": _Shape('{"ok": true}', lambda reply: reply.get("ok") is True),
    "materialize": _CONF,
}


class Subject:
    """Raises SetupError or SubjectError unless it answers `hello`. Close it when done."""

    def __init__(self, open_channel: Callable[[], Channel], label: str, timeout: float) -> None:
        self._open_channel = open_channel
        self._timeout = timeout
        self._channel: Channel | None = None
        self._slowest = 0.0
        self._has_hung = False
        hello = self._first_greeting(label)
        self.name: str = hello.get("name") or label
        self.roles = tuple(role for role in ROLES if role in hello["roles"])
        if not self.roles:
            self.close()
            known = ", ".join(ROLES)
            raise SubjectError(f"the subject {shown(label)} declares none of the roles {known}")

    @classmethod
    def start(cls, spec: str | None, timeout: float = DEFAULT_TIMEOUT) -> "Subject":
        """`spec` is a command, `module:object`, or None for the built-in implementation."""
        if spec is not None:
            return cls(partial(Process, _command(spec), os.getcwd()), spec, timeout)
        from pytest_walshadow.subjects.builtin import Builtin

        return cls.in_process(Builtin())

    @classmethod
    def in_process(cls, tool: object) -> "Subject":
        return cls(partial(InProcess, tool), type(tool).__name__, DEFAULT_TIMEOUT)

    def ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """A refusal or an answer of the right shape. Raises Unsupported or Misbehaviour."""
        if self._channel is None:
            self._greet()
        started = time.monotonic()
        reply = self._exchange(request, self._patience())
        self._slowest = max(self._slowest, time.monotonic() - started)
        if "unsupported" in reply:
            raise Unsupported(reply["unsupported"])
        return reply

    def close(self, *, politely: bool = True) -> None:
        """End its process. A later request starts a new one."""
        channel, self._channel = self._channel, None
        if channel:
            channel.close(politely=politely)

    def _patience(self) -> float:
        if not self._has_hung:
            return self._timeout
        return min(self._timeout, max(_LEAST_TIMEOUT, round(_SLOWEST_ALLOWANCE * self._slowest, 1)))

    def _first_greeting(self, label: str) -> dict[str, Any]:
        try:
            return self._greet()
        except Misbehaviour as error:
            fault = error.fault
            has_crashed = fault.symptom is Symptom.CRASH
            failure = "crashed at its start" if has_crashed else "did not answer hello"
            message = f"the subject {shown(label)} {failure}: it {shown(fault.subject)}"
            if fault.stderr:
                message += "\nThe end of its stderr:\n" + "\n".join(block(fault.stderr, "  "))
            raise (SetupError if has_crashed else SubjectError)(message) from None

    def _greet(self) -> dict[str, Any]:
        try:
            self._channel = self._open_channel()
        except OSError as error:
            raise SetupError(
                f"cannot start the subject: {shown(str(error.filename))}: {error.strerror}; "
                "give a command that runs in this folder, or module:object"
            ) from None
        hello = {"op": "hello", "protocol": PROTOCOL}
        return self._exchange(hello, self._timeout * _START_ALLOWANCE)

    def _exchange(self, request: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        assert self._channel
        try:
            line = self._channel.exchange(json.dumps(request).encode(), timeout)
            if (reply := _well_formed(request["op"], line)) is None:
                said = line[:1000].decode(errors="surrogateescape") or "an empty line"
                what = f"replied {said} where JSON like {_SHAPES[request['op']].example} was due"
                raise Misbehaviour(Symptom.BAD_REPLY, what, self._channel.stderr_tail())
        except BaseException as error:  # Ctrl-C too: the reply would answer the wrong request
            if isinstance(error, Misbehaviour):
                self._has_hung |= error.fault.symptom in (Symptom.HANG, Symptom.FLOOD)
            self.close(politely=False)
            raise
        return reply


def _well_formed(op: str, line: bytes) -> dict[str, Any] | None:
    try:
        reply = json.loads(line.decode())
    except (ValueError, RecursionError):
        return None
    if not isinstance(reply, dict):
        return None
    for verdict in ("unsupported", "refused") if op != "hello" else ():
        if reply.get(verdict) not in (None, False):
            return {verdict: str(reply[verdict])}
        reply.pop(verdict, None)
    if op in ("check", "edit") and reply.get("ok") is False:
        return {"refused": "ok is false"}
    return reply if _SHAPES[op].fits(reply) else None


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
