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
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.output import shown
from pytest_walshadow.runtime.supervisor import Supervisor
from pytest_walshadow.subjects.builtin import Builtin
from pytest_walshadow.subjects.channels import Channel, ChildProcess, InProcess
from pytest_walshadow.subjects.protocol import PROTOCOL, ROLES, ProtocolError, Unsupported

DEFAULT_TIMEOUT = 10.0

_PYTHON_OBJECT = re.compile(r"[\w.]+:[\w.]+")
_HELLO_TIMEOUT_FACTOR = 2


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
    fits: Callable[[Any], bool]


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
_RULES = {
    "defaults": _Shape(
        '{"shared_buffers": "256MB"}',
        lambda rule: (
            isinstance(rule, dict)
            and all(isinstance(value, str | int | float) for value in rule.values())
        ),
    ),
    "owned": _Shape('["fsync", "primary_*"]', _is_list_of_text),
    "validates": _Shape('["shared_buffers"]', _is_list_of_text),
}


class Subject:
    """Raises SetupError or SubjectError unless it answers `hello`. Close it when done."""

    def __init__(
        self, open_channel: Callable[[Supervisor], Channel], label: str, timeout: float
    ) -> None:
        self._supervisor = Supervisor()  # it starts with the first program, if there is one
        self._open_channel = open_channel
        self._channel: Channel | None = None
        self.timeout = timeout
        self.slowest = 0.0
        """The seconds that its slowest answer took."""
        try:
            hello = self._first_greeting(label)
        except BaseException:
            self.close()
            raise
        self.name: str = hello.get("name") or label
        self.roles = tuple(role for role in ROLES if role in hello["roles"])
        self.rules: Mapping[str, Any] = hello.get("rules") or {}
        """What a materializer declares in place of the specification's rules."""
        if problem := self._declaration_problem():
            self.close()
            raise SubjectError(f"the subject {shown(label)} {problem}")

    @classmethod
    def start(cls, spec: str | None, timeout: float = DEFAULT_TIMEOUT) -> "Subject":
        """`spec` is a command, `module:object`, or None for the built-in implementation."""
        if spec is None:
            return cls.in_process(Builtin())
        return cls(
            partial(ChildProcess, command=_command(spec), directory=os.getcwd()), spec, timeout
        )

    @classmethod
    def in_process(cls, tool: object) -> "Subject":
        return cls(lambda _: InProcess(tool), type(tool).__name__, DEFAULT_TIMEOUT)

    def ask(self, request: Mapping[str, Any], timeout: float | None = None) -> dict[str, Any]:
        """A refusal or an answer of the right shape. Raises Unsupported or ProtocolError."""
        if self._channel is None:
            self._greet()
        started = time.monotonic()
        reply = self._exchange(request, timeout or self.timeout)
        self.slowest = max(self.slowest, time.monotonic() - started)
        if "unsupported" in reply:
            raise Unsupported(reply["unsupported"])
        return reply

    def close(self) -> None:
        """End its process and all that it has started."""
        with self._supervisor:
            self.stop()

    def stop(self, *, politely: bool = True) -> None:
        """End its process. A later request starts a new one."""
        channel, self._channel = self._channel, None
        if channel:
            channel.close(politely=politely)

    def _declaration_problem(self) -> str | None:
        if not self.roles:
            return f"declares none of the roles {', '.join(ROLES)}"
        if not isinstance(self.rules, dict):
            return 'declares "rules" that are not a JSON object'
        for key, value in self.rules.items():
            if key not in _RULES:
                return f'declares the rule "{shown(key)}"; the rules are {", ".join(_RULES)}'
            if not _RULES[key].fits(value):
                return f'declares "{key}" in "rules", which must be like {_RULES[key].example}'
        return None

    def _first_greeting(self, label: str) -> dict[str, Any]:
        try:
            return self._greet()
        except ProtocolError as error:
            has_crashed = error.kind == "crash"
            failure = "crashed at its start" if has_crashed else "did not answer hello"
            message = f"the subject {shown(label)} {failure}: it {shown(str(error))}"
            if error.stderr:
                lines = (shown(line)[:400] for line in mask_passwords(error.stderr).split("\n"))
                message += "\n  ".join(["\nThe end of its stderr:", *lines])
            raise (SetupError if has_crashed else SubjectError)(message) from None

    def _greet(self) -> dict[str, Any]:
        try:
            self._channel = self._open_channel(self._supervisor)
        except OSError as error:
            raise SetupError(
                f"cannot start the subject: {shown(str(error.filename))}: {error.strerror}; "
                "give a command that runs in this directory, or module:object"
            ) from None
        hello = {"op": "hello", "protocol": PROTOCOL}
        return self._exchange(hello, self.timeout * _HELLO_TIMEOUT_FACTOR)

    def _exchange(self, request: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        assert self._channel
        try:
            line = self._channel.exchange(json.dumps(request).encode(), timeout)
            if (reply := _well_formed(request["op"], line)) is None:
                said = line[:1000].decode(errors="surrogateescape") or "an empty line"
                what = f"replied {said} where JSON like {_SHAPES[request['op']].example} was due"
                raise ProtocolError("bad-reply", what, self._channel.stderr_tail())
        except BaseException:  # Ctrl-C too: a late reply would be taken for the next request's
            self.stop(politely=False)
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
